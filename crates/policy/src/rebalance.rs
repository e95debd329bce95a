//! Which partitions change owner.
//!
//! Three things keep it from flapping: the load has to be uneven twice in a row, a move has to
//! gain more than chance explains, and a partition that has moved stays for a while.

/// Times the mean. Moves start above the first, and aim at the second.
const UNEVEN: f64 = 1.12;
const EVEN: f64 = 1.04;
/// Of the mean.
const MIN_GAIN: f64 = 0.02;
const UNEVEN_REVIEWS: u8 = 2;
const COOLDOWN_REVIEWS: u8 = 20;
/// Requests for all of them wait during the move.
const MAX_MOVES: usize = 16;

/// Operations since the last review.
#[derive(Clone, Debug, Default)]
pub struct Loads {
    /// By partition: those that would go with it.
    pub movable: Vec<u64>,
    /// By reactor: those that would stay.
    pub fixed: Vec<u64>,
}

/// What one review leaves for the next.
#[derive(Clone, Debug, Default)]
pub struct RebalanceHistory {
    /// Each earlier review counts half as much as the one after it.
    smoothed: Loads,
    uneven_reviews: u8,
    /// By partition: the reviews for which it still stays.
    cooldowns: Vec<u8>,
}

impl RebalanceHistory {
    /// The load has stayed uneven although partitions were free to move.
    pub fn is_stuck(&self) -> bool {
        self.uneven_reviews > UNEVEN_REVIEWS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub partition: u16,
    pub from: u16,
    pub to: u16,
}

/// `owners` is by partition. No partition moves twice, and each reactor keeps one at least.
pub fn rebalance(
    owners: &[u16],
    loads: &Loads,
    history: &RebalanceHistory,
) -> (Vec<Move>, RebalanceHistory) {
    let smooth = |new: &[u64], old: &[u64]| {
        new.iter().zip(old.iter().chain([0].iter().cycle())).map(|(a, b)| a + b / 2).collect()
    };
    let smoothed = Loads {
        movable: smooth(&loads.movable, &history.smoothed.movable),
        fixed: smooth(&loads.fixed, &history.smoothed.fixed),
    };
    let mut cooldowns =
        Vec::from_iter(history.cooldowns.iter().map(|cooldown| cooldown.saturating_sub(1)));
    cooldowns.resize(owners.len(), 0);

    let is_uneven = Distribution::of(owners, loads).is_uneven();
    let mut uneven_reviews = if is_uneven { history.uneven_reviews.saturating_add(1) } else { 0 };
    let (mut moves, mut distribution) = (Vec::new(), Distribution::of(owners, &smoothed));
    if uneven_reviews >= UNEVEN_REVIEWS && distribution.is_uneven() {
        while let Some(next) =
            distribution.relieve_busiest(&smoothed.movable, &cooldowns, MAX_MOVES - moves.len())
        {
            next.iter().for_each(|one| cooldowns[usize::from(one.partition)] = COOLDOWN_REVIEWS);
            moves.extend(next);
            uneven_reviews = 0;
        }
    }
    (moves, RebalanceHistory { smoothed, uneven_reviews, cooldowns })
}

struct Distribution {
    owners: Vec<u16>,
    /// By reactor.
    totals: Vec<u64>,
    mean: f64,
}

impl Distribution {
    fn of(owners: &[u16], loads: &Loads) -> Self {
        let mut totals = loads.fixed.clone();
        owners.iter().zip(&loads.movable).for_each(|(&at, load)| totals[usize::from(at)] += load);
        let mean = totals.iter().sum::<u64>() as f64 / totals.len() as f64;
        Self { owners: owners.into(), totals, mean }
    }

    /// The standard deviation of a reactor's count under even load.
    fn noise(&self) -> f64 {
        self.mean.sqrt()
    }

    fn is_uneven(&self) -> bool {
        self.totals.iter().any(|&total| total as f64 > self.mean * UNEVEN + 2.0 * self.noise())
    }

    /// The fewest moves to the idlest reactor, and at most `most`, that are together worth it.
    fn relieve_busiest(
        &mut self,
        movable: &[u64],
        cooldowns: &[u8],
        most: usize,
    ) -> Option<Vec<Move>> {
        let reactors = || self.totals.iter().copied().zip(0..);
        let ((high, from), (low, to)) = (reactors().max()?, reactors().min()?);
        if high as f64 <= self.mean * EVEN {
            return None;
        }
        let mut owned = Vec::from_iter((0..movable.len()).filter(|&one| self.owners[one] == from));
        let gain = |load: u64| load.min((high - low).saturating_sub(load));
        let (mut moves, mut load) = (Vec::new(), 0);
        while (gain(load) as f64) < (self.mean * MIN_GAIN).max(5.0 * self.noise()) {
            let free = owned.iter().copied().filter(|&one| cooldowns[one] == 0);
            let best = free.max_by_key(|&one| gain(load + movable[one]))?;
            if moves.len() == most || owned.len() == 1 || gain(load + movable[best]) <= gain(load) {
                return None;
            }
            owned.retain(|&one| one != best);
            load += movable[best];
            moves.push(Move { partition: best as u16, from, to });
        }
        moves.iter().for_each(|one| self.owners[usize::from(one.partition)] = to);
        self.totals[usize::from(from)] -= load;
        self.totals[usize::from(to)] += load;
        Some(moves)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Draws requests by `weights` for 100 reviews. Returns the reviews at which something moved,
    /// and the busiest reactor's share in the end, as times the mean.
    fn simulate(reactors: u16, weights: &[usize], requests: usize) -> (Vec<usize>, f64) {
        let weighted =
            Vec::from_iter((0..weights.len()).flat_map(|one| [one].repeat(weights[one])));
        let mut owners = Vec::from_iter((0..weights.len() as u16).map(|one| one % reactors));
        let (mut rng, mut history) = (fastrand::Rng::with_seed(1), RebalanceHistory::default());
        let (mut moved_at, fixed) = (Vec::new(), vec![0; reactors.into()]);
        for review in 0..100 {
            let mut loads = Loads { movable: vec![0; weights.len()], fixed: fixed.clone() };
            (0..requests).for_each(|_| loads.movable[weighted[rng.usize(..weighted.len())]] += 1);
            let moves;
            (moves, history) = rebalance(&owners, &loads, &history);
            moves.iter().for_each(|one| owners[usize::from(one.partition)] = one.to);
            moved_at.extend((!moves.is_empty()).then_some(review));
        }
        assert!((0..reactors).all(|reactor| owners.contains(&reactor)));
        let movable = weights.iter().map(|&weight| weight as u64).collect();
        let Distribution { totals, mean, .. } =
            Distribution::of(&owners, &Loads { movable, fixed });
        (moved_at, totals.into_iter().max().unwrap() as f64 / mean)
    }

    #[test]
    fn even_load_moves_nothing_even_if_it_cannot_be_split_evenly() {
        for (reactors, partitions) in [(2, 16), (8, 64), (64, 512), (4, 5), (3, 3)] {
            let (moved_at, _) =
                simulate(reactors, &vec![1; partitions], 1000 * usize::from(reactors));
            assert_eq!(moved_at, [], "{partitions} partitions on {reactors} reactors");
        }
    }

    #[test]
    fn uneven_load_is_evened_out_once() {
        let one_busy = Vec::from_iter((0..64).map(|one| if one % 8 == 3 { 4 } else { 1 }));
        let (moved_at, busiest) = simulate(8, &one_busy, 100_000);
        assert_eq!(moved_at, [1]);
        assert!(busiest < UNEVEN, "{busiest}");
    }

    #[test]
    fn small_partitions_move_several_at_a_time() {
        let one_busy = Vec::from_iter((0..512).map(|one| if one == 0 { 128 } else { 1 }));
        let (moved_at, busiest) = simulate(4, &one_busy, 100_000);
        assert!(busiest < 1.15 && moved_at.last() < Some(&20), "{busiest} after {moved_at:?}");
    }

    #[test]
    fn a_partition_that_is_too_hot_for_anybody_stays_and_its_neighbours_leave() {
        let (moved_at, busiest) = simulate(2, &[90, 2, 2, 2, 2, 2], 100_000);
        assert_eq!((moved_at, busiest), (vec![1], 1.8));
    }

    #[test]
    fn one_burst_moves_nothing() {
        let loads = |movable: [u64; 4]| Loads { movable: movable.into(), fixed: vec![0; 2] };
        let mut history = RebalanceHistory::default();
        for movable in [[9000, 0, 9000, 0], [1000; 4]].repeat(3) {
            let moves;
            (moves, history) = rebalance(&[0, 1, 0, 1], &loads(movable), &history);
            assert_eq!(moves, []);
        }
    }
}
