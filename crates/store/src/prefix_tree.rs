//! Finds the prefixes that a key begins with: a Patricia trie (Morrison, JACM 1968).
//!
//! It is persistent. A clone costs nothing, and a change copies only the path to its prefix, so
//! readers keep the version that they have and need no lock.

use std::sync::Arc;

const WORD_BYTES: usize = size_of::<u64>();

/// Each prefix has a number above zero.
#[derive(Clone, Default)]
pub(crate) struct PrefixTree(Link);

type Link = Option<Arc<Node>>;

#[derive(Clone)]
struct Node {
    /// Everything below it begins with this.
    prefix: Arc<[u8]>,
    /// The prefix's last word, and which of its bits count.
    word_at: usize,
    word: u64,
    mask: u64,
    /// Zero if the node only branches.
    number: u64,
    /// The prefix's length if the node only branches, and otherwise beyond any key.
    skip_to: usize,
    /// By the byte that follows the prefix, from `first_byte` on.
    children: Vec<Link>,
    first_byte: usize,
}

impl PrefixTree {
    /// The highest number among the prefixes of `key`, or zero.
    #[inline(always)]
    pub fn highest(&self, key: &[u8]) -> u64 {
        let (Some(mut node), mut highest) = (self.0.as_deref(), 0) else { return 0 };
        loop {
            // The bytes between two branches are compared only where there is a number to be had.
            while let Some(&byte) = key.get(node.skip_to) {
                let Some(child) = node.child(byte) else { return highest };
                node = child;
            }
            if !node.is_prefix_of(key) {
                return highest;
            }
            highest = highest.max(node.number);
            if node.children.is_empty() {
                return highest;
            }
            let child = key.get(node.prefix.len()).and_then(|&byte| node.child(byte));
            let Some(child) = child else { return highest };
            node = child;
        }
    }

    /// Replaces any number that the prefix had.
    pub fn insert(&mut self, prefix: &Arc<[u8]>, number: u64) {
        let mut link = &mut self.0;
        loop {
            let node = link.get_or_insert_with(|| Node::new(Arc::clone(prefix)));
            let common = node.prefix.iter().zip(&**prefix).take_while(|(a, b)| a == b).count();
            if common < node.prefix.len() {
                let child = std::mem::replace(node, Node::new(prefix[..common].into()));
                let byte = child.prefix[common];
                *Arc::make_mut(node).child_mut(byte) = Some(child);
            }
            let node = Arc::make_mut(node);
            match prefix.get(common) {
                Some(&byte) => link = node.child_mut(byte),
                None => break node.set_number(number),
            }
        }
    }

    /// For a prefix that was inserted. It stays if it has been given another number since.
    pub fn remove(&mut self, prefix: &[u8], number: u64) {
        remove(&mut self.0, prefix, number);
    }
}

fn remove(link: &mut Link, prefix: &[u8], number: u64) {
    let Some(node) = link.as_mut().map(Arc::make_mut) else { return };
    match prefix.get(node.prefix.len()) {
        Some(&byte) => remove(node.child_mut(byte), prefix, number),
        None if node.number == number => node.set_number(0),
        None => {}
    }
    if node.number == 0 && node.children.iter().flatten().nth(1).is_none() {
        *link = node.children.iter_mut().find_map(Option::take);
    }
}

impl Node {
    fn new(prefix: Arc<[u8]>) -> Arc<Self> {
        let word_at = prefix.len().saturating_sub(WORD_BYTES);
        let pack = |byte: fn(u8) -> u8| {
            prefix[word_at..].iter().rev().fold(0, |word, &one| word << 8 | u64::from(byte(one)))
        };
        let (word, mask, skip_to) = (pack(|byte| byte), pack(|_| u8::MAX), prefix.len());
        let children = Vec::new();
        Arc::new(Self { prefix, word_at, word, mask, number: 0, skip_to, children, first_byte: 0 })
    }

    fn set_number(&mut self, number: u64) {
        self.number = number;
        self.skip_to = if number == 0 { self.prefix.len() } else { usize::MAX };
    }

    /// A call to `memcmp` would cost several times this.
    #[inline(always)]
    fn is_prefix_of(&self, key: &[u8]) -> bool {
        let word =
            |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let Some(last) = word(key, self.word_at) else {
            return key.len() >= self.prefix.len()
                && key.iter().zip(&*self.prefix).all(|(a, b)| a == b);
        };
        if last & self.mask != self.word {
            return false;
        }
        let mut at = 0;
        while at < self.word_at && word(key, at) == word(&self.prefix, at) {
            at += WORD_BYTES;
        }
        at >= self.word_at
    }

    #[inline(always)]
    fn child(&self, byte: u8) -> Option<&Self> {
        self.children.get(usize::from(byte).wrapping_sub(self.first_byte))?.as_deref()
    }

    fn child_mut(&mut self, byte: u8) -> &mut Link {
        let byte = usize::from(byte);
        if self.children.is_empty() {
            self.first_byte = byte;
        }
        let lacking = self.first_byte.saturating_sub(byte);
        self.children.splice(..0, std::iter::repeat_n(None, lacking));
        self.first_byte -= lacking;
        let place = byte - self.first_byte;
        self.children.resize(self.children.len().max(place + 1), None);
        &mut self.children[place]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, VecDeque};

    use super::*;

    #[test]
    fn it_agrees_with_a_list_and_leaves_old_versions_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = move || -> Arc<[u8]> {
            let start = &b"a-long-start"[..[0, 6, 12][rng.usize(..3)]];
            let rest = (0..rng.usize(1..6)).map(|_| [0, b'a', b'b', 255][rng.usize(..4)]);
            start.iter().copied().chain(rest).collect()
        };
        let (mut tree, mut numbers) = (PrefixTree::default(), HashMap::new());
        let mut inserted = VecDeque::new();
        for number in 1..3000 {
            let before = (tree.clone(), numbers.clone());
            let prefix = word();
            tree.insert(&prefix, number);
            numbers.insert(Arc::clone(&prefix), number);
            inserted.push_back((prefix, number));
            for (prefix, number) in inserted.drain(..inserted.len().saturating_sub(60)) {
                tree.remove(&prefix, number);
                numbers.retain(|_, other| *other != number);
            }
            for (tree, numbers) in [(&tree, &numbers), (&before.0, &before.1)] {
                let key = word();
                let matches = numbers.iter().filter(|(prefix, _)| key.starts_with(prefix));
                assert_eq!(tree.highest(&key), matches.map(|(_, &one)| one).max().unwrap_or(0));
            }
        }
        inserted.iter().for_each(|(prefix, number)| tree.remove(prefix, *number));
        assert!(tree.0.is_none());
    }
}
