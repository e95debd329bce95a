//! Decides whether an item may still be seen. Nothing else does.
//!
//! Lookups, scans, eviction, replicas and the restart file all ask here, so a new reason for an
//! item to be gone belongs in this module.

use crate::entry::NewItem;
use crate::partition::Partition;
use crate::pool::{Now, Pool};
use crate::prefix_flush::FlushSweeper;
use crate::prefix_tree::PrefixTree;
use crate::record::{Expiry, Head};

/// Whether an item may still be seen, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Live,
    Expired,
    /// By its prefix. A flush of everything empties a partition at once, so it leaves only items
    /// that are outside one.
    Flushed,
    /// Its value was on flash, and has been dropped or found damaged.
    Lost,
}

impl Liveness {
    /// Of a record in a partition.
    #[inline(always)]
    pub(crate) fn of(record: Head<'_>, now: Now, partition: &Partition) -> Self {
        match Self::of_resident(record, now, &partition.sweeper) {
            Self::Live if record.header.is_stub() && is_lost(record, &partition.pool) => Self::Lost,
            liveness => liveness,
        }
    }

    /// False if only [`Self::of`] can tell. It makes no call, which keeps a lookup's loop small.
    /// The caller has to ask about pending flushes.
    #[inline(always)]
    pub(crate) fn is_plainly_live(record: Head<'_>, now: Now) -> bool {
        Self::of_plain(record, now).is_live() & !record.header.is_stub()
    }

    /// Of a record that is known to be no stub.
    #[inline(always)]
    pub(crate) fn of_resident(record: Head<'_>, now: Now, flushes: &FlushSweeper) -> Self {
        match Self::of_plain(record, now) {
            Self::Live if flushes.covers(record) => Self::Flushed,
            liveness => liveness,
        }
    }

    /// The same in a partition that is known to have no pending flush.
    #[inline(always)]
    pub(crate) fn of_plain(record: Head<'_>, now: Now) -> Self {
        Self::by_expiry(record.expiry(), now)
    }

    /// Of a replica's record, which was last known to be in its partition in `replica_epoch`.
    ///
    /// An owner that is asleep does not notice a flush, so the reader supplies the current epoch.
    #[inline(always)]
    pub(crate) fn of_replica(
        record: Head<'_>,
        replica_epoch: u32,
        now: Now,
        flush_epoch: u32,
    ) -> Self {
        if replica_epoch == flush_epoch { Self::of_plain(record, now) } else { Self::Flushed }
    }

    /// Of a copy of an item that was made outside the partition before the prefix flush after
    /// `followed`. That is a replica, or an item at a source.
    pub(crate) fn of_copy(key: &[u8], followed: u64, flushes: &PrefixTree) -> Self {
        if flushes.highest(key) > followed { Self::Flushed } else { Self::Live }
    }

    /// Of an item that was saved from a cache whose next flush was due in the Unix second
    /// `flush_at`. Its value is not looked at.
    #[inline]
    pub fn of_saved(item: &NewItem<'_>, flush_at: Option<u32>, now: Now) -> Self {
        match flush_at {
            Some(at) if has_passed(at, now) => Self::Flushed,
            _ => Self::by_expiry(item.expiry, now),
        }
    }

    #[inline(always)]
    pub fn is_live(self) -> bool {
        self == Self::Live
    }

    #[inline(always)]
    fn by_expiry(expiry: Expiry, now: Now) -> Self {
        if has_passed(expiry.0, now) { Self::Expired } else { Self::Live }
    }
}

#[cold]
fn is_lost(stub: Head<'_>, pool: &Pool) -> bool {
    !stub.location().zip(pool.flash()).is_some_and(|(location, flash)| flash.holds(location))
}

#[inline(always)]
fn has_passed(unix_seconds: u32, now: Now) -> bool {
    unix_seconds <= now.unix_seconds
}
