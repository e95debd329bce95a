//! Results as tables, JSON and plots.

pub mod json;
mod plot;
mod table;
pub mod text;

pub use self::plot::{Axis, Curve, Plot};
pub use self::table::Table;
use crate::{Latencies, Outcome, Series};

/// What a sweep varies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Varied {
    Rate,
    Connections,
}

/// All servers at one value of it.
pub struct Point {
    pub value: f64,
    pub servers: Vec<Series>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    Set,
}

impl Verb {
    pub const BOTH: [Self; 2] = [Self::Get, Self::Set];

    pub fn name(self) -> &'static str {
        if self == Self::Get { "get" } else { "set" }
    }

    pub fn latencies(self, outcome: &Outcome) -> &Latencies {
        if self == Self::Get { &outcome.gets } else { &outcome.sets }
    }

    /// For [`Series::spread`] and [`Series::ratio_to`].
    pub fn percentile_us(self, percentile: f64) -> impl Fn(&Outcome) -> Option<f64> + Copy {
        move |outcome| self.latencies(outcome).percentile_us(percentile)
    }
}

/// Three digits or the whole part, with commas.
pub fn number(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => whole(value.round() as u64),
    }
}

pub fn whole(value: u64) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", whole(thousands), value % 1000),
    }
}
