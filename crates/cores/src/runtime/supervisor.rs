//! The thread that shows the policy the load, and passes on the arbiter's news.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::sync::Parker;

use super::control::Control;
use super::meter::{Meter, Reading};
use crate::SeatState;

/// `parker` is woken when a seat's state changes, and to stop.
pub(super) fn supervise(
    control: &Control,
    meters: &[Arc<Meter>],
    interval: Duration,
    parker: &Parker,
) {
    let read = |now| meters.iter().map(|meter| meter.read(now)).collect::<Vec<Reading>>();
    let mut began = Instant::now();
    let mut earlier = read(began);
    while !control.placement.is_stopping() {
        parker.park_timeout(interval.saturating_sub(began.elapsed()));
        for (seat, door) in control.placement.doors.iter().enumerate() {
            if matches!(control.supply.state(seat), SeatState::Recalled { .. }) {
                door.bell.interrupt();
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
