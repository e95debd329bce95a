//! Decisions from load figures. Nothing here reads a clock or does I/O, so each can be tested as a
//! table.

#![forbid(unsafe_code)]

mod average;
mod estimate;
mod gauge;
mod heat;
mod rebalance;
mod redeal;
mod schedule;

use average::Average;
pub use estimate::{Estimator, Pressure, Tuning};
pub use gauge::{Burden, Demand, Gauge, Sample};
pub use heat::{Heat, deserves_copy};
pub use rebalance::{History, Loads, Move, rebalance};
pub use redeal::redeal;
pub use schedule::{Candidate, Home, Policy, Reason, Sight, is_worth_robbing};
