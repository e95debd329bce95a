//! How old a partition's items are, for monitors.

use crate::counts::SizeClass;
use crate::log::Queue;
use crate::partition::Partition;
use crate::pool::Now;

/// In addition to the oldest blocks.
const SAMPLED_BLOCKS: usize = 8;

impl Partition {
    /// For how many seconds the oldest items on probation have been there.
    pub fn eviction_age(&self, now: Now) -> u32 {
        // Compaction puts old records into new blocks.
        let first = self.log.oldest_first(Queue::Probation).next();
        let idle_seconds = first.map_or(0, |address| self.item_at(address).idle_seconds(now));
        idle_seconds.max(self.log.age_seconds(Queue::Probation, now))
    }

    /// By size class: the longest that an item has been idle, in seconds, among the oldest and a
    /// sample of the others. Those on probation count if there are any, as memcached looks only at
    /// its cold queue. A class that the sample misses has the time since it was last empty.
    pub fn ages(&self, now: Now) -> [u32; SizeClass::COUNT] {
        let mut ages = [[None; 2]; SizeClass::COUNT];
        for address in self.log.sample_records(SAMPLED_BLOCKS) {
            let item = self.item_at(address);
            let is_past_probation = self.log.queue_of(address) != Queue::Probation;
            let age = &mut ages[item.size_class().index()][usize::from(is_past_probation)];
            *age = Some(item.idle_seconds(now)).max(*age);
        }
        let mut all_counts = SizeClass::all().map(|size_class| self.counts.size_class(size_class));
        ages.map(|[probation, main]| {
            let age = probation.or(main);
            let unsampled = all_counts.next().filter(|counts| counts.items > 0);
            age.or(unsampled.map(|counts| now.unix_seconds.saturating_sub(counts.filled_at)))
                .unwrap_or(0)
        })
    }
}
