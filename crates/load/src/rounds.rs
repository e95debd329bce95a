//! Servers take turns in short rounds, so that whatever drifts on the machine meets all alike.

use crate::Outcome;

#[derive(Clone, Copy)]
pub struct Rounds {
    pub count: usize,
    /// How often a round that the host disturbed is run again.
    pub retries: usize,
}

/// One server's rounds.
#[derive(Clone)]
pub struct Series {
    pub name: String,
    pub rounds: Vec<Outcome>,
    /// Rounds that gave way to a calmer try. Their results had no say in that.
    pub dropped: usize,
}

/// A median, and the quartiles around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Rounds {
    /// `measure` is given a server's number.
    pub fn interleave<E>(
        self,
        names: impl IntoIterator<Item = String>,
        mut measure: impl FnMut(usize) -> Result<Outcome, E>,
    ) -> Result<Vec<Series>, E> {
        let empty = |name| Series { name, rounds: Vec::new(), dropped: 0 };
        let mut all: Vec<_> = names.into_iter().map(empty).collect();
        for round in 0..self.count {
            for turn in 0..all.len() {
                // Back and forth, so that nobody is always first or always follows the same server.
                let number = if round % 2 == 0 { turn } else { all.len() - 1 - turn };
                let mut calmest = measure(number)?;
                for _ in 0..self.retries {
                    // Dropping a round must not drop the errors in it.
                    if !calmest.is_disturbed() || calmest.errors > 0 {
                        break;
                    }
                    all[number].dropped += 1;
                    let next = measure(number)?;
                    if next.lost_share() < calmest.lost_share() || next.errors > 0 {
                        calmest = next;
                    }
                }
                all[number].rounds.push(calmest);
            }
        }
        Ok(all)
    }
}

impl Series {
    pub(crate) fn of_one_round(name: &str, outcome: &Outcome) -> Self {
        Self { name: name.into(), rounds: vec![outcome.clone()], dropped: 0 }
    }

    /// All rounds as one.
    pub fn total(&self) -> Outcome {
        let mut total = self.rounds[0].clone();
        self.rounds[1..].iter().for_each(|round| total.add_round(round));
        total
    }

    pub fn spread(&self, figure: impl Fn(&Outcome) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.rounds.iter().filter_map(figure))
    }

    /// Taken round by round.
    pub fn ratio_to(
        &self,
        base: &Self,
        figure: impl Fn(&Outcome) -> Option<f64>,
    ) -> Option<Spread> {
        let pairs = self.rounds.iter().zip(&base.rounds);
        Spread::of(pairs.filter_map(|(ours, theirs)| Some(figure(ours)? / figure(theirs)?)))
    }

    pub fn count(&self, holds: impl Fn(&Outcome) -> bool) -> usize {
        self.rounds.iter().filter(|round| holds(round)).count()
    }
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = figures.into_iter().filter(|one| one.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)? as f64;
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| {
            let place = share * last;
            let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        });
        Some(Self { low, median, high })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn round(answered: u64, stolen_ms: u64) -> Outcome {
        let (elapsed, stolen) = (Duration::from_secs(1), Duration::from_millis(stolen_ms));
        Outcome { answered, elapsed, stolen, ..Outcome::default() }
    }

    #[test]
    fn rounds_alternate_and_only_stolen_time_drops_one() {
        // Server, requests answered, milliseconds stolen.
        let mut script = [
            (0, 999, 500),
            (0, 10, 0),
            (1, 20, 0),
            (1, 40, 30),
            (1, 999, 90),
            (1, 999, 40),
            (0, 10, 5),
        ]
        .into_iter();
        let measure = |number| {
            let (expected, answered, stolen_ms) = script.next().ok_or("too many rounds")?;
            assert_eq!(number, expected);
            Ok::<_, &str>(round(answered, stolen_ms))
        };
        let all = Rounds { count: 2, retries: 2 }.interleave(["a".into(), "b".into()], measure);
        let [a, b] = &all.unwrap()[..] else { panic!("there are two servers") };
        assert_eq!((a.dropped, b.dropped, b.count(Outcome::is_disturbed)), (1, 2, 1));
        let ratio = b.ratio_to(a, |round| Some(round.per_second()));
        assert_eq!(ratio, Some(Spread { low: 2.5, median: 3.0, high: 3.5 }));
    }
}
