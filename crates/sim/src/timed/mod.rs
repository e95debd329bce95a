//! Reactors on a CPU each, in virtual time.
//!
//! A turn really runs, all at once, and what it did then sets how long it took. So routing,
//! batching, replicas and moves are the server's own, and only time is modelled.

mod cost_model;
mod latency;
mod locks;
mod machine;
mod open_loop;
mod ramp;
mod throughput;

pub use self::latency::{Mix, MixForecast, Weight};
pub use self::ramp::{Ramp, RampForecast, RampStudy};
pub use self::throughput::{Forecast, Scenario};
