//! Keeps blocks free in the pool. Writers pay for that as they write, and ask the owner of the
//! oldest data when that is another reactor.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_steering::ReactorId;
use tessera_store::{Eviction, EvictionSummary, NoRoom, Now, Pressure, Queue, ReclaimSource};

use crate::clock::{Clock, MILLISECOND_NS};
use crate::note::Note;
use crate::server::{Mesh, Server};
use crate::shard::Shard;
use crate::stalls::STUCK_WITHIN_NS;

/// Each step empties at most one block.
const STEPS_PER_CALL: usize = 4;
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
/// Long enough for stuck clients to be closed. It is bounded because the write holds up its batch.
const TRANSIT_GRACE_NS: u64 = STUCK_WITHIN_NS + 500 * MILLISECOND_NS;
/// Long enough to close those that are known to be stuck.
const MAX_ORPHAN_PAUSE_NS: u64 = 30 * MILLISECOND_NS;

#[derive(Clone, Copy)]
pub(crate) struct Need {
    room: NoRoom,
    /// To be freed even if there are enough blocks.
    debt_bytes: usize,
    /// A write is waiting.
    urgent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Made,
    /// Call again in the next turn.
    Working,
    /// Call again when a peer has answered, or a little later.
    Waiting,
    Exhausted,
}

pub(crate) struct Room {
    server: Arc<Server>,
    /// While this holds, each write frees as much as it adds.
    is_full: bool,
    awaits_peer: bool,
    fruitless_steps: u32,
    /// From the first to the latest time that nothing could be freed.
    exhausted_ns: Option<Range<u64>>,
    orphans_since_ns: Option<u64>,
}

/// The parts of a reactor that making room works on.
pub(crate) struct Site<'a> {
    pub shard: &'a mut Shard,
    pub mesh: &'a mut Mesh,
    pub clock: &'a Clock,
}

impl Room {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            is_full: false,
            server,
            awaits_peer: false,
            fruitless_steps: 0,
            exhausted_ns: None,
            orphans_since_ns: None,
        }
    }

    /// Call after writes.
    #[inline]
    pub fn top_up(&mut self, site: Site<'_>) {
        let (pool, free_blocks) = (&self.server.pool, self.headroom_blocks());
        // Blocks come free unevenly, as each partition finishes one.
        let swing = (2 * usize::from(self.server.options.partitions.get()) + 8)
            .min(pool.capacity_blocks() / 16);
        let is_short = pool.free_blocks() < free_blocks;
        self.is_full = is_short || (self.is_full && pool.free_blocks() < free_blocks + swing);
        let grown_bytes = &mut site.shard.operations.grown_bytes;
        if !self.is_full || !pool.evictions_allowed() {
            *grown_bytes = 0;
        }
        if is_short || *grown_bytes >= MIN_DEBT_BYTES {
            let debt_bytes = std::mem::take(grown_bytes);
            self.work(Need { room: NoRoom::blocks(free_blocks), debt_bytes, urgent: false }, site);
        }
    }

    /// One step towards a limit that has been lowered. False once it is reached.
    pub fn shrink(&mut self, site: Site<'_>) -> bool {
        let is_shrinking = self.server.pool.follow_limit(self.headroom_blocks() / 2);
        let need =
            Need { room: NoRoom::blocks(self.headroom_blocks()), debt_bytes: 0, urgent: false };
        is_shrinking && self.work(need, site) != Progress::Exhausted
    }

    /// For a write that is waiting, and itself has `own_bytes` in transit.
    pub fn make(&mut self, room: NoRoom, own_bytes: usize, site: Site<'_>) -> Progress {
        let (now_ns, was_moving) = (site.clock.ns, self.are_partitions_moving());
        let progress = self.work(Need { room, debt_bytes: 0, urgent: true }, site);
        if progress != Progress::Exhausted {
            self.exhausted_ns = None;
            return progress;
        }
        if was_moving || self.are_partitions_moving() {
            return Progress::Waiting;
        }
        let Server { pool, shortage, .. } = &*self.server;
        let grace_ns = match room.quota_bytes {
            0 if pool.orphaned_bytes() > 0 || (own_bytes == 0 && pool.transit_bytes() > 0) => {
                shortage.note(now_ns);
                TRANSIT_GRACE_NS
            }
            0 if pool.evictions_allowed() => EXHAUSTION_GRACE_NS,
            _ => return Progress::Exhausted,
        };
        // While it lasts, one wait does for all writes.
        let lasting = self.exhausted_ns.take().filter(|known| now_ns < known.end + grace_ns);
        let since_ns = lasting.map_or(now_ns, |known| known.start);
        self.exhausted_ns = Some(since_ns..now_ns);
        if now_ns < since_ns + grace_ns { Progress::Waiting } else { Progress::Exhausted }
    }

    /// The asker chooses the source. If both did, each could keep pointing at the other.
    pub fn help(
        &mut self,
        asker: ReactorId,
        mut need: Need,
        source: ReclaimSource,
        site: Site<'_>,
    ) {
        let Site { shard, mesh, clock } = site;
        for _ in 0..STEPS_PER_CALL {
            if !self.is_met(need) {
                let now = shard.catch_up(clock.unix_seconds);
                self.step(source, &mut need, shard, now);
            }
        }
        self.show_standing(Site { shard, mesh, clock });
        mesh.post(asker, Note::RoomMade);
    }

    pub fn peer_answered(&mut self) {
        self.awaits_peer = false;
    }

    pub fn show_standing(&self, Site { shard, mesh, clock }: Site<'_>) {
        if mesh.peers().next().is_some() {
            let now = shard.catch_up(clock.unix_seconds);
            self.server.board.show(
                mesh.id().index(),
                shard.eviction_summary(now),
                shard.flush_epoch(),
            );
        }
    }

    #[cold]
    fn work(&mut self, mut need: Need, Site { shard, mesh, clock }: Site<'_>) -> Progress {
        for _ in 0..STEPS_PER_CALL {
            if self.is_met(need) {
                return Progress::Made;
            }
            let now = shard.catch_up(clock.unix_seconds);
            let (ours, epoch) = (shard.eviction_summary(now), shard.flush_epoch());
            let peers = mesh.peers().map(|peer| self.server.board.read(peer.index(), epoch));
            let all = peers.fold(ours, EvictionSummary::merge);
            let Some(source) = self.source([ours, all], need, now) else {
                return Progress::Exhausted;
            };
            if source != ReclaimSource::Slack && self.pauses_for_orphans(clock.ns) {
                return Progress::Waiting;
            }
            if !is_our_turn(ours, all, source, self.server.pool.eviction(), now) {
                return self.ask_peer(need, source, epoch, mesh);
            }
            self.step(source, &mut need, shard, now);
        }
        if self.is_met(need) { Progress::Made } else { Progress::Working }
    }

    /// Kept free, so that writes seldom wait.
    #[inline]
    fn headroom_blocks(&self) -> usize {
        (self.server.pool.capacity_blocks() / 256).clamp(2, 64)
    }

    fn are_partitions_moving(&self) -> bool {
        self.server.balance.is_in_transit.load(SeqCst)
    }

    fn is_met(&self, need: Need) -> bool {
        need.debt_bytes == 0 && self.server.pool.has_room(need.room)
    }

    fn step(&mut self, source: ReclaimSource, need: &mut Need, shard: &mut Shard, now: Now) {
        let max_bytes =
            if self.server.pool.has_room(need.room) { need.debt_bytes } else { usize::MAX };
        let gained = shard.reclaim(source, self.pressure(*need), max_bytes, now);
        // A small remainder is let go, or it would cost a whole item.
        let remainder = need.debt_bytes.saturating_sub(gained);
        need.debt_bytes = if remainder < gained / 2 { 0 } else { remainder };
        shard.operations.has_written = true;
        let fruitless_steps = self.fruitless_steps.saturating_add(need.urgent.into());
        self.fruitless_steps = if gained > 0 { 0 } else { fruitless_steps };
    }

    fn pressure(&self, need: Need) -> Pressure {
        match self.fruitless_steps {
            _ if !need.urgent || !self.server.pool.evictions_allowed() => Pressure::Normal,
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
        let pool = &self.server.pool;
        // That may free nothing for a long time, so no write waits for it.
        let ages_main = !need.urgent && pool.is_main_overdue(&ours, now);
        let victims = if ages_main { Some(Queue::Main) } else { pool.queue_to_evict(&all) };
        let victims = victims.filter(|_| pool.evictions_allowed());
        let prefers_slack = self.pressure(need) == Pressure::Normal || victims.is_none();
        if all.has_slack && prefers_slack {
            Some(ReclaimSource::Slack)
        } else {
            victims.map(ReclaimSource::Oldest)
        }
    }

    fn ask_peer(
        &mut self,
        need: Need,
        source: ReclaimSource,
        epoch: u32,
        mesh: &mut Mesh,
    ) -> Progress {
        let rank = |peer: ReactorId| {
            Some((self.server.board.read(peer.index(), epoch).rank(source)?, peer))
        };
        // The board may have changed since we looked.
        let Some((_, peer)) = mesh.peers().filter_map(rank).min() else { return Progress::Working };
        if !std::mem::replace(&mut self.awaits_peer, true) {
            mesh.post(peer, Note::MakeRoom { asker: mesh.id(), need, source });
        }
        Progress::Waiting
    }

    /// Evicting a value that is being sent frees nothing. When that has happened too often, any
    /// stuck readers are closed first.
    fn pauses_for_orphans(&mut self, now_ns: u64) -> bool {
        let Server { pool, limits, shortage, .. } = &*self.server;
        if pool.orphaned_bytes() <= pool.transit_limit_bytes().max(limits.max_item_bytes) {
            self.orphans_since_ns = None;
            return false;
        }
        shortage.note(now_ns);
        now_ns < *self.orphans_since_ns.get_or_insert(now_ns) + MAX_ORPHAN_PAUSE_NS
    }
}

/// Our own data goes if it is nearly the oldest, so that under even load nobody has to ask.
fn is_our_turn(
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
