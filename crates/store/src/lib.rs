//! Partitions of the cache, and the memory pool that they share.
//!
//! A [`Partition`] is an index over a log of records, both made of equal blocks from one [`Pool`].
//! It has one user at a time, and reads no clock: time comes in as [`Now`].
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod cpu;

mod ages;
mod blob;
mod contents;
mod counts;
mod entry;
mod eviction;
mod flash;
mod hash;
mod index;
mod liveness;
mod log;
mod lookahead;
mod namespaces;
mod partition;
mod pool;
mod prefix_flush;
mod prefix_tree;
mod quota;
mod reclaim;
mod record;
mod replica;
mod scan;
mod sizing;
mod summary;
mod supply;
mod transit;
mod warming;

pub use blob::{Blob, ValueBuilder};
pub use contents::{Contents, EvictionState};
pub use counts::{ClassCounts, ItemCounts, SizeClass};
pub use cpu::prefetch_bytes;
pub use entry::{Entry, Item, NewItem, Value, Written};
pub use eviction::Eviction;
pub use hash::{Hasher, Key, KeyHash, PartitionId};
pub use liveness::Liveness;
pub use log::Queue;
pub use lookahead::{Hint, Lookahead, MAX_LOOKAHEAD};
pub use namespaces::{Namespace, NamespaceCounts, Namespaces};
pub use partition::Partition;
pub use pool::{NoRoom, Now, Pool, PoolOptions};
pub use prefix_flush::{MAX_PENDING_FLUSHES, TooManyFlushes};
pub use reclaim::{Effort, Pressure};
pub use record::{Expiry, Marks};
pub use replica::Replica;
pub use scan::Cursor;
pub use sizing::{Access, ItemShape, SIMULATED_SIZES, SizingEstimate};
pub use summary::{EvictionSummary, ReclaimSource};
pub use supply::{prefer_node, use_block_cache};
pub use warming::{Incoming, Intent, Presence, Shipment, Warming, WarmingState};
