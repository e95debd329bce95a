use std::io;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// The threads that share the work.
pub struct Workers<'a> {
    pub count: usize,
    /// Each calls this first, with its number. It is for taking a CPU.
    pub settle: &'a (dyn Fn(usize) + Sync),
    /// Is told each second what share of the work is done.
    pub report: &'a dyn Fn(f64),
}

impl Workers<'_> {
    pub(crate) fn run<E: From<io::Error> + Send>(
        &self,
        work: impl Fn(usize) -> Result<(), E> + Sync,
        share_done: impl Fn() -> f64,
    ) -> Result<(), E> {
        let ((finished, outcomes), settle, work) = (channel(), self.settle, &work);
        std::thread::scope(|threads| {
            let mut started = Vec::new();
            for number in 0..self.count {
                let (finished, name) = (finished.clone(), format!("restart-{number}"));
                let thread =
                    std::thread::Builder::new().name(name).spawn_scoped(threads, move || {
                        settle(number);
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
