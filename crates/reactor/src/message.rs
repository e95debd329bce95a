//! Control messages: everything that is sent to a reactor other than a batch of requests.

use crossbeam::channel::Sender;
use tessera_steering::Mode;
use tessera_store::{Partition, PartitionId};

use crate::{admin, balance, frontend, router, shard};

/// Each part is given mailboxes for its own variant only, and so can talk only to the same part of
/// other reactors. The queue has no bound of its own: each part says what bounds its messages.
pub(crate) enum ControlMessage {
    Frontend(frontend::Message),
    Router(router::Message),
    Shard(shard::Message),
    Balance(balance::Message),
    Admin(admin::Message),
    /// The process awaits the answer before it sends another.
    Handover(HandoverStep, Sender<bool>),
    /// The operator has changed how reactors wait.
    Steering {
        mode: Mode,
        spin_us: u32,
    },
    /// A partition is back, a watcher has lines to send, a peer has work to spare, or the arbiter
    /// has news.
    Wake,
}

/// The steps of a handover, in order. Each is repeated until every reactor says that it is done.
#[derive(Clone)]
pub enum HandoverStep {
    /// Closes the TLS connections that are between requests. Done when none is left.
    CloseTls,
    /// No connection takes another request, and each departs once its replies are sent. Done when
    /// all requests have been executed. No further datagram may be delivered.
    Freeze(Sender<frontend::Departure>),
    /// Each owner gives its partitions up. One that is moving or borrowed is left for the next time.
    Surrender(Sender<(PartitionId, Partition)>),
}
