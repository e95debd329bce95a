//! Carries batches and control messages between reactors, lets one borrow what another owns, and
//! decides when a reactor sleeps and who wakes it.
//!
//! Nothing here knows what a message means or makes a system call: a wakeup is a [`ReactorId`]
//! handed to the caller.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod arrivals;
mod borrow_lock;
mod doorbell;
mod idle;
mod layout;
mod mailboxes;
mod mesh;

/// The loom test compiles the first three modules against its own version of these.
use std::sync::{self, atomic};

pub use borrow_lock::{BorrowLock, Released};
pub use idle::{Activity, Awaited, Idle, Idler, Mode};
pub use layout::{LaneId, Layout, Priority};
pub use mailboxes::{Inbox, Mailboxes, mailboxes};
pub use mesh::{Doorbells, Endpoint, ReactorId, mesh};
