//! Namespaces: the keys that begin with a configured prefix. Each has figures of its own, and may
//! have memory reserved.

mod census;
mod reserve;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicUsize};

use arc_swap::ArcSwap;
use crossbeam::utils::CachePadded;

pub(crate) use self::census::Census;
pub use self::census::NamespaceCounts;
pub(crate) use self::reserve::ReservedQueue;
use crate::pool::Pool;
use crate::prefix_tree::PrefixTree;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namespace {
    pub prefix: Arc<[u8]>,
    /// Its items are not evicted while they take less memory than this.
    pub reserve_bytes: usize,
}

/// One version of the configured namespaces.
#[derive(Default)]
pub struct Namespaces {
    /// In the order of their prefixes, so a longer match has a higher number. The first has the
    /// empty prefix, and so gets the keys that no other does. Empty if none is configured.
    list: Box<[Namespace]>,
    tree: PrefixTree,
    /// By number, for those with a reserve: the memory that partitions have reported.
    held_bytes: Box<[CachePadded<AtomicI64>]>,
    /// How many partitions have yet to count the items that they had before this version.
    uncounted: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct SharedNamespaces {
    current: ArcSwap<Namespaces>,
    /// The sum of the current reserves.
    reserve_bytes: AtomicUsize,
    /// What lies in the partitions' reserved queues.
    queued_bytes: CachePadded<AtomicUsize>,
}

impl Namespaces {
    /// By number.
    pub fn list(&self) -> &[Namespace] {
        &self.list
    }

    #[inline(always)]
    pub fn number_of(&self, key: &[u8]) -> usize {
        self.tree.highest(key) as usize
    }

    /// Whether any partition is.
    fn is_counting(&self) -> bool {
        self.uncounted.load(SeqCst) > 0
    }

    /// By number: what each has among `figures`, which are by the numbers of another version.
    pub fn carry_over<T: Copy + Default>(&self, other: &Self, figures: &[T]) -> Box<[T]> {
        let find = |one: &Namespace| {
            let number = other.list.binary_search_by_key(&&one.prefix, |old| &old.prefix);
            number.map_or(T::default(), |number| figures[number])
        };
        self.list.iter().map(find).collect()
    }
}

impl Pool {
    pub fn namespaces(&self) -> Arc<Namespaces> {
        self.namespaces.current.load_full()
    }

    /// For one thread at a time. The prefixes must differ, and not be empty.
    pub fn set_namespaces(&self, configured: &[Namespace]) {
        let (shared, mut list) = (&self.namespaces, configured.to_vec());
        list.extend(configured.first().map(|_| Namespace { prefix: [].into(), reserve_bytes: 0 }));
        list.sort();
        if *self.namespaces().list == list {
            return;
        }
        let mut tree = PrefixTree::default();
        (0..).zip(&list).skip(1).for_each(|(number, one)| tree.insert(&one.prefix, number));
        shared.reserve_bytes.store(list.iter().map(|one| one.reserve_bytes).sum(), Relaxed);
        self.review_capacity();
        let namespaces = Namespaces {
            tree,
            held_bytes: list.iter().map(|_| CachePadded::default()).collect(),
            uncounted: if list.is_empty() { 0 } else { self.partitions() }.into(),
            list: list.into(),
        };
        self.publish_change(|| shared.current.store(Arc::new(namespaces)));
    }

    /// The sum of the namespaces' reserves.
    pub fn reserve_bytes(&self) -> usize {
        self.namespaces.reserve_bytes.load(Relaxed)
    }

    /// What the queues that are evicted from can have.
    #[inline]
    pub(crate) fn unreserved_bytes(&self) -> usize {
        self.capacity_bytes().saturating_sub(self.reserved_queue_bytes())
    }

    /// What eviction has set aside for those reserves.
    #[inline]
    pub(crate) fn reserved_queue_bytes(&self) -> usize {
        self.namespaces.queued_bytes.load(Relaxed)
    }
}
