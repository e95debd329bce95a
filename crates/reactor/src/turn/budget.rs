//! Time budgets, which divide a turn between the priorities and keep it short.
//!
//! Reading the clock for each request would cost too much. So work is counted at nominal prices,
//! and each window shows what a nominal nanosecond really takes. What a priority takes beyond its
//! budget comes off its next one, which makes the shares exact over a few turns.

use std::ops::Index;

use tessera_policy::{Demand, Sample};
use tessera_steering::{Priority, ReactorId};

use crate::shared::Options;

/// Of a new figure in a moving average.
const WEIGHT: f64 = 1.0 / 8.0;
/// A stall of the host must not shrink turns to nothing.
const MAX_SLOWNESS: f64 = 8.0;
/// Beyond so many budgets a debt is forgiven, which bounds the wait that it causes for others.
const MAX_DEBT: f64 = 32.0;
/// What normal priority gets even if `rtshare` is 100.
const MIN_SHARE: f64 = 0.01;
/// A socket takes about this much at once, and its client may never read the rest.
const MAX_SEND_BYTES: usize = 512 << 10;

pub(crate) struct Budgets {
    turn_ns: f64,
    high_share: f64,
    /// Real time, as times the nominal.
    slowness: f64,
    /// In this window.
    spent_ns: f64,
    /// Of the requests that are parsed here, the share that is executed here too.
    own_share: f64,
    by_priority: [Budget; 2],
}

/// In nominal time.
#[derive(Default)]
pub(crate) struct Budget {
    /// Zero until this priority's pass of the turn has come.
    granted_ns: f64,
    left_ns: f64,
    /// What one read brings on average.
    read_ns: f64,
    /// Its debt took all of its latest grant.
    was_skipped: bool,
}

impl Budgets {
    pub fn new(options: &Options, reactor: ReactorId) -> Self {
        let scheduling = &options.scheduling;
        Self {
            turn_ns: 1e9 / f64::from(scheduling.rtfreq),
            high_share: f64::from(scheduling.rtshare) / 100.0,
            slowness: 1.0,
            spent_ns: 0.0,
            own_share: options.own_share(reactor),
            by_priority: <_>::default(),
        }
    }

    /// Normal priority comes second in each turn, and gets what high priority has left.
    pub fn grant(&mut self, priority: Priority) {
        let (turn_ns, [high, normal]) = (self.turn_ns / self.slowness, &mut self.by_priority);
        let high_ns = turn_ns * self.high_share.min(1.0 - MIN_SHARE);
        match priority {
            Priority::High => {
                high.grant(high_ns, 0.0);
                normal.granted_ns = 0.0;
            }
            // The kernel may have shown it less than was waiting, so it can save one share up.
            Priority::Normal => {
                normal.grant(turn_ns - high_ns + high.left_ns.max(0.0), turn_ns - high_ns)
            }
        }
    }

    /// If so, the sockets of that priority have not been read in this turn.
    pub fn has_skipped_a_pass(&self) -> bool {
        self.by_priority.iter().any(|budget| budget.was_skipped)
    }

    /// `reads` is how many sockets had to be read for these bytes and keys.
    pub fn charge_parsing(&mut self, priority: Priority, reads: u32, bytes: usize, keys: u32) {
        let (reads, bytes, keys_parsed) = (reads.into(), bytes as f64, f64::from(keys));
        let keys_executed = keys_parsed * self.own_share;
        let nominal_ns = self.charge(priority, Demand { reads, bytes, keys_parsed, keys_executed });
        let read_ns = &mut self.by_priority[priority as usize].read_ns;
        *read_ns += (nominal_ns - *read_ns) * if *read_ns == 0.0 { 1.0 } else { WEIGHT };
    }

    pub fn charge_execution(&mut self, priority: Priority, keys: usize) {
        self.charge(priority, Demand { keys_executed: keys as f64, ..Demand::default() });
    }

    pub fn charge_bytes(&mut self, priority: Priority, bytes: usize) {
        self.charge(priority, Demand { bytes: bytes as f64, ..Demand::default() });
    }

    pub fn charge_send(&mut self, priority: Priority, bytes: usize) {
        self.charge_bytes(priority, bytes.min(MAX_SEND_BYTES));
    }

    /// Compares what was charged in a window with the time that the reactor was really busy.
    pub fn calibrate(&mut self, sample: &Sample, length_ns: u64) {
        let (busy_ns, spent_ns) =
            (sample.busy * length_ns as f64, std::mem::take(&mut self.spent_ns));
        // In a quiet window, wakeups and maintenance outweigh the work.
        if sample.busy > 0.5 && spent_ns > 0.0 {
            self.slowness += ((busy_ns / spent_ns).min(MAX_SLOWNESS) - self.slowness) * WEIGHT;
        }
    }

    /// Gives the nominal time.
    fn charge(&mut self, priority: Priority, work: Demand) -> f64 {
        let nominal_ns = work.nominal_ns();
        self.by_priority[priority as usize].left_ns -= nominal_ns;
        self.spent_ns += nominal_ns;
        nominal_ns
    }
}

impl Index<Priority> for Budgets {
    type Output = Budget;

    fn index(&self, priority: Priority) -> &Budget {
        &self.by_priority[priority as usize]
    }
}

impl Budget {
    pub fn left_ns(&self) -> f64 {
        self.left_ns
    }

    pub fn has_some_left(&self) -> bool {
        self.granted_ns > 0.0 && self.left_ns > 0.0
    }

    /// Bytes that have been read already would have to be copied in order to wait.
    pub fn may_overdraw(&self) -> bool {
        self.granted_ns > 0.0 && self.left_ns > -self.granted_ns / 2.0
    }

    /// How many reads would use it up. One at least.
    pub fn reads_left(&self) -> usize {
        if self.read_ns == 0.0 { 1 } else { (self.left_ns / self.read_ns) as usize + 1 }
    }

    fn grant(&mut self, granted_ns: f64, most_saved_ns: f64) {
        (self.granted_ns, self.left_ns) =
            (granted_ns, granted_ns + self.left_ns.clamp(-MAX_DEBT * granted_ns, most_saved_ns));
        self.was_skipped = !self.has_some_left();
    }
}
