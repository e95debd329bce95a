//! Requests on their way to one owner, and their replies on the way back.
//!
//! Both are put together in memory that stays with their reactor, and copied into the batch whole.
//! Small writes to cache lines that the other core has read would each wait for that core.

mod deferred;
mod replies;
mod requests;

use std::sync::Arc;

use tessera_store::Replica;

pub(crate) use self::deferred::DeferredReply;
pub use self::replies::ConnectionId;
pub(crate) use self::replies::{Replies, ReplyRun, ReplySink, Ticket};
pub(crate) use self::requests::{Job, JobView, Requests};
use crate::buffers::Reusable;

#[derive(Default)]
pub(crate) struct Batch {
    /// Counts the batches of its lane.
    pub number: u64,
    pub requests: Requests,
    pub replies: Replies,
    /// What the owner has kept, and will answer later.
    pub late: Vec<LatePiece>,
    /// The number of a job whose key is hot. The origin asks for a replica of its item.
    pub hot_job: Option<usize>,
    /// The owner's answer to that.
    pub replica: Option<Arc<Replica>>,
}

/// Requests of one connection that have left their batch in order to wait.
pub(crate) struct LatePiece {
    pub connection: ConnectionId,
    /// The memory that they hold.
    pub bytes: usize,
}

impl Reusable for Batch {
    fn clear(&mut self) {
        self.late.clear();
        self.requests.clear();
        self.replies.clear();
    }

    fn heap_bytes(&self) -> usize {
        self.requests.heap_bytes() + self.replies.heap_bytes()
    }
}
