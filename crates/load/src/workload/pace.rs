//! When requests are due.

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::Exp1;

use super::pareto;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// A connection asks again when it has all its answers.
    Closed,
    /// Requests fall due whatever the server does. With `max_in_flight` on its connection, one
    /// waits, and that counts as latency.
    Open { per_second: f64, gaps: Gaps, max_in_flight: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Gaps {
    Poisson,
    /// Burstier, as measured on Facebook's ETC pool
    Etc,
}

impl Gaps {
    /// The mean is 1.
    #[inline]
    pub(crate) fn draw(self, rng: &mut SmallRng) -> f64 {
        const ETC_SHAPE: f64 = 0.154971;
        match self {
            Self::Poisson => rng.sample(Exp1),
            Self::Etc => pareto(rng.random(), 1.0 - ETC_SHAPE, ETC_SHAPE),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn gaps_have_a_mean_of_one_and_their_own_variance() {
        for (gaps, expected_variance) in [(Gaps::Poisson, 1.0), (Gaps::Etc, 1.449)] {
            let mut rng = SmallRng::seed_from_u64(1);
            let drawn = Vec::from_iter((0..1_000_000).map(|_| gaps.draw(&mut rng)));
            let moment = |power| drawn.iter().map(|gap| gap.powi(power)).sum::<f64>() / 1e6;
            assert!((moment(1) - 1.0).abs() < 0.01, "{gaps:?}");
            assert!((moment(2) - 1.0 - expected_variance).abs() < 0.05, "{gaps:?}");
        }
    }
}
