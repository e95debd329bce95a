//! Which item a request is for.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::Zipf;

#[derive(Clone, Debug)]
pub enum Keys {
    Uniform {
        count: u64,
    },
    Zipf {
        count: u64,
        ranks: Zipf<f64>,
    },
    /// The first `hot` keys get `share` of the requests.
    Hot {
        count: u64,
        hot: u64,
        share: f64,
    },
    /// Any of these, at random.
    Among(Arc<Vec<u64>>),
    /// Each once, in order.
    Each {
        count: u64,
    },
    Trace(Arc<Vec<u64>>),
}

impl Keys {
    /// Reads `uniform`, `zipf:EXPONENT` or `hot:KEYS:SHARE`.
    pub fn parse(popularity: &str, count: u64) -> Result<Self, String> {
        match popularity.split(':').collect::<Vec<_>>()[..] {
            ["uniform"] => Ok(Self::Uniform { count }),
            ["zipf", exponent] => (exponent.parse().ok())
                .filter(|exponent| (0.0..=10.0).contains(exponent))
                .and_then(|exponent| Zipf::new(count as f64, exponent).ok())
                .map(|ranks| Self::Zipf { count, ranks })
                .ok_or("Zipf's exponent is a number from 0 to 10, as in zipf:0.99".into()),
            ["hot", hot, share] => match (hot.parse(), share.parse()) {
                (Ok(hot @ 1..), Ok(share @ 0.0..=1.0)) if hot < count => {
                    Ok(Self::Hot { count, hot, share })
                }
                _ => Err(format!("give fewer hot keys than {count}, and a share from 0 to 1")),
            },
            _ => Err("give uniform, zipf:EXPONENT or hot:KEYS:SHARE".into()),
        }
    }

    /// No item's number is as high as this.
    pub fn count(&self) -> u64 {
        match *self {
            Self::Uniform { count }
            | Self::Zipf { count, .. }
            | Self::Hot { count, .. }
            | Self::Each { count } => count,
            Self::Among(ref ids) | Self::Trace(ref ids) => {
                ids.iter().max().map_or(0, |last| last.saturating_add(1))
            }
        }
    }

    /// How many keys can be drawn, if there is an end to them.
    pub(crate) fn length(&self) -> Option<u64> {
        match self {
            Self::Each { count } => Some(*count),
            Self::Trace(ids) => Some(ids.len() as u64),
            _ => None,
        }
    }

    /// All threads share the `cursor`, so that they go through an ordered list together.
    #[inline]
    pub fn draw(&self, rng: &mut SmallRng, cursor: &AtomicU64) -> Option<u64> {
        match *self {
            Self::Uniform { count } => Some(rng.random_range(0..count)),
            Self::Zipf { count, ranks } => Some((rng.sample(ranks) as u64).clamp(1, count) - 1),
            Self::Hot { count, hot, share } => {
                let among = if rng.random_bool(share) { 0..hot } else { hot..count };
                Some(rng.random_range(among))
            }
            Self::Among(ref ids) => Some(ids[rng.random_range(0..ids.len())]),
            Self::Each { count } => Some(cursor.fetch_add(1, Relaxed)).filter(|&id| id < count),
            Self::Trace(ref ids) => ids.get(cursor.fetch_add(1, Relaxed) as usize).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_first_ten_of_a_thousand_keys_get_their_share() {
        // For Zipf, the ratio of the 10th harmonic number to the 1000th.
        for (popularity, expected) in [("uniform", 0.01), ("zipf:1", 0.391), ("hot:10:0.9", 0.9)] {
            let (keys, mut rng) =
                (Keys::parse(popularity, 1000).unwrap(), SmallRng::seed_from_u64(1));
            let ids = Vec::from_iter((0..100_000).flat_map(|_| keys.draw(&mut rng, &0.into())));
            let share = ids.iter().filter(|&&id| id < 10).count() as f64 / 100_000.0;
            assert!((share - expected).abs() < 0.005, "{popularity}: {share}");
            assert_eq!(ids.into_iter().max(), Some(999), "{popularity}");
        }
    }
}
