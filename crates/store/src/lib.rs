//! Partitions of the cache, and the memory pool that they share.
//!
//! A [`Partition`] is an index over a log of records, both made of equal blocks from one [`Pool`].
//! It has one user at a time, and reads no clock: time comes in as [`Now`].

#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod cpu;

mod ages;
mod blob;
mod contents;
mod entry;
mod eviction;
mod hash;
mod index;
mod loan;
mod log;
mod lookahead;
mod partition;
mod pool;
mod quota;
mod reclaim;
mod record;
mod scan;
mod shelf;
mod standing;
mod tally;
mod transit;

pub use blob::{Blob, ValueBuilder};
pub use contents::{Contents, History};
pub use cpu::prefetch_bytes;
pub use entry::{Entry, Item, NewItem, Value, Written};
pub use eviction::Eviction;
pub use hash::{Hasher, Key, KeyHash, PartitionId};
pub use loan::Loan;
pub use log::Queue;
pub use lookahead::{Hint, Lookahead, MAX_LOOKAHEAD};
pub use partition::Partition;
pub use pool::{NoRoom, Now, Pool, PoolOptions};
pub use reclaim::{Effort, Pressure};
pub use record::{Expiry, Marks};
pub use scan::Cursor;
pub use shelf::prefer_node;
pub use standing::{Source, Standing};
pub use tally::{Band, BandTally, Tally};
