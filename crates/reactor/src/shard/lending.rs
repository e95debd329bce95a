//! Whether the shard keeps its partitions in its table or lends them, and the way between the two.

use super::cache::Cache;
use crate::turn::Turn;

pub(super) struct Lending {
    lends: bool,
    /// Some active reactor lent at the last review, this one included.
    anybody_lends: bool,
    /// All partitions are being fetched back for a moment, although they are lent.
    is_gathering: bool,
    /// Some partitions may not be where `lends` says.
    is_unsettled: bool,
}

impl Lending {
    pub fn new(lends: bool, cache: &mut Cache) -> Self {
        let is_unsettled = !lends && !cache.table.keep_all();
        Self { lends, anybody_lends: lends, is_gathering: false, is_unsettled }
    }

    #[inline]
    pub fn lends(&self) -> bool {
        self.lends
    }

    /// A guess at whether it would still execute its own clients' requests for a partition that it
    /// gave away. That would go to the idlest reactor, which is the likeliest to lend.
    #[inline]
    pub fn would_borrow_back(&self) -> bool {
        self.anybody_lends
    }

    pub fn set(&mut self, lends: bool, cache: &mut Cache, turn: &Turn) {
        if std::mem::replace(&mut self.lends, lends) != lends {
            self.unsettle();
            self.settle(cache, turn);
            cache.shared.lenders.set(turn.id(), lends);
        }
        self.anybody_lends = cache.shared.lenders.has_any(cache.shared.active_set.len());
    }

    /// Call when a partition has come from another owner.
    pub fn unsettle(&mut self) {
        self.is_unsettled = true;
    }

    /// True if the shard has all its partitions until the end of this turn. Otherwise it holds on
    /// to those that it has, so that borrowers cannot starve it, and the caller must try again.
    pub fn gather(&mut self, cache: &mut Cache, turn: &Turn) -> bool {
        cache.catch_up(turn);
        self.is_gathering = !cache.table.keep_all();
        self.is_unsettled |= self.lends;
        !self.is_gathering
    }

    /// Call at the end of each turn.
    #[inline]
    pub fn settle(&mut self, cache: &mut Cache, turn: &Turn) {
        if self.is_unsettled && !self.is_gathering {
            let now = cache.catch_up(turn);
            let table = &mut cache.table;
            self.is_unsettled = !if self.lends { table.lend_all(now) } else { table.keep_all() };
            cache.executor.has_written = true;
        }
    }
}
