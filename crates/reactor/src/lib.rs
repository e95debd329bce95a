//! One core's share of the server, as a state machine that a driver calls.
//!
//! Bytes and time come in as arguments, and what the kernel should do goes out as [`Action`]s. So
//! the same code runs under io_uring, under epoll, and under a test that has no sockets at all.

#![forbid(unsafe_code)]

mod batch;
mod board;
mod clock;
mod connection;
mod flush;
mod lanes;
mod note;
mod operations;
mod outbound;
mod reactor;
mod room;
mod server;
mod shard;
mod spares;
mod stalls;
mod stats;

pub use connection::ConnectionId;
pub use outbound::Outbound;
pub use reactor::{Action, Reactor, Rest};
pub use server::{Entrance, Options, Process, ReactorSeed, Socket, VERSION, build};
pub use tessera_steering::{Mode as SteeringMode, ReactorId};

/// The most of the memory budget that one partition can use.
pub const MAX_PARTITION_BYTES: usize = tessera_store::Partition::MAX_BYTES;
