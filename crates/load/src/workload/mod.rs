//! What is asked, and when.

mod items;
mod keys;
mod pace;
mod sizes;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use self::items::{Items, KeyBuffer};
pub use self::keys::Keys;
pub use self::pace::{Gaps, Pace};
pub use self::sizes::Sizes;

#[derive(Clone)]
pub struct Workload {
    pub items: Arc<Items>,
    pub keys: Keys,
    pub keys_per_get: usize,
    pub set_share: f64,
    pub ttl_seconds: RangeInclusive<u32>,
    /// As an application does with a cache in front of its database.
    pub sets_after_miss: bool,
    /// How many requests a connection sends at once.
    pub depth: usize,
    pub pace: Pace,
}

impl Workload {
    /// Single gets, in a closed loop.
    pub fn gets(items: Items, keys: Keys) -> Self {
        Self {
            items: Arc::new(items),
            keys,
            keys_per_get: 1,
            set_share: 0.0,
            ttl_seconds: 0..=0,
            sets_after_miss: false,
            depth: 1,
            pace: Pace::Closed,
        }
    }

    /// One set of each key that this workload asks for.
    pub fn fill(&self) -> Self {
        let keys = Keys::Each { count: self.keys.count() };
        Self { keys, set_share: 1.0, pace: Pace::Closed, ..self.clone() }
    }
}

/// Reads `N` or `LOW-HIGH`.
pub fn parse_range(text: &str) -> Option<RangeInclusive<u32>> {
    parse_range_of(text, |end| end.parse().ok())
}

fn parse_range_of(text: &str, parse_end: fn(&str) -> Option<u32>) -> Option<RangeInclusive<u32>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(parse_end(low)?..=parse_end(high)?).filter(|range| !range.is_empty())
}

/// The generalised Pareto distribution's value at `quantile`, for a location of zero.
fn pareto(quantile: f64, scale: f64, shape: f64) -> f64 {
    scale * ((1.0 - quantile).powf(-shape) - 1.0) / shape
}
