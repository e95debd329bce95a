//! The values of options.

use std::ops::RangeInclusive;
use std::time::Duration;

use tessera_load::{Objective, parse_count, parse_range, parse_scaled};

pub const MAX_CONNECTIONS: u64 = 1_000_000;
pub const MAX_THREADS: u64 = 1024;
pub const MAX_DEPTH: u64 = 100_000;
pub const MAX_MULTIGET: u64 = 100_000;
const MAX_POINTS: u64 = 1000;
const MAX_TIME: Duration = Duration::from_secs(30 * 86_400);
/// The protocol takes anything longer for a date.
const MAX_TTL_SECONDS: u32 = 30 * 86_400;

#[derive(Clone, Debug, PartialEq)]
pub struct List(pub Vec<u64>);

pub fn count(text: &str) -> Result<u64, String> {
    let count = parse_count(text).filter(|&count| count > 0);
    count.ok_or("give a whole number above 0, such as 500, 20k or 1.5M".into())
}

pub fn time_or_zero(text: &str) -> Result<Duration, String> {
    let units = [("", 1.0), ("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("m", 60.0)];
    let time =
        parse_scaled(text, &units).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(time.filter(|&time| time <= MAX_TIME).ok_or("give a time such as 500us, 20ms, 3s or 10m")?)
}

pub fn time(text: &str) -> Result<Duration, String> {
    Some(time_or_zero(text)?).filter(|time| !time.is_zero()).ok_or("give a time above 0".into())
}

pub fn share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("give a share from 0 to 1, such as 0.1".into())
}

pub fn percentile(text: &str) -> Result<f64, String> {
    let percentile = text.strip_prefix('p').unwrap_or(text).parse().ok();
    let percentile = percentile.filter(|&percentile| percentile > 0.0 && percentile <= 100.0);
    percentile.ok_or("give a percentile such as 99 or 99.9".into())
}

pub fn objective(text: &str) -> Result<Objective, String> {
    match text.split_once('=') {
        // Without a unit it would be seconds, which nobody means here.
        Some((share, bound)) if bound.ends_with('s') => {
            Ok(Objective { percentile: percentile(share)?, bound: time(bound)? })
        }
        _ => Err("give a percentile and a time with its unit, such as p99=1ms".into()),
    }
}

pub fn ttl(text: &str) -> Result<RangeInclusive<u32>, String> {
    let range = parse_range(text).filter(|range| *range.end() <= MAX_TTL_SECONDS);
    range.ok_or(format!("give at most {MAX_TTL_SECONDS} seconds, or a range such as 60-600"))
}

pub fn list(text: &str) -> Result<List, String> {
    let numbers = |separator| text.split(separator).map(count).collect::<Result<Vec<_>, _>>();
    if !text.contains(':') {
        return numbers(',').map(List);
    }
    match numbers(':')?[..] {
        [first, last, step] if first <= last && (last - first) / step < MAX_POINTS => {
            Ok(List((first..=last).step_by(step as usize).collect()))
        }
        _ => Err(format!("give FIRST:LAST:STEP, rising, with at most {MAX_POINTS} points")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_lists() {
        assert_eq!(["7", "20k", "1.1M"].map(count), [Ok(7), Ok(20_000), Ok(1_100_000)]);
        let [us, ms, s] = [500, 20_000, 3_000_000].map(|us| Ok(Duration::from_micros(us)));
        assert_eq!(["500us", "20ms", "3"].map(time), [us, ms, s]);
        assert_eq!(list("1k,2"), Ok(List(vec![1000, 2])));
        assert_eq!(list("24:80:24"), Ok(List(vec![24, 48, 72])));
        for bad in ["", "0", "-1", "1.5", "nan", "inf", "1x", "9:1:1", "1:9", "1:9M:1", "1,,2"] {
            assert!(list(bad).is_err(), "{bad}");
        }
    }
}
