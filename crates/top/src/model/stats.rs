//! The reply to one `stats` command, and rates from two of them.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::escape;

#[derive(Clone, Debug, Default)]
pub struct Stats(BTreeMap<Vec<u8>, Vec<u8>>);

impl Stats {
    pub fn insert(&mut self, name: &[u8], value: &[u8]) {
        self.0.insert(name.into(), value.into());
    }

    fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name.as_bytes()).map(Vec::as_slice)
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    /// Never negative, infinite or NaN.
    pub fn number(&self, name: &str) -> Option<f64> {
        let number: f64 = str::from_utf8(self.get(name)?).ok()?.parse().ok()?;
        (0.0..=u64::MAX as f64).contains(&number).then_some(number.abs())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(escape::message)
    }

    pub fn key(&self, name: &str) -> Option<String> {
        self.get(name).map(escape::key)
    }
}

#[derive(Clone, Debug)]
pub struct TimedStats {
    pub stats: Stats,
    pub at: Instant,
}

/// The time between two replies to the same command.
#[derive(Clone, Copy)]
pub struct Interval<'a> {
    pub before: &'a TimedStats,
    pub after: &'a TimedStats,
}

impl Interval<'_> {
    /// Unknown if the counter has gone backwards, as after `stats reset`.
    pub fn rate(self, name: &str) -> Option<f64> {
        let growth = self.after.stats.count(name)?.checked_sub(self.before.stats.count(name)?)?;
        let seconds = self.after.at.saturating_duration_since(self.before.at).as_secs_f64();
        (seconds > 0.0).then(|| growth as f64 / seconds)
    }
}
