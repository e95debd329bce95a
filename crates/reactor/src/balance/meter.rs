//! How a reactor spends its time, summed over short windows.
//!
//! Under io_uring most socket work happens in the kernel between two turns. If the reactor did not
//! sleep there, that time is simply counted. If it did, only the thread's CPU time can tell.

use tessera_policy::{Demand, Sample};

use crate::frontend::ReadCounts;
use crate::shared::WINDOW_NS;
use crate::turn::{Counter, Counters};

#[derive(Default)]
pub(super) struct LoadMeter {
    /// [`Counter::Events`] at the end of the last turn.
    events: u64,
    /// All time before this is accounted for.
    accounted_ns: u64,
    /// The last turn left the CPU, or may have.
    has_slept: bool,
    /// The last turn left the kernel work to do, and stayed for it.
    has_submitted: bool,
    window: Window,
    /// As they were at the window's start.
    thread_ns: u64,
    counts: Demand,
}

#[derive(Default)]
struct Window {
    start_ns: u64,
    busy_ns: u64,
    asleep_ns: u64,
    events: u64,
    /// Each turn's time, once for each of its events.
    event_ns: u64,
}

impl LoadMeter {
    /// True if the window is to be ended.
    #[inline(always)]
    pub fn begin_turn(&mut self, now_ns: u64) -> bool {
        if self.has_slept {
            self.window.asleep_ns += now_ns - std::mem::replace(&mut self.accounted_ns, now_ns);
        }
        self.accounted_ns >= self.window_end_ns()
    }

    #[inline(always)]
    pub fn window_end_ns(&self) -> u64 {
        self.window.start_ns + WINDOW_NS
    }

    /// Adds the turn's time to the counters.
    #[inline(always)]
    pub fn end_turn(
        &mut self,
        now_ns: u64,
        did_work: bool,
        stays_on_cpu: bool,
        counters: &mut Counters,
    ) {
        let spent_ns = now_ns - std::mem::replace(&mut self.accounted_ns, now_ns);
        let busy_ns = if did_work || self.has_submitted { spent_ns } else { 0 };
        counters[Counter::BusyNs] += busy_ns;
        counters[Counter::SpinNs] += if self.has_slept { 0 } else { spent_ns - busy_ns };
        (self.has_slept, self.has_submitted) = (!stays_on_cpu, did_work && stays_on_cpu);
        let all_events = counters[Counter::Events];
        let events = all_events - std::mem::replace(&mut self.events, all_events);
        counters[Counter::BusyTurns] += u64::from(events > 0);
        self.window.busy_ns += busy_ns;
        self.window.events += events;
        self.window.event_ns += events * busy_ns;
    }

    /// Adds the busy time that turns could not see to the counters. Gives the window's length too.
    pub fn end_window(
        &mut self,
        thread_ns: u64,
        reads: ReadCounts,
        counters: &mut Counters,
    ) -> (Sample, u64) {
        let next = Window { start_ns: self.accounted_ns, ..Window::default() };
        let Window { start_ns, busy_ns, asleep_ns, events, event_ns } =
            std::mem::replace(&mut self.window, next);

        let length_ns = self.accounted_ns - start_ns;
        let on_cpu_ns = thread_ns - std::mem::replace(&mut self.thread_ns, thread_ns);
        let unseen_ns = on_cpu_ns.saturating_sub(length_ns - asleep_ns).min(asleep_ns);
        let unseen_ns = if events > 0 { unseen_ns } else { 0 };
        counters[Counter::BusyNs] += unseen_ns;

        let all_busy_ns = (busy_ns + unseen_ns) as f64;
        let busy = all_busy_ns / length_ns as f64;
        let before = std::mem::replace(&mut self.counts, counts(counters));
        let counts =
            Demand { reads: reads.reads as f64, ..self.counts.zip(before, |now, then| now - then) };
        let sample = Sample {
            busy,
            queue_length: busy * event_ns as f64 / busy_ns.max(1) as f64,
            service_ns: (events > 0).then(|| all_busy_ns / events as f64),
            active: reads.connections.into(),
            demand: counts.times(1e9 / length_ns as f64),
        };
        (sample, length_ns)
    }
}

/// Without the reads, which the front end counts only if connections are scheduled.
fn counts(counters: &Counters) -> Demand {
    let counts = Demand {
        reads: 0,
        bytes: counters[Counter::BytesRead] + counters[Counter::BytesWritten],
        keys_parsed: counters.received(),
        keys_executed: counters[Counter::Executed],
    };
    counts.map(|count| count as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_has_the_kernels_part_and_no_spinning() {
        const US: u64 = 1000;
        // Each 100 µs: a turn of 10 µs with two events, then the kernel takes 30 µs.
        for (case, stays_on_cpu, cpu_us) in [("spinning", true, 100), ("sleeping", false, 40)] {
            let (mut meter, mut counters, mut now_ns) =
                (LoadMeter::default(), Counters::default(), 0);
            while !meter.begin_turn(now_ns) {
                counters[Counter::Events] += 2;
                meter.end_turn(now_ns + 10 * US, true, stays_on_cpu, &mut counters);
                for spin_us in [40, 100].into_iter().filter(|_| stays_on_cpu) {
                    meter.begin_turn(now_ns + spin_us * US);
                    meter.end_turn(now_ns + spin_us * US, false, true, &mut counters);
                }
                now_ns += 100 * US;
            }
            let (sample, length_ns) =
                meter.end_window(now_ns / 100 * cpu_us, ReadCounts::default(), &mut counters);
            assert_eq!((sample.busy, sample.service_ns), (0.4, Some(20_000.0)), "{case}");
            assert_eq!(counters[Counter::BusyNs], length_ns / 10 * 4, "{case}");
            let spin_ns = if stays_on_cpu { length_ns / 10 * 6 } else { 0 };
            assert_eq!(counters[Counter::SpinNs], spin_ns, "{case}");
        }
    }
}
