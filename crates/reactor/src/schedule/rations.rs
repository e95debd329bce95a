//! How a turn is divided between the priorities, and how it is kept short.
//!
//! Reading the clock for each request would cost too much. So work is counted at nominal prices,
//! and each window shows what a nominal nanosecond really takes. What a priority takes beyond its
//! ration comes off its next one, which makes the shares exact over a few turns.

use tessera_policy::{Demand, Sample};
use tessera_steering::{Priority, ReactorId};

use crate::connection::ConnectionId;
use crate::options::Options;

/// Of a new figure in a moving average.
const WEIGHT: f64 = 1.0 / 8.0;
/// A stall of the host must not shrink turns to nothing.
const MAX_SLOWNESS: f64 = 8.0;
/// Beyond so many rations a debt is forgiven, which bounds the wait that it causes for others.
const MAX_DEBT: f64 = 32.0;
/// What normal priority gets even if `rtshare` is 100.
const MIN_SHARE: f64 = 0.01;

pub(crate) struct Rations {
    turn_ns: f64,
    high_share: f64,
    /// Real time, as times the nominal.
    slowness: f64,
    /// In this window.
    spent_ns: f64,
    /// Of the requests that are parsed here, those that are executed here too.
    pub own_share: f64,
    pub by_priority: [Ration; 2],
}

/// In nominal time.
#[derive(Default)]
pub(crate) struct Ration {
    /// Zero until this priority's part of the turn has come.
    granted_ns: f64,
    pub left_ns: f64,
    /// What one read brings on average.
    read_ns: f64,
    /// First come first.
    pub waiters: Vec<ConnectionId>,
    /// Peers take turns, so that a short ration starves none.
    pub next_peer: u16,
}

impl Rations {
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

    /// Gives the nominal time.
    pub fn charge(&mut self, priority: Priority, work: Demand) -> f64 {
        let nominal_ns = work.nominal_ns();
        self.by_priority[priority as usize].left_ns -= nominal_ns;
        self.spent_ns += nominal_ns;
        nominal_ns
    }

    pub fn charge_bytes(&mut self, priority: Priority, bytes: usize) {
        self.charge(priority, Demand { bytes: bytes as f64, ..Demand::default() });
    }

    pub fn charge_read(&mut self, priority: Priority, work: Demand) {
        let nominal_ns = self.charge(priority, work);
        let read_ns = &mut self.by_priority[priority as usize].read_ns;
        *read_ns += (nominal_ns - *read_ns) * if *read_ns == 0.0 { 1.0 } else { WEIGHT };
    }

    pub fn learn(&mut self, sample: &Sample, length_ns: u64) {
        let (busy_ns, spent_ns) =
            (sample.busy * length_ns as f64, std::mem::take(&mut self.spent_ns));
        // In a quiet window, wakeups and upkeep outweigh the work.
        if sample.busy > 0.5 && spent_ns > 0.0 {
            self.slowness += ((busy_ns / spent_ns).min(MAX_SLOWNESS) - self.slowness) * WEIGHT;
        }
    }
}

impl Ration {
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
    }
}
