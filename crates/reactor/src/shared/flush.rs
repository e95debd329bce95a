//! `flush_all` needs no message: it moves one shared epoch, which owners read before each batch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tessera_store::Expiry;

/// The epoch in the high half, and the Unix second of a pending flush, or zero, in the low half.
pub(crate) struct FlushSchedule(AtomicU64);

impl FlushSchedule {
    pub fn new(pending: Option<u32>) -> Self {
        Self(u64::from(pending.unwrap_or(0)).into())
    }

    /// The Unix second of a flush that had not begun at the last [`Self::epoch`].
    pub fn pending(&self) -> Option<u32> {
        Some(self.0.load(SeqCst) as u32).filter(|&at| at != 0)
    }

    /// Items stored in an earlier epoch are gone.
    #[inline]
    pub fn epoch(&self, unix_seconds: u32) -> u32 {
        let mut word = self.0.load(SeqCst);
        // Written back, so that a reactor whose clock lags cannot call off a flush that has begun.
        while is_due(word, unix_seconds) {
            let _ = self.0.compare_exchange(word, next_epoch(word), SeqCst, SeqCst);
            word = self.0.load(SeqCst);
        }
        (word >> 32) as u32
    }

    /// Replaces any flush that is still pending. `None` is at once.
    pub fn schedule(&self, at: Option<Expiry>, unix_seconds: u32) {
        // As in memcached, a flush may come a second early, so a delay of one is none.
        let deadline = at.map(|at| at.0).filter(|&at| at > unix_seconds + 1);
        let _ = self.0.fetch_update(SeqCst, SeqCst, |word| {
            Some(match deadline {
                None => next_epoch(word),
                Some(at) if is_due(word, unix_seconds) => next_epoch(word) | u64::from(at),
                Some(at) => word >> 32 << 32 | u64::from(at),
            })
        });
    }
}

#[inline]
fn is_due(word: u64, unix_seconds: u32) -> bool {
    (1..=unix_seconds).contains(&(word as u32))
}

fn next_epoch(word: u64) -> u64 {
    ((word >> 32) + 1) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_flush_replaces_a_pending_one_but_not_one_that_is_due() {
        let flushes = FlushSchedule::new(None);
        flushes.schedule(Some(Expiry(105)), 100);
        flushes.schedule(Some(Expiry(111)), 101);
        assert_eq!([105, 110, 111, 112].map(|now| flushes.epoch(now)), [0, 0, 1, 1]);

        flushes.schedule(Some(Expiry(205)), 200);
        flushes.schedule(Some(Expiry(210)), 205);
        assert_eq!([205, 210].map(|now| flushes.epoch(now)), [2, 3]);
    }
}
