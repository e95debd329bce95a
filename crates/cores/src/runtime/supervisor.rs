//! The thread that shows the policy the load, and passes on the arbiter's changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::sync::Parker;

use super::control::Control;
use super::meter::{LoadMeter, MeterReading};
use crate::SeatState;

/// `parker` is woken when a seat's state changes, and to stop.
pub(super) fn supervise(
    control: &Control,
    meters: &[Arc<LoadMeter>],
    interval: Duration,
    parker: &Parker,
) {
    let read = |now| meters.iter().map(|meter| meter.read(now)).collect::<Vec<MeterReading>>();
    let mut began = Instant::now();
    let mut earlier = read(began);
    while !control.dispatcher.is_stopping() {
        parker.park_timeout(interval.saturating_sub(began.elapsed()));
        for (seat, worker) in control.dispatcher.workers.iter().enumerate() {
            if matches!(control.core_source.state(seat), SeatState::Recalled { .. }) {
                worker.notifier.interrupt();
            }
        }
        let now = Instant::now();
        if now - began < interval {
            control.replan();
            continue;
        }
        let readings = read(now);
        control.estimate(|seat| readings[seat].rates_since(earlier[seat], now - began));
        (began, earlier) = (now, readings);
    }
}
