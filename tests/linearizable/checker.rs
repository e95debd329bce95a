//! Decides whether one key's history is linearizable, by Wing and Gong's search.
//!
//! It asks more than that, too: a connection's requests take effect in the order of sending.

use std::collections::HashSet;

/// A request with its reply. Values are numbers.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Read(Option<u64>),
    Set(u64),
    Add { value: u64, was_stored: bool },
    Increment(Option<u64>),
    Remove { was_found: bool },
    Flush,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub effect: Effect,
    /// On a clock that all connections share.
    pub sent: u64,
    pub answered: u64,
}

impl Effect {
    /// The value afterwards, if this can happen to `value`.
    fn apply(self, value: Option<u64>) -> Option<Option<u64>> {
        match self {
            Self::Read(seen) => (seen == value).then_some(value),
            Self::Set(new) => Some(Some(new)),
            Self::Add { value: new, was_stored } => {
                (was_stored == value.is_none()).then_some(value.or(Some(new)))
            }
            Self::Increment(seen) => (seen == value.map(|old| old + 1)).then_some(seen),
            Self::Remove { was_found } => (was_found == value.is_some()).then_some(None),
            Self::Flush => Some(None),
        }
    }
}

/// `histories` is by connection. If `may_vanish`, the item can be evicted or expire at any moment,
/// but never come back.
pub fn is_linearizable(histories: &[Vec<Event>], may_vanish: bool) -> bool {
    let mut open = vec![(vec![0; histories.len()], None)];
    let mut seen = HashSet::new();
    while let Some((done, value)) = open.pop() {
        let next =
            |connection: usize| Some((connection, histories[connection].get(done[connection])?));
        let candidates = || (0..histories.len()).filter_map(next);
        let Some(deadline) = candidates().map(|(_, event)| event.answered).min() else {
            return true;
        };
        let mut steps = Vec::new();
        for (connection, event) in candidates().filter(|(_, event)| event.sent < deadline) {
            let mut done = done.clone();
            done[connection] += 1;
            let kept = event.effect.apply(value);
            // Nothing is lost by taking a read that fits at once, and it keeps the search small.
            if kept.is_some() && matches!(event.effect, Effect::Read(_)) {
                steps = vec![(done, value)];
                break;
            }
            let after = kept.or(event.effect.apply(None).filter(|_| may_vanish));
            steps.extend(after.map(|value| (done, value)));
        }
        open.extend(steps.into_iter().filter(|step| seen.insert(step.clone())));
    }
    false
}

#[test]
fn it_tells_good_histories_from_bad() {
    use Effect::*;
    type History<'a> = &'a [(Effect, u64, u64)];
    let writer: History<'_> = &[(Set(1), 0, 1), (Set(2), 10, 20)];
    let cases: [(History<'_>, bool, bool); 8] = [
        (&[(Read(Some(1)), 11, 12), (Read(Some(2)), 13, 14)], false, true),
        (&[(Read(Some(1)), 21, 22)], true, false),
        (&[(Read(Some(2)), 2, 3)], false, false),
        (&[(Read(Some(2)), 11, 15), (Read(Some(1)), 12, 16)], false, false),
        (&[(Read(None), 2, 3)], false, false),
        (&[(Read(None), 2, 3)], true, true),
        (&[(Read(None), 2, 3), (Read(Some(1)), 4, 5)], true, false),
        (&[(Increment(Some(2)), 2, 3), (Increment(Some(2)), 4, 5)], false, false),
    ];
    for (other, may_vanish, expected) in cases {
        let event = |&(effect, sent, answered): &_| Event { effect, sent, answered };
        let histories = [writer, other].map(|history| history.iter().map(event).collect());
        assert_eq!(is_linearizable(&histories, may_vanish), expected, "{other:?}, {may_vanish}");
    }
}
