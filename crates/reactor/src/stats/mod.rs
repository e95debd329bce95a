//! Each reactor counts for itself. `stats` asks them all by note, so counting needs no atomics.

mod counters;
mod histogram;
mod report;
mod stopwatch;
mod survey;

pub(crate) use counters::{ClassCounter, Counter, Counters};
pub use histogram::Histogram;
pub(crate) use report::Report;
pub use report::{Figures, Reading};
pub use stopwatch::Durations;
pub(crate) use stopwatch::Stopwatch;
pub(crate) use survey::{Question, Snapshot, SnapshotOrder, Survey};
