//! Each reactor counts for itself. `stats` asks them all by note, so counting needs no atomics.

mod counters;
mod report;
mod survey;

pub(crate) use counters::{Counter, Counters};
pub(crate) use report::Report;
pub(crate) use survey::{Question, Snapshot, SnapshotOrder, Survey};
