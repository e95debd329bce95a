//! Watches whether this reactor has its CPU to itself. One that does not stops spinning, and if it
//! was pinned only by default, it floats.

use tessera_policy::{CpuPeriod, CpuSharing};
use tessera_steering::Idler;

use crate::shared::{MILLISECOND_NS, Shared};
use crate::turn::{Counter, Turn};

const PERIOD_NS: u64 = 50 * MILLISECOND_NS;
/// Asking the kernel takes several microseconds, so a reactor that hardly runs asks less often.
const MIN_RUNNING_NS: u64 = MILLISECOND_NS;
const LONGEST_PERIOD_NS: u64 = 900 * MILLISECOND_NS;

#[derive(Default)]
pub(super) struct CpuWatch {
    sharing: CpuSharing,
    /// The clock and the thread's CPU time at the period's start.
    start_ns: u64,
    thread_ns: u64,
}

impl CpuWatch {
    pub fn is_shared(&self) -> bool {
        self.sharing.is_shared()
    }

    pub fn end_window(
        &mut self,
        thread_ns: u64,
        shared: &Shared,
        idler: &mut Idler,
        turn: &mut Turn,
    ) {
        let (length_ns, running_ns) = (turn.clock.ns - self.start_ns, thread_ns - self.thread_ns);
        if length_ns < if running_ns < MIN_RUNNING_NS { LONGEST_PERIOD_NS } else { PERIOD_NS } {
            return;
        }
        (self.start_ns, self.thread_ns) = (turn.clock.ns, thread_ns);
        let Some(waited) = shared.process.run_queue_time(turn.id()) else { return };
        let waiting_ns = waited.as_nanos() as u64 - turn.counters[Counter::RunQueueNs];
        turn.counters[Counter::RunQueueNs] += waiting_ns;
        if self.sharing.add(CpuPeriod { length_ns, running_ns, waiting_ns }) {
            idler.set_cpu_shared(self.is_shared());
            if shared.options.may_float {
                let is_floating = self.is_shared();
                if shared.process.set_floating(turn.id(), is_floating) {
                    shared.nearest.set_floating(turn.id(), is_floating);
                }
            }
        }
    }
}
