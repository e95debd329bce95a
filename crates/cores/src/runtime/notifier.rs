//! Waking a core's tasks, and its thread if that sleeps.
//!
//! A wakeup sets the bit of the task's context. So there is no queue to fill, and a waker that
//! outlives its task costs the context's next task one needless poll.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Wake, Waker};
use std::time::Instant;

use crossbeam::sync::{Parker, Unparker};
use crossbeam::utils::CachePadded;

use super::{TASKS_PER_CORE, ones};

pub(super) struct Notifier {
    woken: CachePadded<[AtomicU64; TASKS_PER_CORE / 64]>,
    /// Not written while the thread is awake, so that a spawn finds it in its own cache.
    is_asleep: AtomicBool,
    thread: Unparker,
}

impl Notifier {
    pub fn new(parker: &Parker) -> Arc<Self> {
        let thread = parker.unparker().clone();
        Arc::new(Self { woken: CachePadded::default(), is_asleep: false.into(), thread })
    }

    pub fn waker(self: &Arc<Self>, context: usize) -> Waker {
        Arc::new(ContextWaker { notifier: self.clone(), context }).into()
    }

    /// Call after publishing work with a `SeqCst` write. `sleep` announces and then looks for work
    /// in the same order, so one of the two sides sees the other.
    pub fn notify(&self) {
        if self.is_asleep.load(SeqCst) {
            self.thread.unpark();
        }
    }

    /// Ends the thread's present or next sleep, for a change that `sleep` does not look for.
    pub fn interrupt(&self) {
        self.thread.unpark();
    }

    /// `has_work` must read with `SeqCst`.
    pub fn sleep(&self, parker: &Parker, until: Option<Instant>, has_work: impl Fn() -> bool) {
        self.is_asleep.store(true, SeqCst);
        if has_work() {
            // Its sender may have been preempted by us, halfway through writing it.
            std::thread::yield_now();
        } else if self.woken.iter().all(|word| word.load(SeqCst) == 0) {
            match until {
                Some(deadline) => parker.park_deadline(deadline),
                None => parker.park(),
            }
        }
        self.is_asleep.store(false, Relaxed);
    }

    pub fn take_woken(&self, mut each: impl FnMut(usize)) {
        for (index, word) in self.woken.iter().enumerate() {
            if word.load(Relaxed) != 0 {
                ones(word.swap(0, Acquire)).for_each(|bit| each(index * 64 + bit));
            }
        }
    }
}

struct ContextWaker {
    notifier: Arc<Notifier>,
    context: usize,
}

impl Wake for ContextWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notifier.woken[self.context / 64].fetch_or(1 << (self.context % 64), SeqCst);
        self.notifier.notify();
    }
}
