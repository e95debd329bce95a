//! The flash tier: a log of values on disk, shared by all reactors.
//!
//! The files are divided into segments, which are filled one at a time through write buffers. The
//! store keeps each item's key and [`Location`] in memory, so there is no index here. A segment is
//! used again when it is the oldest, or when compaction has moved its live values.
//!
//! Nothing here does I/O or reads a clock. The caller is handed an [`Io`], carries it out, and
//! brings it back with its result.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod buffer;
mod compaction;
mod counters;
mod entry;
mod flash;
mod geometry;
mod io;
mod label;
mod location;
mod read;
mod saved;
mod segments;
mod tuning;
mod writer;

pub use compaction::{Compaction, Survivor};
pub use counters::Counter;
pub use flash::{Flash, Options, Usage};
pub use geometry::{BLOCK_BYTES, Geometry};
pub use io::{Data, Io};
pub use label::Label;
pub use location::Location;
pub use read::{Admission, Lookup, PinnedEntry, ReadValue};
pub use saved::NotResumed;
pub use tuning::Tuning;
pub use writer::Refusal;
