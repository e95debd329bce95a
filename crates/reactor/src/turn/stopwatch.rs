//! Times requests by the turns' own clock readings, so that a request costs nothing of its own.

use std::collections::VecDeque;
use std::ops::Range;

use super::Histogram;
use crate::batch::ConnectionId;

#[derive(Clone, Copy, Default)]
pub struct Durations {
    /// From the start of the turn that parsed it to the end of the one that had its reply ready.
    pub requests: Histogram,
    /// Those that did work.
    pub turns: Histogram,
}

#[derive(Default)]
pub(crate) struct Stopwatch {
    pub durations: Durations,
    /// By connection.
    connections: Vec<InFlight>,
    /// The requests that this turn has answered.
    finished: Vec<Cohort>,
}

#[derive(Default)]
struct InFlight {
    /// The numbers of the requests in flight at the last update.
    numbers: Range<u32>,
    /// Those same requests, oldest first. So a connection's credit bounds them.
    cohorts: VecDeque<Cohort>,
}

/// Requests that one turn has parsed.
#[derive(Clone, Copy)]
struct Cohort {
    started_ns: u64,
    requests: u32,
}

impl Stopwatch {
    /// For a connection that comes with nothing in flight, after so many requests.
    pub fn start(&mut self, id: ConnectionId, requests: u32) {
        if id.index() >= self.connections.len() {
            self.connections.resize_with(id.index() + 1, InFlight::default);
        }
        self.connections[id.index()] =
            InFlight { numbers: requests..requests, ..InFlight::default() };
    }

    /// Call for each connection that the turn has touched. The numbers wrap around.
    pub fn update(&mut self, id: ConnectionId, in_flight: Range<u32>, turn_ns: u64) {
        let connection = &mut self.connections[id.index()];
        let mut answered = in_flight.start.wrapping_sub(connection.numbers.start);
        let parsed = in_flight.end.wrapping_sub(connection.numbers.end);
        connection.numbers = in_flight;
        if parsed > 0 {
            connection.cohorts.push_back(Cohort { started_ns: turn_ns, requests: parsed });
        }
        while let Some(oldest) = connection.cohorts.front_mut().filter(|_| answered > 0) {
            let requests = oldest.requests.min(answered);
            match self.finished.last_mut() {
                Some(last) if last.started_ns == oldest.started_ns => last.requests += requests,
                _ => self.finished.push(Cohort { requests, ..*oldest }),
            }
            (oldest.requests, answered) = (oldest.requests - requests, answered - requests);
            if oldest.requests == 0 {
                connection.cohorts.pop_front();
            }
        }
    }

    #[inline(never)]
    pub fn end_turn(&mut self, turn_ns: Range<u64>, did_work: bool) {
        for Cohort { started_ns, requests } in self.finished.drain(..) {
            self.durations.requests.add(turn_ns.end - started_ns, requests.into());
        }
        if did_work {
            self.durations.turns.add(turn_ns.end - turn_ns.start, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_is_timed_from_its_own_turn() {
        let (mut stopwatch, id) = (Stopwatch::default(), ConnectionId(2));
        stopwatch.start(id, 0);
        // Turns of 1 µs: when each starts, and what is then in flight.
        for (start_us, in_flight) in [(0, 1..3), (20, 2..5), (200, 5..5)] {
            stopwatch.update(id, in_flight, start_us * 1000);
            stopwatch.end_turn(start_us * 1000..(start_us + 1) * 1000, true);
        }
        stopwatch.start(id, 70);
        stopwatch.update(id, 71..71, 300_000);
        stopwatch.end_turn(300_000..302_000, false);
        let Durations { requests, turns } = stopwatch.durations;
        assert_eq!(requests.sum_ns / 1000, 1 + 21 + 201 + 2 * 181 + 2);
        assert_eq!(requests.counts[..7], [2, 0, 0, 1, 0, 0, 3]);
        assert_eq!((turns.counts[0], turns.sum_ns), (3, 3000));
    }
}
