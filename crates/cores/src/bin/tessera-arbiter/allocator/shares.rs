//! How many cores each client is due.

use std::collections::BTreeMap;

use tessera_cores::protocol::LEVELS;

/// For all of a user's clients together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cap {
    pub cores: usize,
    /// Requests above this count as made at it.
    pub priority: u8,
}

impl Cap {
    pub const NONE: Self = Self { cores: usize::MAX, priority: LEVELS as u8 - 1 };
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub user: u32,
    pub cap: Cap,
    pub wanted: [u8; LEVELS],
    /// It can use no more cores than this.
    pub threads: usize,
    pub held: usize,
}

impl Claim {
    fn wanted_at(&self, level: usize) -> usize {
        let highest = usize::from(self.cap.priority);
        let counts = |asked: &usize| (*asked).min(highest) == level;
        (0..LEVELS).filter(counts).map(|asked| usize::from(self.wanted[asked])).sum()
    }
}

/// Serves the levels from the highest down, each in rounds of one core per claim. A last,
/// incomplete round favours those who hold the core already, and then the earlier claims.
pub fn divide(mut cores: usize, claims: &[Claim]) -> Vec<usize> {
    let mut shares = vec![0; claims.len()];
    let mut by_user = BTreeMap::<u32, usize>::new();
    for level in (0..LEVELS).rev() {
        let mut waiting = Vec::from_iter(0..claims.len());
        let mut round = 0;
        while cores > 0 && !waiting.is_empty() {
            waiting.retain(|&one| claims[one].wanted_at(level) > round);
            waiting.sort_by_key(|&one| (shares[one] >= claims[one].held, one));
            waiting.retain(|&one| {
                let claim = &claims[one];
                let of_user = by_user.entry(claim.user).or_default();
                let is_served =
                    cores > 0 && shares[one] < claim.threads && *of_user < claim.cap.cores;
                if is_served {
                    (cores, shares[one], *of_user) = (cores - 1, shares[one] + 1, *of_user + 1);
                }
                is_served
            });
            round += 1;
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pairs of cores and priority.
    fn claim_of(levels: &[(u8, usize)]) -> Claim {
        let mut wanted = [0; LEVELS];
        levels.iter().for_each(|&(cores, level)| wanted[level] = cores);
        Claim { user: 1, cap: Cap::NONE, wanted, threads: 99, held: 0 }
    }

    #[test]
    fn higher_levels_come_first_and_equal_ones_share() {
        let capped = |cores, priority, levels| Claim {
            user: 2,
            cap: Cap { cores, priority },
            ..claim_of(levels)
        };
        let cases: [(usize, &[Claim], &[usize]); 10] = [
            (4, &[], &[]),
            (4, &[claim_of(&[(1, 0)]), claim_of(&[(2, 7)])], &[1, 2]),
            (4, &[claim_of(&[(4, 2)]), claim_of(&[(3, 3)])], &[1, 3]),
            (7, &[claim_of(&[(9, 2)]), claim_of(&[(1, 2)]), claim_of(&[(9, 2)])], &[3, 1, 3]),
            (3, &[claim_of(&[(3, 2)]), claim_of(&[(3, 2)])], &[2, 1]),
            (3, &[claim_of(&[(3, 2)]), Claim { held: 3, ..claim_of(&[(3, 2)]) }], &[1, 2]),
            (4, &[claim_of(&[(1, 7), (9, 0)]), claim_of(&[(2, 4)])], &[2, 2]),
            (4, &[Claim { threads: 1, ..claim_of(&[(4, 7)]) }, claim_of(&[(4, 0)])], &[1, 3]),
            (
                8,
                &[capped(3, 7, &[(9, 5)]), capped(3, 7, &[(9, 5)]), claim_of(&[(9, 0)])],
                &[2, 1, 5],
            ),
            (4, &[capped(9, 2, &[(1, 7), (3, 6)]), claim_of(&[(4, 2)])], &[2, 2]),
        ];
        for (cores, claims, expected) in cases {
            assert_eq!(divide(cores, claims), expected, "{cores} cores for {claims:?}");
        }
    }

    #[test]
    fn random_divisions_are_fair_complete_and_stable() {
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let cap = Cap { cores: random.usize(..8), priority: random.u8(..8) };
            let mut claims = Vec::from_iter((0..random.usize(..7)).map(|_| {
                let (user, cap) = random.choice([(1, Cap::NONE), (2, cap)]).unwrap();
                let (threads, held) = (random.usize(..10), random.usize(..4));
                Claim {
                    user,
                    cap,
                    threads,
                    held,
                    ..claim_of(&[(random.u8(..10), random.usize(..8))])
                }
            }));
            let cores = random.usize(..24);
            let shares = divide(cores, &claims);

            let all = || claims.iter().zip(shares.iter().copied());
            let level = |claim: &Claim| (0..LEVELS).find(|&level| claim.wanted_at(level) > 0);
            assert!(shares.iter().sum::<usize>() <= cores, "seed {seed}");
            for (claim, share) in all() {
                let usable = claim.threads.min(claim.wanted.iter().sum::<u8>().into());
                let of_user: usize = all().filter(|x| x.0.user == claim.user).map(|x| x.1).sum();
                assert!(share <= usable && of_user <= claim.cap.cores, "seed {seed}");
                if share < usable && of_user < claim.cap.cores {
                    assert_eq!(shares.iter().sum::<usize>(), cores, "seed {seed}");
                    for (other, theirs) in all().filter(|x| level(x.0) <= level(claim)) {
                        let most = if level(other) == level(claim) { share + 1 } else { 0 };
                        assert!(theirs <= most, "seed {seed}");
                    }
                }
            }
            claims.iter_mut().zip(&shares).for_each(|(claim, &share)| claim.held = share);
            assert_eq!(divide(cores, &claims), shares, "seed {seed}");
        }
    }
}
