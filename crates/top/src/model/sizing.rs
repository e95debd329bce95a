//! Whether more memory would help. The names of the fields are those of the JSON report.

use serde::Serialize;

use super::{Absent, Section, Stats};
use crate::units::{counted, rough_percent};

/// With fewer, the curve is mostly noise.
const MIN_SAMPLED_GETS: u64 = 1000;

#[derive(Clone, Debug, Serialize)]
pub struct Sizing {
    pub advice: String,
    pub is_too_early: bool,
    pub curve: [Point; 4],
    pub window_seconds: Option<u64>,
    pub sampled_gets: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    pub memory_factor: f64,
    pub miss_ratio: f64,
}

impl Sizing {
    pub fn new(stats: &Stats, has_evicted: bool) -> Section<Self> {
        match stats.text("status").as_deref() {
            Some("on") => {}
            Some("off") => return Err(Absent::because("The server's sizing estimate is off.")),
            Some("unsupported") => {
                return Err(Absent::because(
                    "The server makes no estimate with flash or under -M.",
                ));
            }
            _ => return Err(Absent::Unsupported),
        }
        let point = |memory_factor: f64| {
            let ratio = stats.number(&format!("miss_ratio_{memory_factor}x"));
            let miss_ratio = ratio.filter(|&ratio| ratio <= 1.0).ok_or(Absent::Unsupported)?;
            Ok(Point { memory_factor, miss_ratio })
        };
        let curve = [point(0.5)?, point(1.0)?, point(2.0)?, point(4.0)?];
        let sampled_gets = stats.count("sampled_gets").unwrap_or(0);
        let is_too_early = sampled_gets < MIN_SAMPLED_GETS;
        let advice = if is_too_early {
            format!(
                "It is too early to tell: the server has sampled {}.",
                counted(sampled_gets, "get")
            )
        } else {
            advice(curve.map(|point| point.miss_ratio), has_evicted)
        };
        let window_seconds = stats.count("window_seconds");
        Ok(Self { advice, is_too_early, curve, window_seconds, sampled_gets })
    }
}

/// By a tenth of the misses, and by enough of the gets to show in the sentence.
fn differs(more: f64, fewer: f64) -> bool {
    more - fewer >= (more / 10.0).max(0.002)
}

fn advice([half, now, twice, four_times]: [f64; 4], has_evicted: bool) -> String {
    let [at_half, from, at_twice, at_four_times] =
        [half, now, twice, four_times].map(rough_percent);
    let no_more = match has_evicted {
        true => "More memory would hardly help.",
        false => "Not so far, as nothing has been evicted.",
    };
    if differs(now, twice) {
        format!("Twice the memory would cut misses from {from} to {at_twice}.")
    } else if differs(now, four_times) {
        format!(
            "Twice the memory would hardly help, but four times would cut misses from {from} to \
             {at_four_times}."
        )
    } else if differs(half, now) {
        format!("{no_more} Half the memory would raise misses from {from} to {at_half}.")
    } else {
        format!("{no_more} Even with half the memory, misses would be about {at_half}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_names_the_first_step_that_matters() {
        for (curve, words) in [
            ([0.2, 0.12, 0.07, 0.05], "Twice the memory would cut misses from 12% to 7%."),
            ([0.5, 0.5, 0.49, 0.1], "four times would cut misses from 50% to 10%."),
            ([0.3, 0.02, 0.02, 0.02], "Half the memory would raise misses from 2% to 30%."),
            ([0.001, 0.001, 0.0, 0.0], "misses would be about 0.1%."),
            ([0.75, 0.72, 0.72, 0.72], "misses would be about 75%."),
            ([0.0; 4], "misses would be about 0%."),
        ] {
            assert!(advice(curve, true).ends_with(words), "{}", advice(curve, true));
        }
        assert!(advice([0.7; 4], false).starts_with("Not so far, as nothing has been evicted."));
    }
}
