//! Notices clients that open a connection for each request or two, as PHP does by default. Waking
//! another reactor for such a connection would cost more than serving it where it was accepted.

const FULL_SCORE: u8 = 8;
/// A lasting connection that comes among the short ones stays too, until it is moved for balance.
const MAX_SURPLUS: u64 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetimes {
    open: u64,
    score: u8,
}

impl Lifetimes {
    /// `open` includes the new connection. True if connections have lately closed as fast as they came.
    pub fn add_connection(&mut self, open: u64) -> bool {
        let closed = (std::mem::replace(&mut self.open, open) + 1).saturating_sub(open);
        self.score = match closed {
            0 => self.score.saturating_sub(1),
            // Where many close at once, a pool has ended, which says little about the next one.
            1..=4 => FULL_SCORE.min(self.score + closed as u8),
            _ => self.score,
        };
        self.score > FULL_SCORE / 2
    }
}

/// Whether a reactor with `own` of the server's `open` connections is still near its share.
pub fn may_take_short_connection(own: u32, open: u64, reactors: u16) -> bool {
    u64::from(own) < open / u64::from(reactors) + MAX_SURPLUS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_turnover_counts() {
        for (case, open, expected) in [
            ("a pool fills", &[1, 2, 3, 4, 5, 6, 7, 8][..], false),
            ("a pool is replaced", &[100, 1, 2], false),
            ("one at a time", &[1, 1, 1, 1, 1, 1], true),
            ("overlapping", &[51, 52, 51, 52, 51, 52, 51, 52, 51], true),
            ("a pool fills after short ones", &[1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 4, 5], false),
        ] {
            let mut lifetimes = Lifetimes::default();
            let verdicts = Vec::from_iter(open.iter().map(|&open| lifetimes.add_connection(open)));
            assert_eq!(verdicts.last(), Some(&expected), "{case}");
        }
    }
}
