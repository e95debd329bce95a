//! How long keys and values are. The ETC figures are those of Atikoglu et al., "Workload Analysis
//! of a Large-Scale Key-Value Store" (SIGMETRICS 2012), as mutilate has them.

use std::ops::RangeInclusive;

use super::items::MAX_KEY_BYTES;
use super::{pareto, parse_range_of};
use crate::parse_count;

/// The shares of values of 0 to 14 bytes.
const ETC_TINY_VALUES: [f64; 15] = [
    0.00536, 0.00047, 0.17820, 0.09239, 0.00018, 0.02740, 0.00065, 0.00606, 0.00023, 0.00837,
    0.00837, 0.08989, 0.00092, 0.00326, 0.01980,
];
/// The model has no end, and a server with default settings refuses more.
const ETC_MAX_VALUE_BYTES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sizes {
    Between(RangeInclusive<u32>),
    EtcKeys,
    EtcValues,
    /// By item number.
    Listed(Vec<u32>),
}

impl Sizes {
    /// memcached's largest `-I`.
    pub const MAX_VALUE_BYTES: u32 = 1 << 30;

    pub fn fixed(bytes: u32) -> Self {
        Self::Between(bytes..=bytes)
    }

    pub fn parse_for_keys(text: &str) -> Result<Self, String> {
        Self::parse(text, Self::EtcKeys, 1..=MAX_KEY_BYTES as u32)
    }

    pub fn parse_for_values(text: &str) -> Result<Self, String> {
        Self::parse(text, Self::EtcValues, 0..=Self::MAX_VALUE_BYTES)
    }

    fn parse(text: &str, etc: Self, allowed: RangeInclusive<u32>) -> Result<Self, String> {
        let (least, most) = (*allowed.start(), *allowed.end());
        match parse_range_of(text, |end| parse_count(end)?.try_into().ok()) {
            Some(range) if *range.start() >= least && *range.end() <= most => {
                Ok(Self::Between(range))
            }
            _ if text == "etc" => Ok(etc),
            _ => Err(format!("give {least} to {most} bytes, a range such as 20-200, or `etc`")),
        }
    }

    /// The high half of `noise` is uniform, and the same for an item each time.
    #[inline]
    pub(super) fn bytes(&self, id: u64, noise: u64) -> usize {
        let quantile = || ((noise >> 32) as f64 + 0.5) / (1u64 << 32) as f64;
        match self {
            Self::Between(range) => {
                let choices = u64::from(range.end() - range.start()) + 1;
                *range.start() as usize + (((noise >> 32) * choices) >> 32) as usize
            }
            Self::EtcKeys => etc_key_bytes(quantile()),
            Self::EtcValues => etc_value_bytes(quantile()),
            Self::Listed(sizes) => sizes[id as usize] as usize,
        }
    }

    pub(super) fn max_bytes(&self) -> usize {
        match self {
            Self::Between(range) => *range.end() as usize,
            Self::EtcKeys => MAX_KEY_BYTES,
            Self::EtcValues => ETC_MAX_VALUE_BYTES,
            Self::Listed(sizes) => sizes.iter().max().map_or(0, |&bytes| bytes as usize),
        }
    }
}

/// A generalised extreme value distribution.
fn etc_key_bytes(quantile: f64) -> usize {
    let (location, scale, shape) = (30.7984, 8.20449, 0.078688);
    (location + scale * ((-quantile.ln()).powf(-shape) - 1.0) / shape) as usize
}

fn etc_value_bytes(quantile: f64) -> usize {
    let mut below = 0.0;
    for (bytes, share) in ETC_TINY_VALUES.into_iter().enumerate() {
        below += share;
        if quantile < below {
            return bytes;
        }
    }
    let beyond = pareto((quantile - below) / (1.0 - below), 214.476, 0.348238);
    (ETC_TINY_VALUES.len() + beyond as usize).min(ETC_MAX_VALUE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_units_of_counts() {
        for (text, bytes) in [("0", 0..=0), ("2M", 2_000_000..=2_000_000), ("200-1.5k", 200..=1500)]
        {
            assert_eq!(Sizes::parse_for_values(text), Ok(Sizes::Between(bytes)), "{text}");
        }
        for text in ["", "k", "1.5", "2m", "2G", "5G", "2k-1k", "-1", "nan"] {
            assert!(Sizes::parse_for_values(text).is_err(), "{text}");
        }
        assert!(Sizes::parse_for_keys("1k").is_err());
    }
}
