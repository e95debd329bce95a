//! Choosing a core for a normal task. This is all that a spawn touches, and it takes no lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;

use super::bell::Bell;
use super::inbox::Inbox;
use super::parcel::Parcel;
use super::{Class, ones};

/// The way to one seat's thread.
pub(super) struct Door {
    pub inbox: Arc<Inbox>,
    pub bell: Arc<Bell>,
}

impl Door {
    pub fn send(&self, class: Class, parcel: Parcel) -> Result<(), Parcel> {
        self.inbox.push(class, parcel)?;
        self.bell.ring();
        Ok(())
    }
}

pub(super) struct Placement {
    pub doors: Vec<Door>,
    /// A bit for each seat that takes normal tasks. Never empty.
    pub pool: AtomicU64,
    pub is_stopping: AtomicBool,
    pub refused: CachePadded<AtomicU64>,
}

impl Placement {
    pub fn new(doors: Vec<Door>) -> Self {
        Self { doors, pool: 1.into(), is_stopping: false.into(), refused: CachePadded::default() }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Hands the parcel back if no core of the pool has room.
    pub fn place(&self, mut parcel: Parcel) -> Result<(), Parcel> {
        let mut pool = self.pool.load(Acquire);
        loop {
            for seat in std::iter::once(self.better_of_two(pool)).chain(ones(pool)) {
                match self.doors[seat].send(Class::Normal, parcel) {
                    Ok(()) => return Ok(()),
                    Err(refused) => parcel = refused,
                }
            }
            // An exclusive task may just have taken the cores that we tried.
            let tried = std::mem::replace(&mut pool, self.pool.load(Acquire));
            if tried == pool {
                return Err(parcel);
            }
        }
    }

    fn better_of_two(&self, pool: u64) -> usize {
        let nth = |n| ones(pool).nth(n).expect("the pool has that many seats");
        let size = pool.count_ones() as usize;
        if size == 1 {
            return nth(0);
        }
        let first = fastrand::usize(..size);
        let (one, other) = (nth(first), nth((first + fastrand::usize(1..size)) % size));
        // Neither load depends on the other, so their misses overlap.
        if self.tasks(one) <= self.tasks(other) { one } else { other }
    }

    /// The pool's emptiest seat, if moving a task there from `seat` would even them out.
    pub fn emptier_than(&self, seat: usize) -> Option<&Door> {
        let emptiest = ones(self.pool.load(Acquire)).min_by_key(|&seat| self.tasks(seat))?;
        (self.tasks(emptiest) + 1 < self.tasks(seat)).then(|| &self.doors[emptiest])
    }

    pub fn tasks(&self, seat: usize) -> usize {
        self.doors[seat].inbox.tasks()
    }
}
