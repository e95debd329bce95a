//! The shard's work on the flash tier: it writes what eviction has spilled, compacts segments, and
//! brings values back. The reads that only answer a client are the front end's.

mod compactor;
mod fetcher;
mod recacher;

use std::io;
use std::sync::Arc;

use tessera_flash::{Flash, Io, PinnedEntry};
use tessera_steering::{Mailboxes, ReactorId};
use tessera_store::{Key, Now, Partition};

use self::compactor::{Compactor, Job};
use self::fetcher::Fetcher;
pub(crate) use self::recacher::Recache;
use self::recacher::Recacher;
use super::cache::Cache;
use super::reclaimer::Reclaimer;
use crate::shared::MILLISECOND_NS;
use crate::turn::{DiskPurpose, Due, Turn};

/// Nobody says when the disk has room again, or when a partition has arrived.
const RETRY_EVERY_NS: u64 = MILLISECOND_NS;

/// For the owner of a partition that the sender cannot reach.
pub(crate) enum Message {
    /// The read budget bounds these.
    Recache(Recache),
    /// The server has one compaction at a time.
    Compaction(Box<Job>),
}

pub(super) struct FlashWork {
    flash: Arc<Flash>,
    fetcher: Fetcher,
    recacher: Recacher,
    compactor: Compactor,
}

impl FlashWork {
    pub fn new(flash: &Arc<Flash>, mailboxes: &Mailboxes<Message>) -> Self {
        Self {
            flash: Arc::clone(flash),
            fetcher: Fetcher::new(Arc::clone(flash)),
            recacher: Recacher::new(mailboxes.of(Message::Recache)),
            compactor: Compactor::new(mailboxes.of(Message::Compaction)),
        }
    }

    pub fn begin_second(&self, turn: &Turn) {
        if turn.id() == ReactorId(0) {
            self.flash.begin_second(turn.clock.ns);
        }
    }

    pub fn receive(&mut self, message: Message) {
        match message {
            Message::Recache(recache) => self.recacher.add(recache),
            Message::Compaction(job) => self.compactor.take_over(job),
        }
    }

    pub fn recache(&mut self, recache: Recache) {
        self.recacher.add(recache);
    }

    /// For an operation that waits in the backlog. The reactor gets a turn when it can go on.
    pub fn fetch(&mut self, entry: PinnedEntry, cache: &mut Cache, turn: &mut Turn) {
        self.fetcher.fetch(entry, &mut cache.executor.flash.fetched, turn);
    }

    /// Whether every write is to be followed by maintenance, which spills it.
    pub fn spills_at_once(&self) -> bool {
        self.flash.tuning().item_age == Some(0)
    }

    /// Call at the end of each turn.
    pub fn advance(&mut self, cache: &mut Cache, reclaimer: &mut Reclaimer, turn: &mut Turn) {
        self.fetcher.advance(&mut cache.executor.flash.fetched, turn);
        self.recacher.advance(cache, reclaimer, turn);
        self.compactor.advance(cache, turn);
        if let Some((writes, compaction)) = self.flash.take_work() {
            writes.into_iter().for_each(|io| turn.ask_disk(io, DiskPurpose::Write));
            compaction.into_iter().for_each(|one| self.compactor.begin(one, turn));
        }
    }

    pub fn finish(
        &mut self,
        (io, purpose): (Io, DiskPurpose),
        moved: io::Result<usize>,
        cache: &mut Cache,
        turn: &Turn,
    ) {
        let now_ns = turn.clock.ns;
        match purpose {
            DiskPurpose::Write => self.flash.finish_write(io, moved, now_ns),
            DiskPurpose::Compaction => self.compactor.finish_read(io, moved, cache, now_ns),
            DiskPurpose::Fetch(number) => {
                self.fetcher.finish(number, io, moved, &mut cache.executor.flash.fetched, now_ns);
            }
            DiskPurpose::Reply(_) => unreachable!("those are the front end's"),
        }
    }

    pub fn next_turn(&self) -> Due {
        self.fetcher.next_turn().min(self.recacher.next_turn()).min(self.compactor.next_turn())
    }
}

/// Works on the key's partition. If that is out of reach, it gives the owner, which may be this
/// reactor.
fn with_partition<T>(
    cache: &mut Cache,
    key: Key<'_>,
    now: Now,
    work: impl FnOnce(&mut Partition) -> T,
) -> Result<T, ReactorId> {
    let id = key.hash.partition(cache.shared.options.partitions);
    let owner = cache.table.ownership.owner(id);
    let is_within_reach = !cache.table.would_borrow(id) || cache.shared.lenders.contains(owner);
    is_within_reach.then(|| cache.table.with(id, now, work)).flatten().ok_or(owner)
}
