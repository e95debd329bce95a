//! Saves a cache as a stream of items, and loads it into another of any shape.
//!
//! `docs/restart.md` has the format. Files and clocks are the caller's.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod clocks;
mod error;
mod frame;
mod header;
mod load;
mod record;
mod restorer;
mod save;
mod stream;
mod workers;

pub use clocks::Clocks;
pub use error::LoadError;
pub use frame::ReadAt;
pub use header::LATEST_FORMAT;
pub use load::{Destination, Loaded, load};
pub use save::save;
pub use stream::{Exporter, Importer};
pub use workers::Workers;
