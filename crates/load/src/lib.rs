//! The load generator behind `tessera-load` and the benchmarks.
//!
//! It shares no protocol code with the server, so that a mistake there cannot hide itself.

#![forbid(unsafe_code)]

mod classes;
mod codec;
mod engine;
mod error;
mod outcome;
pub mod report;
mod rounds;
mod run_queue;
mod search;
mod target;
mod trace;
mod units;
mod workload;

pub use classes::{Class, ClassOutcomes, measure_classes};
pub use codec::Protocol;
pub use engine::{Clients, Limit, Session};
pub use error::Error;
pub use outcome::{Latencies, Outcome, PERCENTILES};
pub use rounds::{Rounds, Series, Spread};
pub use run_queue::RunQueueReading;
pub use search::{Objective, highest_rate};
pub use target::Target;
pub use trace::{Trace, TraceFormat};
pub use units::{parse_count, parse_scaled};
pub use workload::{Gaps, Items, KeyBuffer, Keys, Pace, Sizes, Workload, parse_range};
