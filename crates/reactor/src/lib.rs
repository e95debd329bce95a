//! One core's share of the server, as a state machine that a driver calls.
//!
//! Bytes and time come in as arguments, and what the kernel should do goes out as [`Action`]s. So
//! the same code runs under io_uring, under epoll, and under a test that has no sockets at all.

#![forbid(unsafe_code)]

mod balance;
mod batch;
mod board;
mod clock;
mod commons;
mod connection;
mod crew;
mod dump;
mod entrance;
mod flush;
mod governor;
mod hot;
mod lanes;
mod link;
mod note;
mod operations;
mod options;
mod outbound;
mod reactor;
mod remote;
mod room;
mod schedule;
mod server;
mod shard;
mod shortage;
mod spares;
mod stalls;
mod stats;
mod wall_clock;
mod watch;

pub use connection::{ConnectionId, SocketQueues};
pub use crew::{CoreArbiter, CoreGrant, Elastic};
pub use entrance::{Admission, Client, DeferredCommand, Socket};
pub use link::{Cipher, Datagrams, Flow, Responder};
pub use options::{Features, Listener, Login, Options, PartitionMode, Process, Scheduling};
pub use outbound::Outbound;
pub use reactor::{Action, DirectReceive, Reactor, Rest, Work, take_contents};
pub use remote::ControlHandle;
pub use schedule::ReceivePath;
pub use server::{ReactorBuilder, VERSION, build};
pub use shard::JOBS_PER_LOCKING;
pub use stats::{Durations, Figures, Histogram, Reading};
pub use tessera_policy::{Policy, Tuning};
pub use tessera_protocol::Protocol;
pub use tessera_steering::{Mode as SteeringMode, Priority, ReactorId};
pub use tessera_store::{Contents, Eviction};

/// The most of the memory budget that one partition can use.
pub const MAX_PARTITION_BYTES: usize = tessera_store::Partition::MAX_BYTES;
