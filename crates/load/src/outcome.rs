//! What one measurement found, and how far to trust it.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::Error;

pub const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

/// Losing this much of the time is enough to set the 99th percentile.
const DISTURBED_SHARE: f64 = 0.01;
const SATURATED_SHARE: f64 = 0.9;
/// So many requests may fall due in the last moment of any round.
const MIN_BACKLOG: u64 = 4;

/// In nanoseconds, to three digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        const HOUR_NS: u64 = 3_600_000_000_000;
        // Sized at once, since growing would stall a measurement.
        Self(Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, ns: u64, count: u64) {
        self.0.saturating_record_n(ns, count);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// `None` without a sample.
    pub fn percentile_us(&self, percentile: f64) -> Option<f64> {
        (self.count() > 0).then(|| self.0.value_at_percentile(percentile) as f64 / 1000.0)
    }

    pub fn mean_us(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.0.mean() / 1000.0)
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }
}

#[derive(Clone, Default)]
pub struct Outcome {
    /// From when a request was due until its reply was read. A multiget is one request.
    pub gets: Latencies,
    pub sets: Latencies,
    pub answered: u64,
    /// In keys.
    pub hits: u64,
    pub misses: u64,
    pub sets_stored: u64,
    /// Sets after a miss. They are no part of a rate.
    pub refills: u64,
    pub errors: u64,
    pub first_error: Option<String>,
    /// Requests that were due before the end, and still waiting then.
    pub unsent: u64,
    /// For an open loop that ran out of requests: how long after its time the last one was sent.
    pub final_lag: Duration,
    pub elapsed: Duration,
    /// `None` for a closed loop.
    pub offered_per_second: Option<f64>,
    pub server_cpu: Option<Duration>,
    /// How long after its time the generator turned to a burst.
    pub lateness: Latencies,
    /// The time in which the busiest thread had something to do.
    pub busy: Duration,
    /// The longest that a spinning thread was kept from its CPU in all.
    pub stalled: Duration,
    pub stolen: Duration,
}

impl Outcome {
    pub fn per_second(&self) -> f64 {
        (self.answered - self.refills) as f64 / self.elapsed.as_secs_f64()
    }

    pub fn miss_share(&self) -> Option<f64> {
        let keys = self.hits + self.misses;
        (keys > 0).then(|| self.misses as f64 / keys as f64)
    }

    /// Per key that was asked for or stored.
    pub fn server_cpu_us(&self) -> Option<f64> {
        let keys = self.hits + self.misses + self.sets_stored;
        self.server_cpu.filter(|_| keys > 0).map(|cpu| cpu.as_secs_f64() * 1e6 / keys as f64)
    }

    pub fn busy_share(&self) -> f64 {
        self.busy.div_duration_f64(self.elapsed)
    }

    /// The share of the time that went to other guests or processes.
    pub fn lost_share(&self) -> f64 {
        self.stolen.max(self.stalled).div_duration_f64(self.elapsed).min(1.0)
    }

    pub fn is_disturbed(&self) -> bool {
        self.lost_share() > DISTURBED_SHARE
    }

    pub fn is_generator_saturated(&self) -> bool {
        self.busy_share() > SATURATED_SHARE
    }

    /// Whether the generator's own delay makes up most of the tail.
    pub fn is_generator_late(&self) -> bool {
        let tails = [&self.gets, &self.sets].map(|one| one.percentile_us(99.0).unwrap_or(0.0));
        self.lateness.percentile_us(99.0).is_some_and(|late| 2.0 * late > tails[0].max(tails[1]))
    }

    pub fn fell_behind(&self) -> bool {
        let lagging = self.final_lag.as_secs_f64() * self.offered_per_second.unwrap_or(0.0);
        self.unsent.max(lagging as u64) > MIN_BACKLOG.max((self.answered - self.refills) / 100)
    }

    /// Fails if the server answered anything with an error.
    pub fn check(&self, server: &str) -> Result<(), Error> {
        let Some(first) = self.first_error.clone() else { return Ok(()) };
        Err(Error::Refused { server: server.into(), count: self.errors, first })
    }

    /// Adds a thread or a class that ran at the same time.
    pub(crate) fn add_concurrent(&mut self, other: &Self) {
        self.add_requests(other);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.busy = self.busy.max(other.busy);
        self.stalled = self.stalled.max(other.stalled);
        self.stolen = self.stolen.max(other.stolen);
    }

    pub(crate) fn add_round(&mut self, other: &Self) {
        self.add_requests(other);
        self.elapsed += other.elapsed;
        self.busy += other.busy;
        self.stalled += other.stalled;
        self.stolen += other.stolen;
        self.server_cpu = self.server_cpu.zip(other.server_cpu).map(|(sum, more)| sum + more);
    }

    fn add_requests(&mut self, other: &Self) {
        self.gets.add(&other.gets);
        self.sets.add(&other.sets);
        self.lateness.add(&other.lateness);
        self.answered += other.answered;
        self.hits += other.hits;
        self.misses += other.misses;
        self.sets_stored += other.sets_stored;
        self.refills += other.refills;
        self.errors += other.errors;
        self.final_lag = self.final_lag.max(other.final_lag);
        self.unsent += other.unsent;
        self.first_error = self.first_error.take().or_else(|| other.first_error.clone());
    }
}
