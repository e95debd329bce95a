//! Carries batches and control messages between reactors, and decides when a reactor sleeps and
//! who wakes it.
//!
//! Nothing here knows what a message means or makes a system call: a wakeup is a [`ReactorId`]
//! handed to the caller.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod doorbell;
mod idle;
mod layout;
mod mailboxes;
mod mesh;

/// The loom test compiles `doorbell.rs` against its own version of this.
use std::sync::atomic;

pub use idle::{Activity, Awaited, Idle, Idler, Mode};
pub use layout::{LaneId, Layout, Priority};
pub use mailboxes::{Inbox, Mailboxes, mailboxes};
pub use mesh::{Doorbells, Endpoint, ReactorId, mesh};
