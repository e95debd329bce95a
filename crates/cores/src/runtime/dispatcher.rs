//! Choosing a core for a normal task. This is all that a spawn touches, and it takes no lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;

use super::inbox::Inbox;
use super::notifier::Notifier;
use super::packed_task::PackedTask;
use super::{Class, ones};

/// What other threads need to send a task to one seat's thread.
pub(super) struct WorkerHandle {
    pub inbox: Arc<Inbox>,
    pub notifier: Arc<Notifier>,
}

impl WorkerHandle {
    pub fn send(&self, class: Class, packed: PackedTask) -> Result<(), PackedTask> {
        self.inbox.push(class, packed)?;
        self.notifier.notify();
        Ok(())
    }
}

pub(super) struct Dispatcher {
    pub workers: Vec<WorkerHandle>,
    /// A bit for each seat that takes normal tasks. Never empty.
    pub pool: AtomicU64,
    pub is_stopping: AtomicBool,
    pub refused: CachePadded<AtomicU64>,
}

impl Dispatcher {
    pub fn new(workers: Vec<WorkerHandle>) -> Self {
        Self { workers, pool: 1.into(), is_stopping: false.into(), refused: CachePadded::default() }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Hands the task back if no core of the pool has room.
    pub fn place(&self, mut packed: PackedTask) -> Result<(), PackedTask> {
        let mut pool = self.pool.load(Acquire);
        loop {
            for seat in std::iter::once(self.better_of_two(pool)).chain(ones(pool)) {
                match self.workers[seat].send(Class::Normal, packed) {
                    Ok(()) => return Ok(()),
                    Err(refused) => packed = refused,
                }
            }
            // An exclusive task may just have taken the cores that we tried.
            let tried = std::mem::replace(&mut pool, self.pool.load(Acquire));
            if tried == pool {
                return Err(packed);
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
    pub fn emptier_than(&self, seat: usize) -> Option<&WorkerHandle> {
        let emptiest = ones(self.pool.load(Acquire)).min_by_key(|&seat| self.tasks(seat))?;
        (self.tasks(emptiest) + 1 < self.tasks(seat)).then(|| &self.workers[emptiest])
    }

    pub fn tasks(&self, seat: usize) -> usize {
        self.workers[seat].inbox.tasks()
    }
}
