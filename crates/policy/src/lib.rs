//! Decisions from load figures. Nothing here reads a clock or does I/O, so each can be tested as a
//! table.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod average;
mod cpu_sharing;
mod estimate;
mod gauge;
mod heat;
mod lending;
mod lifetimes;
mod rebalance;
mod redistribute;
mod schedule;

use average::Average;
pub use cpu_sharing::{CpuPeriod, CpuSharing};
pub use estimate::{Estimator, TotalLoad, Tuning};
pub use gauge::{ConnectionLoad, Demand, Gauge, Sample};
pub use heat::{Heat, deserves_replica};
pub use lending::{LendingPolicy, OwnerLoad};
pub use lifetimes::{Lifetimes, may_take_short_connection};
pub use rebalance::{Loads, Move, RebalanceHistory, rebalance};
pub use redistribute::redistribute;
pub use schedule::{Candidate, Nearest, Observation, Policy, Reason, is_worth_stealing_from};
