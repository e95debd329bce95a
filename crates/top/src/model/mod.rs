//! What is known of a server. Replies and their times come in as arguments.

mod lists;
mod patterns;
mod prefixes;
mod sizing;
mod stats;
mod summary;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

pub use lists::{BigKey, HotKey, Namespaces, Reactor, big_keys};
pub use prefixes::{Prefixes, Sample};
pub use sizing::Sizing;
use stats::Interval;
pub use stats::{Stats, TimedStats};
pub use summary::{Flash, Rates, Summary};

use crate::client::Target;

/// More readings than a chart has columns.
const HISTORY_POINTS: usize = 512;
/// A reading that is later than this makes the server count as stalled.
const GRACE: Duration = Duration::from_secs(2);

/// A part of the picture, which a server may not give.
pub type Section<T> = Result<T, Absent>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absent {
    Pending,
    Unsupported,
    Busy,
    /// A whole sentence.
    Because(String),
}

impl Absent {
    pub fn because(sentence: &str) -> Self {
        Self::Because(sentence.into())
    }
}

impl fmt::Display for Absent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Pending => "There is no reply yet.",
            Self::Unsupported => "This server does not report it.",
            Self::Busy => "The server's crawler is busy, so it cannot list keys just now.",
            Self::Because(sentence) => sentence,
        })
    }
}

/// The replies of one round of `stats` commands.
#[derive(Clone, Debug)]
pub struct Reading {
    pub general: TimedStats,
    /// By the words after `stats`.
    pub groups: BTreeMap<&'static str, Section<TimedStats>>,
}

impl Reading {
    fn group(&self, name: &str) -> Section<&TimedStats> {
        self.groups.get(name).ok_or(Absent::Unsupported)?.as_ref().map_err(Absent::clone)
    }

    /// After a restart or an upgrade the counters start from elsewhere, perhaps from higher up.
    fn continues(&self, earlier: &Self) -> bool {
        let (now, then) = (&self.general.stats, &earlier.general.stats);
        now.count("pid") == then.count("pid") && now.count("uptime") >= then.count("uptime")
    }
}

/// One column of the charts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub rates: Option<Rates>,
    pub eviction_age_seconds: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub address: String,
    pub interval: Duration,
    /// Why the last reading failed. The figures are then those of the last good one.
    pub error: Option<String>,
    pub summary: Option<Summary>,
    pub rates: Option<Rates>,
    pub flash: Option<Flash>,
    pub reactors: Section<Vec<Reactor>>,
    pub hot_keys: Section<Vec<HotKey>>,
    pub hot_keys_by_bytes: Section<Vec<HotKey>>,
    pub big_keys: Section<Vec<BigKey>>,
    pub prefixes: Section<Prefixes>,
    /// When those two were taken, if they are kept up to date.
    pub big_keys_at: Option<Instant>,
    pub prefixes_at: Option<Instant>,
    pub namespaces: Section<Namespaces>,
    pub sizing: Section<Sizing>,
    /// The oldest comes first.
    pub history: VecDeque<Moment>,
    /// Rises each time that another process may have begun to answer.
    pub generation: u64,
    previous: Option<Reading>,
    read_at: Option<Instant>,
}

impl Server {
    pub fn new(target: &Target, interval: Duration) -> Self {
        Self {
            name: target.name.clone(),
            address: target.address.clone(),
            interval,
            error: None,
            summary: None,
            rates: None,
            flash: None,
            reactors: Err(Absent::Pending),
            hot_keys: Err(Absent::Pending),
            hot_keys_by_bytes: Err(Absent::Pending),
            big_keys: Err(Absent::Pending),
            prefixes: Err(Absent::Pending),
            big_keys_at: None,
            prefixes_at: None,
            namespaces: Err(Absent::Pending),
            sizing: Err(Absent::Pending),
            history: VecDeque::new(),
            generation: 0,
            previous: None,
            read_at: None,
        }
    }

    pub fn record(&mut self, reading: Reading) {
        let previous = self.previous.take().filter(|previous| reading.continues(previous));
        let previous = previous.as_ref();
        self.generation += u64::from(previous.is_none());
        let stats = |name| reading.group(name).map(|timed| &timed.stats);
        let interval = |name| {
            Some(Interval { before: previous?.group(name).ok()?, after: reading.group(name).ok()? })
        };
        let general = previous
            .map(|previous| Interval { before: &previous.general, after: &reading.general });

        let summary = Summary::new(&reading.general.stats, stats("items").ok());
        self.rates = general.and_then(Rates::new);
        self.flash = Flash::new(&reading.general.stats, general);
        self.reactors = stats("reactors").map(|stats| lists::reactors(stats, interval("reactors")));
        self.namespaces =
            stats("namespaces").map(|stats| lists::namespaces(stats, interval("namespaces")));
        self.sizing =
            stats("sizing").and_then(|stats| Sizing::new(stats, summary.evictions != Some(0)));
        self.hot_keys = stats("hotkeys").map(lists::hot_keys);
        // An older Tessera ignores the word `bytes`, and ranks by requests.
        self.hot_keys_by_bytes = stats("hotkeys bytes").map(lists::hot_keys).and_then(|keys| {
            let has_bytes = keys.iter().all(|key| key.bytes_per_second.is_some());
            has_bytes.then_some(keys).ok_or(Absent::Unsupported)
        });

        self.remember(Moment {
            rates: self.rates,
            eviction_age_seconds: summary.eviction_age_seconds,
        });
        (self.summary, self.error) = (Some(summary), None);
        self.read_at = Some(reading.general.at);
        self.previous = Some(reading);
    }

    pub fn record_failure(&mut self, error: String) {
        (self.error, self.previous, self.rates) = (Some(error), None, None);
        self.remember(Moment::default());
    }

    /// How much older than the other figures a walk is, if by a second or more.
    pub fn seconds_since(&self, walked_at: Option<Instant>) -> Option<u64> {
        Some(self.read_at?.saturating_duration_since(walked_at?).as_secs()).filter(|&age| age > 0)
    }

    /// Why the figures are not those of the present, if they are not.
    pub fn trouble(&self, now: Instant) -> Option<String> {
        let age = self.read_at.map(|at| now.saturating_duration_since(at));
        let overdue = age.filter(|&age| age > self.interval + GRACE);
        let silence =
            overdue.map(|age| format!("no figures for {}", crate::units::duration(age.as_secs())));
        match (silence, &self.error) {
            (Some(silence), Some(error)) => Some(format!("{silence}: {error}")),
            (silence, error) => silence.or_else(|| error.clone()),
        }
    }

    fn remember(&mut self, moment: Moment) {
        if self.history.len() == HISTORY_POINTS {
            self.history.pop_front();
        }
        self.history.push_back(moment);
    }
}
