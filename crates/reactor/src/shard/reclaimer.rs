//! Keeps blocks free in the pool. Writers pay for that as they write. When the oldest data is
//! another reactor's, they borrow its partition, or else ask that reactor.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_steering::{Mailboxes, ReactorId};
use tessera_store::{Eviction, EvictionSummary, NoRoom, Now, Pressure, Queue, ReclaimSource};

use super::cache::Cache;
use super::peers::PeerSummaries;
use crate::shared::{MILLISECOND_NS, Shared, TransitShortage};
use crate::turn::{Due, Turn};

/// Each step empties at most one block.
const STEPS_PER_CALL: usize = 4;
const HEADROOM_BLOCKS_PER_REACTOR: usize = 64;
/// Of the best peer's hint, in one step.
const MAX_REREADS: usize = 3;
/// Less is not worth a step yet.
const MIN_DEBT_BYTES: usize = 4 << 10;
/// When a write has waited through this many fruitless steps, it counts for more than the policy.
const PATIENCE_STEPS: u32 = 32;
/// By then a sample would have met an unused item, if there were many.
const ANY_USE_STEPS: u32 = 128;
/// By then there can be no item that is not protected.
const LAST_RESORT_STEPS: u32 = 1024;
/// Memory that is merely between two reactors shows up within this time.
const EXHAUSTION_GRACE_NS: u64 = 2 * MILLISECOND_NS;
/// Long enough for sleeping peers to learn that a prefix flush has left them something to free.
const PREFIX_FLUSH_GRACE_NS: u64 = 20 * MILLISECOND_NS;
/// Long enough for stuck clients to be closed. It is bounded because the write holds up its batch.
const TRANSIT_GRACE_NS: u64 = TransitShortage::STUCK_WITHIN_NS + 500 * MILLISECOND_NS;
/// Long enough to close those that are known to be stuck.
const MAX_ORPHAN_PAUSE_NS: u64 = 30 * MILLISECOND_NS;

/// Between the reclaimers of two reactors. The asker awaits the answer before it asks again.
pub(crate) enum Message {
    /// The asker chooses the source. If both did, each could keep pointing at the other.
    Reclaim {
        asker: ReactorId,
        need: Need,
        source: ReclaimSource,
    },
    Reclaimed,
}

#[derive(Clone, Copy)]
pub(crate) struct Need {
    lack: NoRoom,
    /// To be freed even if there are enough blocks.
    debt_bytes: usize,
    /// A write is waiting.
    urgent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReclaimStatus {
    Done,
    /// Call again in the next turn.
    Working,
    /// Call again when a peer has answered, or a little later.
    Waiting,
    Exhausted,
}

pub(super) struct Reclaimer {
    shared: Arc<Shared>,
    mailboxes: Mailboxes<Message>,
    peers: PeerSummaries,
    retry: Retry,
    /// While this holds, each write frees as much as it adds.
    is_full: bool,
    awaits_peer: bool,
    fruitless_steps: u32,
    /// From the first to the latest time that nothing could be freed.
    exhausted_ns: Option<Range<u64>>,
    orphans_since_ns: Option<u64>,
    freed_bytes: u64,
}

/// When the writes that found no memory in this turn should try again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Retry {
    NotNeeded,
    /// Memory may come free without anybody telling us.
    Soon,
    AtOnce,
}

impl Reclaimer {
    pub fn new(shared: Arc<Shared>, id: ReactorId, mailboxes: Mailboxes<Message>) -> Self {
        Self {
            peers: PeerSummaries::new(id, shared.options.reactors().into()),
            mailboxes,
            retry: Retry::NotNeeded,
            is_full: false,
            shared,
            awaits_peer: false,
            fruitless_steps: 0,
            exhausted_ns: None,
            orphans_since_ns: None,
            freed_bytes: 0,
        }
    }

    pub fn freed_bytes(&self) -> u64 {
        self.freed_bytes
    }

    pub fn hints_read(&self) -> u64 {
        self.peers.reads()
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) {
        self.retry = Retry::NotNeeded;
    }

    #[inline]
    pub fn next_turn(&self, now_ns: u64) -> Due {
        match self.retry {
            Retry::NotNeeded => Due::NEVER,
            Retry::Soon => Due::at(now_ns + TransitShortage::RETRY_EVERY_NS),
            Retry::AtOnce => Due::NOW,
        }
    }

    pub fn receive(&mut self, message: Message, cache: &mut Cache, turn: &mut Turn) {
        match message {
            Message::Reclaim { asker, mut need, source } => {
                for _ in 0..STEPS_PER_CALL {
                    if !self.is_met(need) && !self.waits_for_flash(source, turn) {
                        let now = cache.catch_up(turn);
                        self.step(turn.id(), source, &mut need, cache, now);
                    }
                }
                cache.publish_eviction_hint(turn);
                turn.post(&self.mailboxes, asker, Message::Reclaimed);
            }
            Message::Reclaimed => {
                self.awaits_peer = false;
                // A value that arrived earlier in this turn may be waiting for just this.
                if self.retry == Retry::Soon {
                    self.retry = Retry::AtOnce;
                }
            }
        }
    }

    /// Call after writes.
    #[inline]
    pub fn top_up(&mut self, cache: &mut Cache, turn: &mut Turn) {
        let (pool, free_blocks) = (&self.shared.pool, self.headroom_blocks());
        // Blocks come free unevenly, as each partition finishes one.
        let swing = (2 * usize::from(self.shared.options.partitions.get()) + 8)
            .min(pool.capacity_blocks() / 16);
        let is_short = pool.rough_free_blocks() < free_blocks;
        self.is_full = is_short || (self.is_full && pool.rough_free_blocks() < free_blocks + swing);
        let grown_bytes = &mut cache.executor.grown_bytes;
        if !self.is_full || !pool.evictions_allowed() {
            *grown_bytes = 0;
        }
        if is_short || *grown_bytes >= MIN_DEBT_BYTES {
            let debt_bytes = std::mem::take(grown_bytes);
            let need = Need { lack: NoRoom::blocks(free_blocks), debt_bytes, urgent: false };
            self.work(need, cache, turn);
        }
    }

    /// One step towards a limit that has been lowered. False once it is reached.
    pub fn shrink(&mut self, cache: &mut Cache, turn: &mut Turn) -> bool {
        let is_shrinking = self.shared.pool.follow_limit(self.headroom_blocks() / 2);
        let need =
            Need { lack: NoRoom::blocks(self.headroom_blocks()), debt_bytes: 0, urgent: false };
        is_shrinking && self.work(need, cache, turn) != ReclaimStatus::Exhausted
    }

    /// For a write that is waiting, and itself has `own_bytes` in transit.
    pub fn free_for_write(
        &mut self,
        lack: NoRoom,
        own_bytes: usize,
        cache: &mut Cache,
        turn: &mut Turn,
    ) -> ReclaimStatus {
        let status = self.work_or_wait(lack, own_bytes, cache, turn);
        self.retry = self.retry.max(match status {
            ReclaimStatus::Done | ReclaimStatus::Exhausted => Retry::NotNeeded,
            ReclaimStatus::Waiting => Retry::Soon,
            ReclaimStatus::Working => Retry::AtOnce,
        });
        status
    }

    /// Where nothing can be freed now but may be soon, the write waits instead of failing.
    fn work_or_wait(
        &mut self,
        lack: NoRoom,
        own_bytes: usize,
        cache: &mut Cache,
        turn: &mut Turn,
    ) -> ReclaimStatus {
        let (now_ns, was_moving) = (turn.clock.ns, self.are_partitions_moving());
        let status = self.work(Need { lack, debt_bytes: 0, urgent: true }, cache, turn);
        if status != ReclaimStatus::Exhausted {
            self.exhausted_ns = None;
            return status;
        }
        if was_moving || self.are_partitions_moving() {
            return ReclaimStatus::Waiting;
        }
        let Shared { pool, shortage, .. } = &*self.shared;
        let grace_ns = match lack.quota_bytes {
            0 if pool.orphaned_bytes() > 0 || (own_bytes == 0 && pool.transit_bytes() > 0) => {
                shortage.record(now_ns);
                TRANSIT_GRACE_NS
            }
            0 if pool.evictions_allowed() => EXHAUSTION_GRACE_NS,
            _ if pool.pending_prefix_flushes() > 0 => PREFIX_FLUSH_GRACE_NS,
            _ => return ReclaimStatus::Exhausted,
        };
        // While it lasts, one wait does for all writes.
        let lasting = self.exhausted_ns.take().filter(|known| now_ns < known.end + grace_ns);
        let since_ns = lasting.map_or(now_ns, |known| known.start);
        self.exhausted_ns = Some(since_ns..now_ns);
        if now_ns < since_ns + grace_ns { ReclaimStatus::Waiting } else { ReclaimStatus::Exhausted }
    }

    #[cold]
    fn work(&mut self, mut need: Need, cache: &mut Cache, turn: &mut Turn) -> ReclaimStatus {
        for _ in 0..STEPS_PER_CALL {
            if self.is_met(need) {
                return ReclaimStatus::Done;
            }
            let now = cache.catch_up(turn);
            let ours = cache.table.eviction_summary(turn.id(), now);
            let Some((source, owner)) = self.choose(ours, need, cache.table.flush_epoch(), now)
            else {
                return ReclaimStatus::Exhausted;
            };
            if self.waits_for_flash(source, turn)
                || (source != ReclaimSource::Slack && self.pauses_for_orphans(turn.clock.ns))
            {
                return ReclaimStatus::Waiting;
            }
            let may_step = owner.is_none_or(|peer| self.shared.lenders.contains(peer));
            if !(may_step && self.step(owner.unwrap_or(turn.id()), source, &mut need, cache, now)) {
                owner.inspect(|&peer| self.ask(peer, need, source, turn));
                return ReclaimStatus::Waiting;
            }
        }
        if self.is_met(need) { ReclaimStatus::Done } else { ReclaimStatus::Working }
    }

    /// What to take, and from which peer. That is `None` for this reactor's own partitions.
    fn choose(
        &mut self,
        ours: EvictionSummary,
        need: Need,
        epoch: u32,
        now: Now,
    ) -> Option<(ReclaimSource, Option<ReactorId>)> {
        let hints = &self.shared.eviction_hints;
        self.peers.read_some(hints, epoch);
        let mut reads_left = MAX_REREADS;
        loop {
            let all = ours.merge(self.peers.all());
            let Some(source) = self.source([ours, all], need, now) else {
                self.peers.read_all(hints, epoch);
                self.source([ours, ours.merge(self.peers.all())], need, now)?;
                continue;
            };
            let is_ours = should_evict_here(ours, all, source, self.shared.pool.eviction(), now);
            let peer = self.peers.best(source).filter(|_| !is_ours);
            // What we know of the best peer may be old, and then another may be better.
            if reads_left == 0 || !peer.is_some_and(|peer| self.peers.read(peer, hints, epoch)) {
                return Some((source, peer));
            }
            reads_left -= 1;
        }
    }

    /// Kept free, so that writes seldom wait.
    #[inline]
    fn headroom_blocks(&self) -> usize {
        let most = HEADROOM_BLOCKS_PER_REACTOR * usize::from(self.shared.options.reactors());
        (self.shared.pool.capacity_blocks() / 256).clamp(2, most)
    }

    fn are_partitions_moving(&self) -> bool {
        self.shared.moves.is_handing_over.load(SeqCst)
    }

    fn is_met(&self, need: Need) -> bool {
        need.debt_bytes == 0 && self.shared.pool.has_room(need.lack)
    }

    /// False if the partitions of `owner` that have something to give are in use.
    fn step(
        &mut self,
        owner: ReactorId,
        source: ReclaimSource,
        need: &mut Need,
        cache: &mut Cache,
        now: Now,
    ) -> bool {
        let max_bytes =
            if self.shared.pool.has_room(need.lack) { need.debt_bytes } else { usize::MAX };
        let Some(gained) = cache.reclaim(owner, source, self.pressure(*need), max_bytes, now)
        else {
            // If that lasts, a waiting write takes what it can get, and no longer insists on slack.
            self.fruitless_steps += u32::from(need.urgent && self.fruitless_steps < PATIENCE_STEPS);
            return false;
        };
        self.freed_bytes += gained as u64;
        // A small remainder is let go, or it would cost a whole item.
        let remainder = need.debt_bytes.saturating_sub(gained);
        need.debt_bytes = if remainder < gained / 2 { 0 } else { remainder };

        let fruitless_steps = self.fruitless_steps.saturating_add(need.urgent.into());
        self.fruitless_steps = if gained > 0 { 0 } else { fruitless_steps };
        true
    }

    fn pressure(&self, need: Need) -> Pressure {
        match self.fruitless_steps {
            _ if !need.urgent || !self.shared.pool.evictions_allowed() => Pressure::Normal,
            ..PATIENCE_STEPS => Pressure::Normal,
            PATIENCE_STEPS..ANY_USE_STEPS => Pressure::AnyAge,
            // By turns: a long stretch of a queue may be protected, and samples miss the few
            // blocks that hold the records of large values.
            steps @ ANY_USE_STEPS..LAST_RESORT_STEPS if steps % 2 == 0 => Pressure::AnyUse,
            ANY_USE_STEPS..LAST_RESORT_STEPS => Pressure::AnyAgeOrUse,
            _ => Pressure::AnyItem,
        }
    }

    fn source(
        &self,
        [ours, all]: [EvictionSummary; 2],
        need: Need,
        now: Now,
    ) -> Option<ReclaimSource> {
        let pool = &self.shared.pool;
        // That may free nothing for a long time, so no write waits for it.
        let ages_main = !need.urgent && pool.is_main_overdue(&ours, now);
        let victims = if ages_main { Some(Queue::Main) } else { pool.queue_to_evict(&all) };
        let victims = victims.filter(|_| pool.evictions_allowed());
        let prefers_slack = self.pressure(need) == Pressure::Normal || victims.is_none();
        if all.has_slack && prefers_slack {
            Some(ReclaimSource::Slack)
        } else if victims.is_none() && all.has_stubs && need.urgent {
            Some(ReclaimSource::Stubs)
        } else {
            victims.map(ReclaimSource::Oldest)
        }
    }

    fn ask(&mut self, peer: ReactorId, need: Need, source: ReclaimSource, turn: &mut Turn) {
        if !std::mem::replace(&mut self.awaits_peer, true) {
            turn.post(&self.mailboxes, peer, Message::Reclaim { asker: turn.id(), need, source });
        }
    }

    /// Writers that outrun the disk are slowed, so that nothing is evicted which it has room for.
    #[inline]
    fn waits_for_flash(&self, source: ReclaimSource, turn: &Turn) -> bool {
        let flash = self.shared.pool.flash();
        flash.is_some_and(|flash| source != ReclaimSource::Slack && flash.must_wait(turn.clock.ns))
    }

    /// Evicting a value that is being sent frees nothing. When that has happened too often, any
    /// stuck readers are closed first.
    fn pauses_for_orphans(&mut self, now_ns: u64) -> bool {
        let Shared { pool, limits, shortage, .. } = &*self.shared;
        if pool.orphaned_bytes() <= pool.transit_limit_bytes().max(limits.max_item_bytes) {
            self.orphans_since_ns = None;
            return false;
        }
        shortage.record(now_ns);
        now_ns < *self.orphans_since_ns.get_or_insert(now_ns) + MAX_ORPHAN_PAUSE_NS
    }
}

/// Our own data goes if it is nearly the oldest, so that under even load nobody has to ask.
fn should_evict_here(
    ours: EvictionSummary,
    all: EvictionSummary,
    source: ReclaimSource,
    eviction: Eviction,
    now: Now,
) -> bool {
    // Protected items that are met too early have to be copied.
    let is_protecting =
        (eviction, source) == (Eviction::Balanced, ReclaimSource::Oldest(Queue::Probation));
    let sixteenths = if is_protecting { 15 } else { 12 };
    let age =
        |summary: EvictionSummary| summary.rank(source).map(|tick| now.tick.saturating_sub(tick));
    age(ours).zip(age(all)).is_some_and(|(ours, oldest)| ours * 16 >= oldest * sixteenths)
}
