//! Where partitions go when the number of reactors changes.

use crate::Move;

/// The fewest moves that leave the first `reactors` with even shares. `owners` is by partition.
pub fn redistribute(owners: &[u16], reactors: u16) -> Vec<Move> {
    let reactors = usize::from(reactors);
    let mut owned = vec![0; reactors];
    owners.iter().for_each(|&owner| owned.get_mut(usize::from(owner)).map_or((), |n| *n += 1));
    // The remainder stays with those that have the most.
    let mut by_count = Vec::from_iter(0..reactors);
    by_count.sort_by_key(|&reactor| std::cmp::Reverse(owned[reactor]));
    let mut unfilled = vec![owners.len() / reactors; reactors];
    by_count[..owners.len() % reactors].iter().for_each(|&reactor| unfilled[reactor] += 1);

    let must_leave = |&(_, owner): &(u16, u16)| {
        let unfilled = unfilled.get_mut(usize::from(owner)).filter(|unfilled| **unfilled > 0);
        unfilled.map(|unfilled| *unfilled -= 1).is_none()
    };
    let leaving = Vec::from_iter((0..).zip(owners.iter().copied()).filter(must_leave));
    let vacancies =
        (0..).zip(unfilled).flat_map(|(to, unfilled)| std::iter::repeat_n(to, unfilled));
    let moves = leaving.into_iter().zip(vacancies);
    moves.map(|((partition, from), to)| Move { partition, from, to }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_end_even_and_only_added_or_removed_reactors_take_part_in_moves() {
        let mut rng = fastrand::Rng::with_seed(1);
        for partitions in [16, 17, 128] {
            let (mut owners, mut before) = (vec![0; partitions], 1);
            for reactors in (0..200).map(|_| rng.u16(1..=16)) {
                for Move { partition, from, to } in redistribute(&owners, reactors) {
                    assert!(from >= reactors || to >= before, "{before} to {reactors}");
                    assert_eq!(std::mem::replace(&mut owners[usize::from(partition)], to), from);
                }
                let share = |one| owners.iter().filter(|&&owner| owner == one).count();
                let (shares, least) =
                    ((0..reactors).map(share), partitions / usize::from(reactors));
                assert!(shares.clone().all(|share| share == least || share == least + 1));
                assert_eq!(shares.sum::<usize>(), partitions);
                before = reactors;
            }
        }
    }
}
