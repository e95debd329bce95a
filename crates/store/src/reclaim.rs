//! Giving memory back, one block's worth of work at a time.
//!
//! Eviction is S3-FIFO (Yang et al., SOSP 2023) with blocks as queue entries: the oldest block is
//! emptied, and its records that were used in the meantime move to the young end of the main queue.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::entry::Item;
use crate::eviction::{Eviction, hits_in_main};
use crate::flash::{self, Demotion};
use crate::hash::KeyHash;
use crate::index::ResizeContext;
use crate::liveness::Liveness;
use crate::log::{Address, BlockId, MAX_RECORDS_PER_BLOCK, Queue};
use crate::partition::{Partition, RemovalCause};
use crate::pool::{MAX_BLOCK_BYTES, NoRoom, Now, Purpose};
use crate::record::{Expiry, Marks};
use crate::summary::{EvictionSummary, ReclaimSource};

/// Blocks of a flushed partition that go back in one step.
const GARBAGE_BLOCKS_PER_STEP: usize = 256;
/// The same where they may be full of stubs, each of which has to be read.
const GARBAGE_BLOCKS_PER_STEP_WITH_FLASH: usize = 16;

/// How far eviction departs from its policy. A long run of used items frees nothing, and a waiting
/// write must not have to wait for its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    Normal,
    /// Take unused items of any age.
    AnyAge,
    /// Take the oldest items, used or not.
    AnyUse,
    /// Both of those.
    AnyAgeOrUse,
    /// Take the oldest items, even if they are protected.
    AnyItem,
}

/// The settings of one step of eviction.
pub struct Effort<'a> {
    pub pressure: Pressure,
    /// It looks at no more records than this, or than a block holds, but at one at least.
    pub max_bytes: usize,
    /// Is called with each item that is evicted.
    pub on_evict: Option<&'a mut dyn FnMut(Item<'_>)>,
}

impl From<Pressure> for Effort<'_> {
    fn from(pressure: Pressure) -> Self {
        Self { pressure, max_bytes: usize::MAX, on_evict: None }
    }
}

/// Which live records of a block are moved, and not evicted, when it is emptied.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Survivors {
    All,
    Used,
    Protected,
    None,
}

impl Partition {
    pub fn eviction_summary(&self, now: Now) -> EvictionSummary {
        EvictionSummary {
            has_slack: self.has_waste()
                || self.needs_upkeep_in_memory(now)
                || self.may_have_flushed_slack(now)
                || (self.pool.flash()).is_some_and(|flash| self.has_flash_slack(flash, now)),
            ..self.queue_summary()
        }
    }

    /// The same as its summary's [`EvictionSummary::rank`], for less work.
    #[inline]
    pub fn rank(&self, source: ReclaimSource, now: Now) -> Option<u64> {
        match source {
            ReclaimSource::Slack | ReclaimSource::Stubs => self.eviction_summary(now).rank(source),
            ReclaimSource::Oldest(queue) => self.log.oldest_tick(queue),
        }
    }

    #[inline]
    fn queue_summary(&self) -> EvictionSummary {
        let queues = Queue::BOTH;
        EvictionSummary {
            has_slack: false,
            has_stubs: self.log.queue_bytes(Queue::Cold) > 0,
            queue_bytes: queues.map(|queue| self.log.queue_bytes(queue) as u64),
            oldest_tick: queues
                .map(|queue| self.log.oldest_tick(queue).unwrap_or(EvictionSummary::EMPTY)),
        }
    }

    /// Whether there is work that is worth doing even when memory is plentiful.
    pub fn needs_maintenance(&self, now: Now) -> bool {
        self.needs_upkeep(now)
            || self.is_flush_sweep_due(now)
            || self.is_counting()
            || self.is_reserved_review_due(now)
    }

    /// The part of that work which is likely to free memory.
    fn needs_upkeep(&self, now: Now) -> bool {
        self.needs_upkeep_in_memory(now)
            || self.pool.flash().is_some_and(|flash| self.needs_flash_maintenance(flash, now))
    }

    #[inline(always)]
    fn needs_upkeep_in_memory(&self, now: Now) -> bool {
        !self.garbage.is_empty()
            || self.log.sweeps().is_due(now.unix_seconds)
            || self.index.is_sparse()
            || (self.index.len() == 0 && self.holds_memory())
    }

    /// One step of that work. Returns the bytes gained.
    pub fn run_maintenance(&mut self, now: Now) -> usize {
        if self.index.len() == 0 {
            self.drop_items();
        }
        if !self.garbage.is_empty() {
            self.release_garbage()
        } else if self.index.is_sparse() {
            let (bytes_before, Self { index, pool, log, hasher, .. }) =
                (self.index_bytes(), &mut *self);
            index.shrink(ResizeContext { pool, log, hasher });
            bytes_before - self.index_bytes()
        } else if let Some(block) = self.log.sweeps_mut().take_due(now.unix_seconds) {
            self.sweep(block, now)
        } else if self.needs_upkeep(now) {
            self.run_flash_maintenance(now)
        } else if self.is_counting() {
            self.count_block();
            0
        } else if self.is_flush_sweep_due(now) {
            self.sweep_flushed(now)
        } else {
            self.review_reserved(now)
        }
    }

    /// One step towards a free block. Returns the bytes gained.
    pub fn reclaim(&mut self, source: ReclaimSource, effort: Effort<'_>, now: Now) -> usize {
        let (block, survivors) = match (source, effort.pressure) {
            (ReclaimSource::Slack, _) if self.garbage.is_empty() && self.has_waste() => {
                (self.block_to_compact(), Survivors::All)
            }
            (ReclaimSource::Slack, _) if self.needs_upkeep(now) => {
                return self.run_maintenance(now);
            }
            (ReclaimSource::Slack, _) if self.may_have_flushed_slack(now) => {
                return self.sweep_flushed(now);
            }
            (ReclaimSource::Slack, pressure) if self.is_cold_queue_full() => {
                let survivors = match pressure {
                    Pressure::Normal | Pressure::AnyAge => Survivors::Used,
                    Pressure::AnyUse | Pressure::AnyAgeOrUse => Survivors::Protected,
                    Pressure::AnyItem => Survivors::None,
                };
                (self.log.oldest(Queue::Cold), survivors)
            }
            (ReclaimSource::Slack, _) => return 0,
            (ReclaimSource::Stubs, _) => (self.log.oldest(Queue::Cold), Survivors::None),
            (ReclaimSource::Oldest(queue), Pressure::Normal) => {
                (self.log.oldest(queue), Survivors::Used)
            }
            (ReclaimSource::Oldest(queue), Pressure::AnyAge) => {
                (self.log.sample(&[queue]), Survivors::Used)
            }
            (ReclaimSource::Oldest(queue), Pressure::AnyUse) => {
                (self.log.oldest(queue), Survivors::Protected)
            }
            (ReclaimSource::Oldest(queue), Pressure::AnyAgeOrUse) => {
                (self.log.sample(&Queue::BOTH).or(self.log.oldest(queue)), Survivors::Protected)
            }
            (ReclaimSource::Oldest(queue), Pressure::AnyItem) => {
                (self.log.oldest(queue), Survivors::None)
            }
        };
        let Self { feedback, pool, log, index, .. } = self;
        let log_bytes = Queue::BOTH.into_iter().map(|queue| log.queue_bytes(queue));
        feedback.apply(pool, || (log_bytes.sum::<usize>() / index.len().max(1)) as u64);
        let Some(block) = block else { return 0 };
        let gained_bytes =
            match (self.pool.flash(), self.census.is_some() || self.sweeper.has_pending()) {
                (None, false) => self.empty_block::<false, false>(block, survivors, effort, now),
                (None, true) => self.empty_block::<false, true>(block, survivors, effort, now),
                (Some(_), _) => self.empty_block::<true, true>(block, survivors, effort, now),
            };
        self.report_reserved();
        gained_bytes
    }

    #[inline]
    fn has_waste(&self) -> bool {
        self.log.has_waste() || (self.quota.bytes > 0 && self.has_scattered_waste())
    }

    fn block_to_compact(&mut self) -> Option<BlockId> {
        if self.log.has_waste() {
            return self.log.most_wasteful();
        }
        // In order, so that a record which crosses blocks leaves no new hole behind.
        let older = |&queue: &Queue| self.log.oldest_tick(queue).unwrap_or(EvictionSummary::EMPTY);
        self.log.oldest(Queue::BOTH.into_iter().min_by_key(older)?)
    }

    fn protected_serials(&mut self, survivors: Survivors, pressure: Pressure) -> Range<u64> {
        let applies = matches!(survivors, Survivors::Used | Survivors::Protected)
            && self.pool.eviction() == Eviction::Balanced;
        let is_exact = pressure != Pressure::Normal;
        if applies { self.protection.serials(&self.pool, self.next_serial, is_exact) } else { 0..0 }
    }

    fn release_garbage(&mut self) -> usize {
        let Some(garbage) = self.garbage.last_mut() else { return 0 };
        let count = match self.pool.flash() {
            Some(_) => GARBAGE_BLOCKS_PER_STEP_WITH_FLASH,
            None => GARBAGE_BLOCKS_PER_STEP,
        };
        let slice_bytes = count * self.pool.block_bytes();
        let blocks: ArrayVec<_, GARBAGE_BLOCKS_PER_STEP> =
            garbage.blocks.by_ref().take(count).collect();
        let mut gained = blocks.len() * self.pool.block_bytes();
        self.pool.release(blocks);
        while gained < slice_bytes {
            let Some((_, blob)) = garbage.blobs.next() else {
                self.garbage.pop();
                break;
            };
            gained += blob.0.bytes();
        }
        gained
    }

    /// Removes a block's records that are no longer live, and schedules its next sweep.
    pub(crate) fn sweep(&mut self, block: BlockId, now: Now) -> usize {
        let mut expired = ArrayVec::new();
        self.log.live_records(block, None, &mut expired);
        let mut expiries = ArrayVec::<Expiry, MAX_RECORDS_PER_BLOCK>::new();
        expired.retain(|&mut address| {
            let head = self.log.head(address);
            let is_live = Liveness::of(head, now, self).is_live();
            if is_live && head.expiry() != Expiry::NEVER {
                expiries.push(head.expiry());
            }
            !is_live
        });
        if !expiries.is_empty() {
            // Coming back for each record would read the block again and again.
            let first_eighth = expiries.len() / 8;
            self.log.sweeps_mut().schedule(block, expiries.select_nth_unstable(first_eighth).1.0);
        }
        let mut hashes = ArrayVec::new();
        self.hash_and_prefetch(&expired, &mut hashes);
        let records = expired.iter().zip(&hashes);
        records.map(|(&at, &hash)| self.drop_dead(at, hash, now)).sum()
    }

    /// It is compiled several times, so that a cache pays nothing on each record for flash, or for
    /// namespaces and pending flushes, unless it has them.
    #[inline(never)]
    fn empty_block<const HAS_FLASH: bool, const HAS_PREFIXES: bool>(
        &mut self,
        block: BlockId,
        survivors: Survivors,
        mut effort: Effort<'_>,
        now: Now,
    ) -> usize {
        self.log.close(block);
        if !self.log.holds(block) {
            // The next record that moves may open it again, so a waiting write has gained nothing.
            return 0;
        }
        let (mut moved_bytes, mut dropped_bytes) = (0, 0);
        let is_sampled = matches!(effort.pressure, Pressure::AnyAge | Pressure::AnyAgeOrUse);
        let is_in_order = survivors != Survivors::All && !is_sampled;
        let protected = self.protected_serials(survivors, effort.pressure);
        let promotes_any_read = self.pool.eviction() == Eviction::Balanced
            && self.pool.main_has_room(&self.queue_summary(), now);
        let is_slow_cycle = self.pool.is_overdue_in_main(self.log.opened_tick(block), now);
        let keeps_small = (self.pool.flash().filter(|_| HAS_FLASH))
            .map(|flash| survivors != Survivors::None && self.keeps_small_items(flash));
        // Filled in place: returning them would copy their whole capacity.
        let mut records = ArrayVec::new();
        let mut hashes = ArrayVec::new();
        self.log.live_records(block, is_in_order.then_some(effort.max_bytes), &mut records);
        self.hash_and_prefetch(&records, &mut hashes);
        for (&address, &hash) in records.iter().zip(&hashes) {
            let head = self.log.head(address);
            let (hits, record_bytes) = (head.header.hits(), head.header.record_bytes());
            let liveness = match (HAS_FLASH, HAS_PREFIXES) {
                (true, _) => Liveness::of(head, now, self),
                (false, true) => Liveness::of_resident(head, now, &self.sweeper),
                (false, false) => Liveness::of_plain(head, now),
            };
            if !liveness.is_live() {
                dropped_bytes += self.drop_dead(address, hash, now);
                continue;
            }
            let (header, namespace) =
                (head.header, if HAS_PREFIXES { self.namespace_of(head) } else { 0 });
            let is_protected = protected.contains(&head.serial());
            if is_protected && effort.pressure == Pressure::AnyAge {
                continue;
            }
            let destination = match (survivors, self.log.queue_of(address)) {
                (Survivors::All, queue) => Some((queue, hits)),
                (Survivors::Used, queue @ (Queue::Probation | Queue::Main)) if hits > 0 => {
                    hits_in_main(queue, hits, is_slow_cycle).map(|hits| (Queue::Main, hits))
                }
                (Survivors::Used, Queue::Probation)
                    if promotes_any_read && head.header.marks().contains(Marks::FETCHED) =>
                {
                    Some((Queue::Main, 0))
                }
                (_, Queue::Cold) if HAS_FLASH => {
                    let is_used = survivors == Survivors::Used && hits > 0;
                    flash::destination_of_cold(head.header, is_used, is_protected)
                }
                (Survivors::Used, _) if self.replicas.is_replicated(hash) => Some((Queue::Main, 0)),
                // To the other queue, so that a queue of nothing else shrinks and loses its turn.
                (_, Queue::Probation) if is_protected => Some((Queue::Main, hits)),
                (_, Queue::Main) if is_protected => Some((Queue::Probation, hits)),
                _ => None,
            };
            match destination.map(|(queue, hits)| self.relocate(address, hash, queue, hits, now)) {
                Some(Ok(())) => moved_bytes += record_bytes,
                // Even the spare blocks are gone. Compaction can wait, but eviction must free something.
                Some(Err(_)) if survivors == Survivors::All => return dropped_bytes,
                _ if HAS_PREFIXES
                    && self.is_reserved(header, namespace)
                    && self.set_aside(address, hash, block, now) => {}
                _ => {
                    dropped_bytes +=
                        match keeps_small.map(|keeps| self.demote(address, hash, keeps, now)) {
                            Some(Demotion::Kept { freed_bytes }) => freed_bytes,
                            Some(Demotion::Blocked) => return dropped_bytes,
                            Some(Demotion::Refused) | None => {
                                self.evict((address, namespace), hash, &mut effort, now)
                            }
                        };
                }
            }
        }
        match survivors {
            Survivors::All => {
                dropped_bytes.max(self.pool.block_bytes().saturating_sub(moved_bytes))
            }
            Survivors::Used | Survivors::Protected | Survivors::None => dropped_bytes,
        }
    }

    pub(crate) fn hash_and_prefetch(
        &self,
        records: &[Address],
        hashes: &mut ArrayVec<KeyHash, MAX_RECORDS_PER_BLOCK>,
    ) {
        let hashed = records.iter().map(|&at| self.hasher.hash(self.log.head(at).key()));
        hashes.extend(hashed.inspect(|&hash| self.index.prefetch(hash)));
    }

    #[inline(always)]
    fn evict(
        &mut self,
        (address, namespace): (Address, usize),
        hash: KeyHash,
        effort: &mut Effort<'_>,
        now: Now,
    ) -> usize {
        if let Some(on_evict) = &mut effort.on_evict {
            on_evict(self.item_at(address));
        }
        let (position, _) = self.index.find(hash, |at| at == address).expect("it is live");
        self.unlink(
            hash,
            position,
            address,
            RemovalCause::Evicted { namespace: namespace as u16 },
            now,
        )
    }

    pub(crate) fn drop_dead(&mut self, address: Address, hash: KeyHash, now: Now) -> usize {
        let found = self.index.find(hash, |at| at == address).expect("it is in the index");
        self.unlink_if_dead(hash, found, now).1
    }

    pub(crate) fn relocate(
        &mut self,
        from: Address,
        hash: KeyHash,
        queue: Queue,
        hits: u8,
        now: Now,
    ) -> Result<(), NoRoom> {
        let head = self.log.head(from);
        let (header, expiry, location) = (head.header, head.expiry(), head.location());
        let blob_bytes = self.blob_of(head).map_or(0, |blob| blob.bytes());
        let mut record = ArrayVec::<u8, MAX_BLOCK_BYTES>::new();
        for part in self.log.parts(from, head, 0) {
            record.try_extend_from_slice(part).expect("a record is shorter than a block");
        }
        header.with_hits(hits).write(&mut record);

        let to = self.log.append(queue, header, blob_bytes, Purpose::Reclaim, now)?;
        self.log.write(to, 0, &record);
        self.log.schedule_sweep(to, expiry);
        self.follow_stub(to, location);
        if self.is_counting() {
            self.count_move(from, to);
        }
        let (position, _) = self.index.find(hash, |at| at == from).expect("it is live");
        self.index.redirect(position, to);
        self.log.kill(from, header, blob_bytes);
        Ok(())
    }
}
