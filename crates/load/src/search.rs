//! The highest rate at which a server keeps a latency objective.

use std::fmt;
use std::time::Duration;

use crate::{Outcome, Series};

/// The search ends when the rate is known this closely.
const PRECISION: f64 = 1.03;
/// It gives up this far above or below the first guess.
const REACH: f64 = 256.0;

#[derive(Clone, Copy, Debug)]
pub struct Objective {
    pub percentile: f64,
    pub bound: Duration,
}

impl Objective {
    /// In most rounds, by gets and by sets, with all of the load served.
    pub fn is_met(self, series: &Series) -> bool {
        let is_met = |round: &Outcome| {
            let tails = [&round.gets, &round.sets].map(|one| one.percentile_us(self.percentile));
            let is_quick = tails.iter().flatten().all(|&us| us <= self.bound.as_secs_f64() * 1e6);
            is_quick && round.answered > 0 && round.errors == 0 && !round.fell_behind()
        };
        2 * series.count(is_met) > series.rounds.len()
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{} within {:?}", self.percentile, self.bound)
    }
}

/// Doubles or halves `guess` until the answer is enclosed, then bisects. `None` if no rate passes.
pub fn highest_rate<E>(
    guess: f64,
    mut passes: impl FnMut(f64) -> Result<bool, E>,
) -> Result<Option<f64>, E> {
    let (mut passed, mut failed, mut rate) = (None, None, guess);
    while (guess / REACH..=guess * REACH).contains(&rate) {
        *if passes(rate)? { &mut passed } else { &mut failed } = Some(rate);
        rate = match (passed, failed) {
            (Some(low), Some(high)) if high / low <= PRECISION => break,
            (Some(low), Some(high)) => (low * high).sqrt(),
            (Some(_), None) => rate * 2.0,
            (None, _) => rate / 2.0,
        };
    }
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_limit_from_either_side_or_gives_up() {
        let search = |limit| highest_rate(1000.0, |rate| Ok::<_, ()>(rate <= limit)).unwrap();
        for limit in [7.0, 999.0, 1000.0, 54_321.0] {
            let found = search(limit).unwrap();
            assert!(found <= limit && found * PRECISION >= limit, "{found} for {limit}");
        }
        assert_eq!(search(0.0), None);
    }
}
