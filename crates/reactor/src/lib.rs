//! One core's share of the server, as a state machine that a driver calls.
//!
//! Bytes and time come in as arguments, and what the kernel should do goes out as [`Action`]s. So
//! the same code runs under io_uring, under epoll, and under a test that has no sockets at all.
//!
//! The modules are listed below from the bottom up. Each imports only from those before it, which
//! `tests/layers.rs` checks.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod buffers;

mod batch;

mod shared;

mod turn;

mod shard;

mod router;

mod frontend;

mod balance;

mod admin;

mod message;

mod work;

mod reactor;

mod handles;

mod server;

pub use admin::{Figures, NamespaceReading, Reading};
pub use batch::ConnectionId;
pub use buffers::Outbound;
pub use frontend::{
    Cipher, Client, ConnectionState, Datagrams, Departure, DirectReceive, Flow, Responder,
    SocketQueues,
};
pub use handles::{Admission, ControlHandle, Receipt, WarmingHandle};
pub use message::HandoverStep;
pub use reactor::{Reactor, Rest};
pub use server::{ReactorBuilder, build, take_contents};
pub use shard::JOBS_PER_LOCKING;
pub use shared::{
    CoreArbiter, CoreGrant, DeferredCommand, Elastic, Features, Listener, Login, Options,
    PartitionMode, Process, ReceivePath, Scheduling, VERSION,
};
pub use tessera_policy::{Policy, Tuning};
pub use tessera_protocol::Protocol;
pub use tessera_steering::{Mode as SteeringMode, Priority, ReactorId};
pub use tessera_store::{
    Contents, Eviction, Expiry, Incoming, MAX_PENDING_FLUSHES, Marks, Namespace, SIMULATED_SIZES,
    Shipment, WarmingState,
};
pub use turn::{Action, DiskOperation, Durations, Histogram, Socket};
pub use work::Work;

/// The most of the memory budget that one partition can use.
pub const MAX_PARTITION_BYTES: usize = tessera_store::Partition::MAX_BYTES;
