//! A partition's state, and the removal of its items.

use std::num::NonZeroU16;
use std::sync::Arc;

use slab::Slab;
use tessera_flash::Counter;

use crate::blob::{Blob, StoredBlob};
use crate::block::Block;
use crate::counts::{ClassCounts, ItemCounts, SizeClass};
use crate::cpu::CACHE_LINE_BYTES;
use crate::eviction::{Feedback, Protection};
use crate::hash::{Hasher, KeyHash, PartitionId};
use crate::index::{Index, Position};
use crate::liveness::Liveness;
use crate::log::{Address, Log, Queue};
use crate::namespaces::{Census, ReservedQueue};
use crate::pool::{Now, Pool};
use crate::prefix_flush::FlushSweeper;
use crate::quota::PartitionQuota;
use crate::record::{Expiry, Head, Marks};
use crate::replica::ReplicaTracker;
use crate::sizing::Access;
use crate::warming::{Ledger, WarmingState};

/// Beyond this, the CPU's own prefetcher takes over.
const MAX_PREFETCH_BYTES: usize = 8 * CACHE_LINE_BYTES;

/// The items of one share of the keys.
///
/// Invariant: it has one user at a time. It may be sent to another thread, with no item copied.
pub struct Partition {
    pub(crate) id: PartitionId,
    pub(crate) pool: Arc<Pool>,
    pub(crate) hasher: Hasher,
    pub(crate) index: Index,
    pub(crate) log: Log,
    pub(crate) blobs: Slab<StoredBlob>,
    /// How many of its records are stubs.
    pub(crate) stubs: u64,
    pub(crate) replicas: ReplicaTracker,
    /// Flushed memory that is yet to go back to the pool.
    pub(crate) garbage: Vec<Garbage>,
    pub(crate) counts: ItemCounts,
    pub(crate) protection: Protection,
    pub(crate) feedback: Feedback,
    /// What its items count for, if the cache must not evict.
    pub(crate) quota: PartitionQuota,
    pub(crate) sweeper: FlushSweeper,
    /// Only while there are namespaces.
    pub(crate) census: Option<Box<Census>>,
    pub(crate) reserved: ReservedQueue,
    /// The pool's [`Pool::changes`] that it has followed.
    followed_changes: u64,
    /// Only while the cache is warming.
    pub(crate) ledger: Option<Box<Ledger>>,
    /// Serial numbers start at the partition's own number and rise by the number of partitions, so
    /// no two partitions share one.
    pub(crate) next_serial: u64,
    pub(crate) serial_step: u64,
    /// A moving average, times 16. A record's length is unknown until its first line has come.
    recent_record_bytes: usize,
}

pub(crate) struct Garbage {
    pub blocks: Box<dyn Iterator<Item = Block> + Send>,
    pub blobs: slab::IntoIter<StoredBlob>,
}

/// Why an item is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RemovalCause {
    Deleted,
    Expired,
    /// By its prefix.
    Flushed,
    /// Eviction has had to look its namespace up already.
    Evicted {
        namespace: u16,
    },
    /// Flash no longer has its value.
    Lost,
}

impl Partition {
    /// A partition addresses 4 GiB of records. Give it a share of the budget no larger than this.
    pub const MAX_BYTES: usize = 2 << 30;

    pub fn new(id: PartitionId, partitions: NonZeroU16, pool: Arc<Pool>, hasher: Hasher) -> Self {
        let mut partition = Self {
            id,
            hasher,
            index: Index::new(pool.block_bytes()),
            log: Log::new(Arc::clone(&pool)),
            blobs: Slab::new(),
            stubs: 0,
            replicas: ReplicaTracker::default(),
            garbage: Vec::new(),
            counts: ItemCounts::default(),
            protection: Protection::default(),
            feedback: Feedback::default(),
            quota: PartitionQuota::default(),
            sweeper: FlushSweeper::default(),
            census: None,
            reserved: ReservedQueue::default(),
            followed_changes: 0,
            ledger: None,
            next_serial: u64::from(id.0) + 1,
            serial_step: partitions.get().into(),
            recent_record_bytes: 0,
            pool,
        };
        partition.follow_changes();
        partition
    }

    /// Takes note of new prefix flushes and namespaces. Call it before each batch of uses.
    #[inline(always)]
    pub fn follow_changes(&mut self) {
        if self.pool.changes() != self.followed_changes {
            self.follow_new_changes();
        }
    }

    #[cold]
    fn follow_new_changes(&mut self) {
        self.followed_changes = self.pool.settled_changes();
        self.follow_prefix_flushes();
        self.follow_namespaces();
    }

    /// Drops every item at once. Their memory returns through [`Self::run_maintenance`].
    pub fn flush(&mut self) {
        self.pool.warming.end(WarmingState::Flushed);
        self.drop_items();
    }

    pub(crate) fn drop_items(&mut self) {
        if !self.holds_memory() {
            return;
        }
        self.replicas.invalidate_all();
        let index = std::mem::replace(&mut self.index, Index::new(self.pool.block_bytes()));
        self.garbage.push(Garbage {
            blocks: Box::new(index.into_blocks().chain(self.log.take_blocks())),
            blobs: std::mem::take(&mut self.blobs).into_iter(),
        });
        self.stubs = 0;
        self.counts.count_flush();
        self.census.iter_mut().for_each(|census| census.count_flush());
        self.report_reserved();
        self.flush_quota();
    }

    pub fn counts(&self) -> &ItemCounts {
        &self.counts
    }

    /// Zeroes the counts of past events.
    pub fn reset_counts(&mut self) {
        self.counts.reset_events();
        self.census.iter_mut().for_each(|census| census.reset_events());
    }

    pub fn index_bytes(&self) -> usize {
        self.index.blocks() * self.pool.block_bytes()
    }

    /// Records come only after the index has a page.
    pub(crate) fn holds_memory(&self) -> bool {
        self.index.blocks() > 0
    }

    #[inline(always)]
    pub(crate) fn usual_record_bytes(&self) -> usize {
        self.recent_record_bytes / 16
    }

    #[inline]
    pub(crate) fn track_record_bytes(&mut self, bytes: usize) {
        self.recent_record_bytes += bytes.min(MAX_PREFETCH_BYTES);
        self.recent_record_bytes -= self.recent_record_bytes / 17;
    }

    #[inline(always)]
    pub(crate) fn blob_of(&self, head: Head<'_>) -> Option<&Blob> {
        head.blob_number().map(|number| &self.blobs[number].0)
    }

    /// Takes an item out of the index and the log. Returns the bytes that it held.
    #[inline(never)]
    pub(crate) fn unlink(
        &mut self,
        hash: KeyHash,
        position: Position,
        address: Address,
        cause: RemovalCause,
        now: Now,
    ) -> usize {
        self.replicas.invalidate(hash);
        if self.ledger.is_some() {
            self.record_removal(hash, address, cause);
        }
        let evicted_from =
            matches!(cause, RemovalCause::Evicted { .. }).then(|| self.log.queue_of(address));
        let evicted_from =
            evicted_from.filter(|queue| matches!(queue, Queue::Probation | Queue::Main));
        evicted_from.inspect(|&queue| self.feedback.add_eviction(queue));
        let is_remembered = |&queue: &Queue| self.pool.eviction().leaves_ghost(queue);
        self.index.remove(hash, position, evicted_from.filter(is_remembered));
        let head = self.log.head(address);
        let unfetched = u64::from(!head.header.marks().contains(Marks::FETCHED));
        let had_expiry = u64::from(head.expiry() != Expiry::NEVER);
        let header = head.header;
        let (counts, blob_bytes) = self.uncount(address);
        match cause {
            RemovalCause::Deleted => {}
            RemovalCause::Lost => {
                self.pool.flash().inspect(|flash| flash.count(Counter::ObjectsEvicted));
            }
            // As in memcached, flushed items count as expired.
            RemovalCause::Expired | RemovalCause::Flushed => {
                counts.expired += 1;
                counts.expired_unfetched += unfetched;
            }
            RemovalCause::Evicted { .. } => {
                counts.evicted += 1;
                counts.evicted_unfetched += unfetched;
                counts.evicted_with_expiry += had_expiry;
                counts.last_eviction = (now.unix_seconds, header.idle_seconds(now.unix_seconds));
            }
        }
        if self.quota.bytes > 0 {
            self.charge(self.quota_of(header, blob_bytes), 0);
        }
        if let Some(census) = &mut self.census {
            let (number, evictions) = match cause {
                RemovalCause::Evicted { namespace } => (namespace.into(), 1),
                _ => (census.number_of(self.log.head(address).key()), 0),
            };
            let old = Some((address, header.record_bytes() + blob_bytes));
            census.change(number, old, None).evictions += evictions;
        }
        self.log.kill(address, header, blob_bytes);
        header.record_bytes() + blob_bytes
    }

    /// Removes an item unless it is live. Returns the bytes gained, too.
    #[inline(never)]
    pub(crate) fn unlink_if_dead(
        &mut self,
        hash: KeyHash,
        (position, address): (Position, Address),
        now: Now,
    ) -> (Liveness, usize) {
        let liveness = Liveness::of(self.log.head(address), now, self);
        let cause = match liveness {
            Liveness::Live => return (liveness, 0),
            Liveness::Lost => RemovalCause::Lost,
            Liveness::Expired => RemovalCause::Expired,
            Liveness::Flushed => RemovalCause::Flushed,
        };
        // The miniatures have no keys, so they cannot follow a prefix flush by themselves.
        if cause == RemovalCause::Flushed && hash.is_below(self.pool.sizing_threshold()) {
            self.pool.record_access(hash, Access::Remove, now);
        }
        (liveness, self.unlink(hash, position, address, cause, now))
    }

    /// Takes a record out of the counts, and lets go of its blob or its value on flash. Returns the
    /// counts of its size class, and the size of the blob.
    #[inline(always)]
    pub(crate) fn uncount(&mut self, address: Address) -> (&mut ClassCounts, usize) {
        let head = self.log.head(address);
        let blob_bytes = match head.header.is_inline() {
            true => 0,
            false => {
                self.census.iter_mut().for_each(|census| census.change_stub(address, head, -1));
                release_value(head, &self.pool, &mut self.blobs, &mut self.stubs)
            }
        };
        let size_class =
            SizeClass::for_item(head.header.key_bytes(), head.header.inline_bytes() + blob_bytes);
        (self.counts.remove(size_class, head.header.record_bytes() + blob_bytes), blob_bytes)
    }
}

/// For a record that has a blob or is a stub. Returns the size of the blob.
#[inline(never)]
fn release_value(
    head: Head<'_>,
    pool: &Pool,
    blobs: &mut Slab<StoredBlob>,
    stubs: &mut u64,
) -> usize {
    pool.release_value_of(head);
    *stubs -= u64::from(head.header.is_stub());
    head.blob_number().map_or(0, |number| blobs.remove(number).0.bytes())
}
