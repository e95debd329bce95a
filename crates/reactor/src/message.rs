//! Control messages: everything that is sent to a reactor other than a batch of requests.

use tessera_steering::Mode;

use crate::{admin, balance, frontend, router, shard};

/// Each part is given mailboxes for its own variant only, and so can talk only to the same part of
/// other reactors. The queue has no bound of its own: each part says what bounds its messages.
pub(crate) enum ControlMessage {
    Frontend(frontend::Message),
    Router(router::Message),
    Shard(shard::Message),
    Balance(balance::Message),
    Admin(admin::Message),
    /// The operator has changed how reactors wait.
    Steering {
        mode: Mode,
        spin_us: u32,
    },
    /// A partition is back, a watcher has lines to send, a peer has work to spare, or the arbiter
    /// has news.
    Wake,
}
