//! Letting other tasks run, for a round or for a time.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::lock;
use super::task::catch_panic;

/// Lets the core's other runnable tasks run, and lets the core answer a recall.
pub async fn yield_now() {
    futures_lite::future::yield_now().await;
}

/// Waits until `duration` has passed since this call.
///
/// # Panics
/// If it has to wait on a thread that is not a runtime's.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
    let deadline = Instant::now().checked_add(duration);
    async move {
        let Some(deadline) = deadline else { return pending().await };
        let mut timer = None;
        poll_fn(move |context| {
            if Instant::now() >= deadline {
                return Poll::Ready(());
            }
            // Set anew on each poll, since the task may have moved.
            drop(timer.replace(Timer::set(deadline, context.waker().clone())));
            Poll::Pending
        })
        .await;
    }
}

/// The number tells equal deadlines apart.
type Key = (Instant, u64);
/// One entry for each unfinished `sleep`. The lock is for those that have moved to another thread.
type TimerQueue = Arc<Mutex<BTreeMap<Key, Waker>>>;

thread_local! {
    static TIMERS: OnceCell<Rc<Timers>> = const { OnceCell::new() };
}

#[derive(Default)]
pub(super) struct Timers {
    queue: TimerQueue,
    /// No timer is due before this, so most rounds need not take the lock.
    next_due: Cell<Option<Instant>>,
    issued: Cell<u64>,
}

impl Timers {
    /// The caller undertakes to call `wake_due`.
    pub fn of_this_thread() -> Rc<Self> {
        TIMERS.with(|timers| timers.get_or_init(Rc::default).clone())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.next_due.get()
    }

    pub fn wake_due(&self, now: Instant) {
        while self.next_due().is_some_and(|due| due <= now) {
            let mut queue = lock(&self.queue);
            let due = queue
                .first_entry()
                .filter(|first| first.key().0 <= now)
                .map(|first| first.remove());
            self.next_due.set(queue.first_key_value().map(|(key, _)| key.0));
            drop(queue);
            catch_panic(|| due.map(Waker::wake));
        }
    }
}

struct Timer {
    queue: TimerQueue,
    key: Key,
}

impl Timer {
    fn set(deadline: Instant, waker: Waker) -> Self {
        let timers = TIMERS.with(|timers| timers.get().cloned());
        let timers =
            timers.expect("`sleep` was awaited outside the runtime; await it in a spawned task");
        let key = (deadline, timers.issued.replace(timers.issued.get() + 1));
        lock(&timers.queue).insert(key, waker);
        timers.next_due.set(Some(timers.next_due().map_or(deadline, |due| due.min(deadline))));
        Self { queue: timers.queue.clone(), key }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // Named, so that it outlives the lock: a waker's destructor may drop another timer.
        let _waker = lock(&self.queue).remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Context;

    use super::*;

    #[test]
    fn a_sleep_holds_one_timer_however_often_it_is_polled_and_none_once_dropped() {
        let timers = Timers::of_this_thread();
        let mut sleeping = Box::pin(sleep(Duration::from_secs(3600)));
        for _ in 0..3 {
            assert!(sleeping.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            assert_eq!(lock(&timers.queue).len(), 1);
        }
        drop(sleeping);
        assert_eq!(lock(&timers.queue).len(), 0);
    }
}
