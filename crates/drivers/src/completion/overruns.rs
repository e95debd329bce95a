//! Bounds what receives deliver beyond their limit, which kernels before 6.17 do not have.
//!
//! There, one socket may fill all of the ring's buffers at once. If its connection then has to
//! wait, the reactor keeps those bytes. While it keeps too many, each receive takes one buffer.

use tessera_reactor::ConnectionId;

use crate::stream::RECEIVE_BYTES;

/// The size of the buffers that receives fill.
pub(crate) const BUFFER_BYTES: usize = 4 << 10;
/// Receives are restricted above the first, and until the second. A change cancels them all.
const HIGH_BYTES: usize = 1 << 20;
const LOW_BYTES: usize = HIGH_BYTES / 2;

#[derive(Default)]
pub(super) struct Overruns {
    /// This turn's runs of full buffers, in bytes.
    runs: Vec<(ConnectionId, usize)>,
    held_bytes: usize,
    restricts: bool,
}

impl Overruns {
    #[inline(always)]
    pub fn record(&mut self, id: ConnectionId, bytes: usize) {
        if bytes == BUFFER_BYTES {
            match self.runs.last_mut() {
                Some((last, run_bytes)) if *last == id => *run_bytes += bytes,
                _ => self.runs.push((id, bytes)),
            }
        }
    }

    #[inline]
    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    /// `holds` is told of each excess, and says whether that connection keeps it until a
    /// [`Self::release`]. Gives whether the restriction begins now.
    pub fn end_turn(&mut self, mut holds: impl FnMut(ConnectionId, usize) -> bool) -> bool {
        for (id, run_bytes) in self.runs.drain(..) {
            let excess_bytes = run_bytes.saturating_sub(RECEIVE_BYTES);
            if excess_bytes > 0 && holds(id, excess_bytes) {
                self.held_bytes += excess_bytes;
            }
        }
        self.held_bytes > HIGH_BYTES && !std::mem::replace(&mut self.restricts, true)
    }

    pub fn release(&mut self, bytes: usize) {
        self.held_bytes -= bytes;
        self.restricts &= self.held_bytes > LOW_BYTES;
    }

    /// What a receive that begins now may take.
    pub fn max_receive_bytes(&self) -> usize {
        if self.restricts { BUFFER_BYTES } else { RECEIVE_BYTES }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXCESS_BYTES: usize = 128 * BUFFER_BYTES - RECEIVE_BYTES;

    fn turn(overruns: &mut Overruns, buffers: usize, is_paused: bool) -> bool {
        (0..buffers).for_each(|_| overruns.record(ConnectionId(1), BUFFER_BYTES));
        overruns.end_turn(|_, _| is_paused)
    }

    #[test]
    fn only_an_excess_that_is_kept_restricts_receives() {
        let mut overruns = Overruns::default();
        for _ in 0..1000 {
            assert!(!turn(&mut overruns, 128, false), "it was parsed at once");
            assert!(!turn(&mut overruns, RECEIVE_BYTES / BUFFER_BYTES, true), "it was asked for");
        }
        assert_eq!([(); 4].map(|()| turn(&mut overruns, 128, true)), [false, false, true, false]);
        for expected in [BUFFER_BYTES, BUFFER_BYTES, RECEIVE_BYTES, RECEIVE_BYTES] {
            overruns.release(EXCESS_BYTES);
            assert_eq!(overruns.max_receive_bytes(), expected);
        }
    }
}
