//! Saves a cache as a stream of items, and loads it into another of any shape.
//!
//! `docs/restart.md` has the format. Files and clocks are the caller's.

#![forbid(unsafe_code)]

mod filling;
mod flaw;
mod frame;
mod header;
mod load;
mod moment;
mod record;
mod save;
mod workers;

pub use flaw::Flaw;
pub use frame::ReclaimSource;
pub use load::{Loaded, load};
pub use moment::Moment;
pub use save::save;
pub use workers::Workers;
