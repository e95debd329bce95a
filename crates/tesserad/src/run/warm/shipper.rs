//! Takes items to the reactors, whichever source they come from, and tells the log how far it is.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_drivers::Wakers;
use tessera_reactor::{ControlHandle, Receipt, Shipment, WarmingHandle, WarmingState};

use crate::run::requester::Outcome;

const REVIEW_EVERY: Duration = Duration::from_millis(50);
const LOG_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Shipper {
    pub cache: WarmingHandle,
    wakers: Wakers,
    /// The Unix time at which the reactors' clock read zero.
    started: Duration,
    began: Instant,
}

pub struct Progress {
    logged: Instant,
}

impl Shipper {
    pub fn new(control: &ControlHandle, wakers: &Wakers) -> Self {
        Self {
            cache: control.warming(),
            wakers: wakers.clone(),
            started: control.started(),
            began: Instant::now(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.cache.progress().is_running()
    }

    /// By the clock that expiries go by.
    pub fn unix_seconds(&self) -> u32 {
        (self.started + Duration::from_nanos(self.wakers.now_ns())).as_secs() as u32
    }

    pub fn ship(&mut self, shipment: Shipment) -> Receipt {
        let (receipt, sleeper) = self.cache.ship(shipment);
        self.wakers.wake_any(sleeper);
        receipt
    }

    /// It also returns when warming has ended.
    pub fn await_installed(&self, receipt: &Receipt) {
        while !receipt.wait(REVIEW_EVERY) && self.is_running() {}
    }

    /// Ends warming, and logs and gives a line about it. `copied` has the cause of any failure.
    pub fn finish(&self, copied: Result<(), String>) -> Outcome {
        let how = if copied.is_ok() { WarmingState::Complete } else { WarmingState::Failed };
        self.wakers.wake_any(self.cache.end(how));
        let mut so_far =
            format!("{} in {:.3} s", self.so_far(), self.began.elapsed().as_secs_f64());
        if let dropped @ 1.. = self.cache.progress().dropped_items.load(Relaxed) {
            so_far += &format!(" ({dropped} were evicted, or did not fit in -m or -I)");
        }
        let cause = match self.cache.progress().state() {
            WarmingState::Flushed => {
                return Ok(log(format!("warmed {so_far}, until a flush made the rest void")));
            }
            WarmingState::Overrun => "more keys have been removed than can be remembered".into(),
            _ => match copied {
                Ok(()) => return Ok(log(format!("warmed {so_far}"))),
                Err(cause) => cause,
            },
        };
        let line =
            format!("warming has failed after {so_far}, because {cause}; the rest are misses");
        tracing::warn!("{line}");
        Err(line)
    }

    fn so_far(&self) -> String {
        let progress = self.cache.progress();
        format!(
            "{} of {} items",
            progress.stored_items.load(Relaxed),
            progress.source_items.load(Relaxed)
        )
    }
}

fn log(line: String) -> String {
    tracing::info!("{line}");
    line
}

impl Default for Progress {
    fn default() -> Self {
        Self { logged: Instant::now() }
    }
}

impl Progress {
    pub fn log_now_and_then(&mut self, shipper: &Shipper) {
        if self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            tracing::info!("warming: {} so far", shipper.so_far());
        }
    }
}
