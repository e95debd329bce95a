//! Connects reactors to the kernel. A [`Driver`] owns a thread, and runs one reactor's turns there
//! on io_uring, epoll or `tokio-uring`. TLS handshakes run on other threads.
//!
//! Nothing here knows a cache protocol or the store.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

mod acceptor;
mod actions;
mod admission;
mod backend;
mod bind;
mod completion;
mod datagrams;
mod direct_receive;
mod disk;
mod driver;
mod epoll;
mod listeners;
mod priority_sockets;
#[allow(unsafe_code)]
mod socket_info;
mod stream;
mod tls;
mod tokio_backend;
mod turn_loop;
mod uring;
mod wakeup;

pub use acceptor::{Acceptor, ListeningSocket};
pub use admission::AcceptCounters;
pub use bind::{Presence, bind_tcp, bind_udp, bind_unix, listen, probe_port};
pub use datagrams::DatagramSockets;
pub use disk::Disk;
pub use driver::{Backend, Driver};
pub use listeners::{LISTENING_REACTOR, ListenerSet};
pub use tls::{TlsSession, TlsSlot};
pub use wakeup::Wakers;
