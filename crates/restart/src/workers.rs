//! The threads that save or load.

use std::io;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// The threads that share the work.
pub struct Workers<'a> {
    pub count: usize,
    /// Each thread calls this first, with its number, so that it can be pinned to a CPU.
    pub on_start: &'a (dyn Fn(usize) + Sync),
    /// Is called each second with the share of the work that is done.
    pub report: &'a dyn Fn(f64),
}

impl Workers<'_> {
    pub(crate) fn run<E: From<io::Error> + Send>(
        &self,
        work: impl Fn(usize) -> Result<(), E> + Sync,
        share_done: impl Fn() -> f64,
    ) -> Result<(), E> {
        let ((finished, outcomes), on_start, work) = (channel(), self.on_start, &work);
        std::thread::scope(|threads| {
            let mut started = Vec::new();
            for number in 0..self.count {
                let (finished, name) = (finished.clone(), format!("restart-{number}"));
                let thread =
                    std::thread::Builder::new().name(name).spawn_scoped(threads, move || {
                        on_start(number);
                        // Nobody listens once another has failed.
                        _ = finished.send(work(number));
                    });
                started.push(thread?);
            }
            drop(finished);
            let outcome = loop {
                match outcomes.recv_timeout(REPORT_EVERY) {
                    Ok(Ok(())) => {}
                    Ok(failure) => break failure,
                    Err(RecvTimeoutError::Timeout) => (self.report)(share_done()),
                    Err(RecvTimeoutError::Disconnected) => break Ok(()),
                }
            };
            // The scope alone waits for their work, but not for their exit.
            for thread in started {
                thread.join().expect("a panic ends the process");
            }
            outcome
        })
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
