//! A bit for each lane into one reactor, which a sender sets once it has pushed a batch.

use crossbeam::utils::CachePadded;

use crate::atomic::AtomicU64;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

pub struct Arrivals(Box<[CachePadded<AtomicU64>]>);

impl Arrivals {
    pub fn new(lanes: usize) -> Self {
        Self((0..lanes.div_ceil(64)).map(|_| AtomicU64::new(0).into()).collect())
    }

    #[inline]
    pub fn announce(&self, lane: usize) {
        self.0[lane / 64].fetch_or(1 << (lane % 64), Release);
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.0.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// Names the lanes that were announced since the last call.
    #[inline]
    pub fn take(&self, mut each: impl FnMut(usize)) {
        for (place, word) in self.0.iter().enumerate() {
            // The load keeps the line shared while nothing arrives.
            let mut bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
            while bits != 0 {
                each(place * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
