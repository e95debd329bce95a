//! A parser's state as it passes from one release to another. `docs/upgrade.md` has the numbers,
//! which may never change their meaning.

use crate::parser::{Boundary, State};
use crate::{Exptime, Parser};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedParser {
    /// What the next new request is read as.
    pub boundary: u8,
    /// What comes before that.
    pub activity: u8,
    pub number: i64,
}

const BOUNDARIES: [Boundary; 5] = [
    Boundary::FirstByte { needs_login: false },
    Boundary::Line,
    Boundary::LoginLine,
    Boundary::Packet { needs_login: false },
    Boundary::Packet { needs_login: true },
];

const NOTHING: u8 = 0;
const SKIP_BYTES: u8 = 1;
const SKIP_LINE: u8 = 2;
const SKIP_ALL: u8 = 3;
/// These four are the keys of `get`, `gets`, `gat` and `gats`.
const KEYS: std::ops::RangeInclusive<u8> = 4..=7;

impl Parser {
    /// For one that is within a value: the parser that met its command, and how many of the
    /// value's bytes it has shown without consuming them.
    pub fn before_value(self) -> (Self, usize) {
        let State::Value { remaining, then } = self.0 else { return (self, 0) };
        (Self(then.into()), usize::from(remaining == 0 && then != Boundary::Line))
    }

    /// The rest of a value is skipped. See [`Self::before_value`].
    pub fn save(self) -> SavedParser {
        let (boundary, activity, number) = match self.0 {
            State::Line => (Boundary::Line, NOTHING, 0),
            State::Between(boundary) => (boundary, NOTHING, 0),
            State::Value { remaining: count, then } | State::SkipBytes { count, then } => {
                (then, SKIP_BYTES, count.into())
            }
            State::SkipLine => (Boundary::Line, SKIP_LINE, 0),
            State::SkipAll => (Boundary::Line, SKIP_ALL, 0),
            State::Keys { touch, with_cas } => {
                let activity = KEYS.start() + u8::from(with_cas) + 2 * u8::from(touch.is_some());
                (Boundary::Line, activity, touch.map_or(0, |exptime| exptime.0.into()))
            }
        };
        let boundary = BOUNDARIES.iter().position(|&one| one == boundary).unwrap_or(0) as u8;
        SavedParser { boundary, activity, number }
    }

    /// `fresh` stands for a connection that has sent nothing yet. `None` if `saved` is impossible.
    pub fn restore(saved: SavedParser, fresh: Self, needs_login: bool) -> Option<Self> {
        let then = match *BOUNDARIES.get(usize::from(saved.boundary))? {
            Boundary::FirstByte { .. } => return Some(fresh),
            Boundary::LoginLine if !needs_login => Boundary::Line,
            Boundary::Packet { needs_login: needed } => {
                return Self::within(
                    Boundary::Packet { needs_login: needed && needs_login },
                    saved,
                );
            }
            boundary => boundary,
        };
        Self::within(then, saved)
    }

    fn within(then: Boundary, SavedParser { activity, number, .. }: SavedParser) -> Option<Self> {
        Some(Self(match (activity, then) {
            (NOTHING, _) => then.into(),
            (SKIP_BYTES, _) => crate::parser::skip(u32::try_from(number).ok()? as usize, then),
            (SKIP_LINE, Boundary::Line) => State::SkipLine,
            (SKIP_ALL, _) => State::SkipAll,
            (keys, Boundary::Line) if KEYS.contains(&keys) => {
                let touch = (keys & 2 != 0).then_some(Exptime(number.try_into().ok()?));
                State::Keys { touch, with_cas: keys & 1 != 0 }
            }
            _ => return None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protocol;

    #[test]
    fn each_state_has_its_promised_numbers() {
        let fresh = Parser::new(Protocol::Either, true);
        let packet = Boundary::Packet { needs_login: false };
        for (state, (boundary, activity, number)) in [
            (fresh.0, (0, 0, 0)),
            (State::Line, (1, 0, 0)),
            (State::Between(Boundary::LoginLine), (2, 0, 0)),
            (State::SkipBytes { count: 9, then: packet }, (3, 1, 9)),
            (State::Between(Boundary::Packet { needs_login: true }), (4, 0, 0)),
            (State::SkipLine, (1, 2, 0)),
            (State::SkipAll, (1, 3, 0)),
            (State::Keys { touch: None, with_cas: true }, (1, 5, 0)),
            (State::Keys { touch: Some(Exptime(60)), with_cas: false }, (1, 6, 60)),
        ] {
            let saved = SavedParser { boundary, activity, number };
            assert_eq!(Parser(state).save(), saved);
            assert_eq!(Parser::restore(saved, fresh, true), Some(Parser(state)));
        }
        assert_eq!(
            Parser::restore(SavedParser { boundary: 2, activity: 4, number: 0 }, fresh, true),
            None
        );
    }
}
