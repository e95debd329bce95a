//! Finds the patterns in a sample of keys, such as `session:*` and `user:*:cart`.
//!
//! Keys are cut into tokens at the delimiters, and divided by one token after another. A token
//! that many keys share is a name. Any other is an id, and becomes `*`.

use std::collections::BTreeMap;

use crate::escape;

const DELIMITERS: &[u8] = b":/._-|";
/// Fewer keys may share a token by chance.
const MIN_KEYS: usize = 3;
/// A name needs this share of the sample's keys or bytes.
const MIN_NAME_SHARE: f64 = 0.01;
/// A group with a smaller share is not worth dividing.
const MIN_DIVIDED_SHARE: f64 = 0.1;
/// More names than this in one place are values, such as languages, unless they divide most of the
/// cache.
const MAX_NAMES: usize = 6;

/// The rest of a key, and the size of its item.
type Item<'a> = (&'a [u8], u32);

/// The sizes of the items, by pattern.
pub type Groups = BTreeMap<String, Vec<u32>>;

pub fn group(sample: &[(Vec<u8>, u32)]) -> Groups {
    let items = Vec::from_iter(sample.iter().map(|(key, bytes)| (&key[..], *bytes)));
    let mut grouper =
        Grouper { keys: items.len() as f64, bytes: bytes(&items).max(1.0), groups: Groups::new() };
    grouper.divide("", "", items);
    grouper.groups
}

struct Grouper {
    keys: f64,
    bytes: f64,
    groups: Groups,
}

impl Grouper {
    /// The keys begin with `prefix`, which ends in a name, and then with `ids`, which is empty or
    /// `*` and a delimiter. Each call takes a token off every key, so their length bounds the depth.
    fn divide(&mut self, prefix: &str, ids: &str, items: Vec<Item<'_>>) {
        let (keys, share) = (items.len(), self.share(&items));
        let mut by_token = BTreeMap::<&[u8], Vec<Item<'_>>>::new();
        for (key, bytes) in items {
            let (token, rest) = key.split_at(token_length(key));
            by_token.entry(token).or_default().push((rest, bytes));
        }
        let is_shared = by_token.len() == 1 && keys >= MIN_KEYS;
        let (names, mut others): (Vec<_>, Vec<_>) =
            by_token.into_iter().partition(|(token, items)| self.is_name(token, items, keys));
        let is_informative =
            share > 0.5 || (share >= MIN_DIVIDED_SHARE && names.len() <= MAX_NAMES);
        if !is_informative && !is_shared {
            others.extend(names);
            return self.add(format!("{prefix}*"), others.into_iter().flat_map(|(_, items)| items));
        }
        for (name, items) in names {
            let pattern = format!("{prefix}{ids}{}", escape::literal(name));
            if items.iter().all(|(rest, _)| rest.is_empty()) {
                self.add(pattern, items);
            } else {
                self.divide(&pattern, "", items);
            }
        }
        let mut by_delimiter = BTreeMap::<u8, Vec<Item<'_>>>::new();
        for (token, items) in others {
            match delimiter(token) {
                Some(delimiter) => by_delimiter.entry(delimiter).or_default().extend(items),
                None => self.add(format!("{prefix}*"), items),
            }
        }
        for (delimiter, items) in by_delimiter {
            self.divide(prefix, &format!("*{}", char::from(delimiter)), items);
        }
    }

    fn is_name(&self, token: &[u8], items: &[Item<'_>], keys_in_group: usize) -> bool {
        let is_common = items.len() >= MIN_KEYS;
        if token.is_empty() || self.share(items) < MIN_NAME_SHARE {
            false
        } else if token.iter().any(u8::is_ascii_digit) && !has_a_word(token) {
            // A version, such as Django's `:1:`, and not the number of a user or a shard.
            is_common && items.len() * 3 >= keys_in_group
        } else {
            // A few large items are worth a row, if their token reads like a word.
            let is_a_word = delimiter(token).is_some() && has_a_word(token);
            is_common || (is_a_word && bytes(items) / self.bytes >= MIN_NAME_SHARE * 5.0)
        }
    }

    fn share(&self, items: &[Item<'_>]) -> f64 {
        (items.len() as f64 / self.keys).max(bytes(items) / self.bytes)
    }

    fn add<'a>(&mut self, pattern: String, items: impl IntoIterator<Item = Item<'a>>) {
        let mut sizes = items.into_iter().map(|(_, bytes)| bytes).peekable();
        if sizes.peek().is_some() {
            self.groups.entry(pattern).or_default().extend(sizes);
        }
    }
}

fn bytes(items: &[Item<'_>]) -> f64 {
    items.iter().map(|&(_, bytes)| f64::from(bytes)).sum()
}

fn delimiter(token: &[u8]) -> Option<u8> {
    token.last().copied().filter(|last| DELIMITERS.contains(last))
}

/// Whether it begins with three letters or more that cannot be the start of a hash.
fn has_a_word(token: &[u8]) -> bool {
    let word = &token[..token.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()];
    word.len() >= 3 && !word.iter().all(u8::is_ascii_hexdigit)
}

/// Up to and with the next delimiter, or up to the number in a token like `user123`.
fn token_length(key: &[u8]) -> usize {
    let end = key.iter().position(|byte| DELIMITERS.contains(byte));
    let body = &key[..end.unwrap_or(key.len())];
    let letters = body.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let number = &body[letters..];
    if has_a_word(body) && !number.is_empty() && number.iter().all(u8::is_ascii_digit) {
        letters
    } else {
        end.map_or(key.len(), |end| end + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In a template, `#` is a number, `~` a hash, `^` one of 16 shards and `@` one of 20 words.
    fn patterns(templates: &[&str]) -> Vec<String> {
        let sample = Vec::from_iter((0..3000_u64).map(|index| {
            let turn = index / templates.len() as u64;
            let hash = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let key = (templates[index as usize % templates.len()]
                .replace('#', &index.to_string()))
            .replace('~', &format!("{hash:016x}"))
            .replace('^', &(turn % 16).to_string())
            .replace('@', &format!("lang{}", char::from(b'a' + (turn % 20) as u8)));
            (key.into_bytes(), 100)
        }));
        let groups = group(&sample);
        assert_eq!(groups.values().map(Vec::len).sum::<usize>(), sample.len());
        groups.into_keys().collect()
    }

    #[test]
    fn keys_are_grouped_at_the_level_that_tells_them_apart() {
        let cases: &[(&[&str], &[&str])] = &[
            (&["user:#", "session:~"], &["session:*", "user:*"]),
            (
                &[":1:views.decorators.cache.cache_page..GET.~.~", ":1:user_#", ":1:~"],
                &[":1:*", ":1:user_*", ":1:views.decorators.cache.cache_page..GET.*"],
            ),
            (&["a/#", "b.#", "c_#", "d-#", "e|#"], &["a/*", "b.*", "c_*", "d-*", "e|*"]),
            (&["user:#:cart", "user:#:profile"], &["user:*:cart", "user:*:profile"]),
            (&["~-~-~:data", "#:lock"], &["*:data", "*:lock"]),
            (&["user#", "order#"], &["order*", "user*"]),
            (&["shard:^:~", "v2:#"], &["shard:*", "v2:*"]),
            (&["page:@:#", "user:#", "cart:#"], &["cart:*", "page:*", "user:*"]),
            (&["~"], &["*"]),
            (&["#", "~", "~-~"], &["*"]),
            (&["a*\x1b:#"], &["a%2A%1B:*"]),
        ];
        for (templates, expected) in cases {
            assert_eq!(patterns(templates), *expected, "{templates:?}");
        }
    }

    #[test]
    fn odd_samples_lose_no_key() {
        assert!(group(&[]).is_empty());
        let mut sample = vec![(vec![b':'; 250], 0); 5];
        sample.extend([(b"a".into(), u32::MAX), (b"a:".into(), 0), (b":".into(), 1)]);
        assert_eq!(group(&sample).values().map(Vec::len).sum::<usize>(), sample.len());
    }
}
