//! A task as its core holds it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;

/// What a task asks of its core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Shares a pool of cores with other normal tasks.
    Normal,
    /// Has a core to itself, which idles while the task waits.
    Exclusive,
}

pub(super) struct Task {
    pub future: Pin<Box<dyn Future<Output = ()> + Send>>,
    pub class: Class,
}

impl Task {
    pub fn new(class: Class, future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { future: Box::pin(future), class }
    }
}

/// Runs the application's code. `None` if it panicked, which the panic hook has then reported.
pub(super) fn catch_panic<T>(code: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(code));
    // The payload's destructor is the application's code too.
    outcome
        .map_err(|payload| {
            catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget)
        })
        .ok()
}
