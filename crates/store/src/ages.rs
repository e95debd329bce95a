//! How old a partition's items are, for monitors.

use crate::log::Queue;
use crate::partition::Partition;
use crate::pool::Now;
use crate::tally::Band;

/// Beside the oldest.
const SAMPLED_BLOCKS: usize = 8;

impl Partition {
    /// For how many seconds the oldest items on probation have been there.
    pub fn eviction_age(&self, now: Now) -> u32 {
        // Compaction puts old records into new blocks.
        let first = self.log.oldest_first(Queue::Probation).next();
        let idle_seconds = first.map_or(0, |address| self.item_at(address).idle_seconds(now));
        idle_seconds.max(self.log.age_seconds(Queue::Probation, now))
    }

    /// By band: the longest that an item has been idle, in seconds, among the oldest and a sample
    /// of the others. Those on probation count if there are any, as memcached looks only at its cold
    /// queue. A band too rare to be met has the time since it was last empty.
    pub fn ages(&self, now: Now) -> [u32; Band::COUNT] {
        let mut ages = [[None; 2]; Band::COUNT];
        for address in self.log.sample_records(SAMPLED_BLOCKS) {
            let item = self.item_at(address);
            let age = &mut ages[item.band().index()][self.log.queue_of(address) as usize];
            *age = Some(item.idle_seconds(now)).max(*age);
        }
        let mut bands = Band::all().map(|band| self.tally.band(band));
        ages.map(|[probation, main]| {
            let age = probation.or(main);
            let unmet = bands.next().filter(|band| band.items > 0);
            age.or(unmet.map(|band| now.unix_seconds.saturating_sub(band.filled_at))).unwrap_or(0)
        })
    }
}
