//! Queues for occasional control messages, which any thread may send to any reactor.

use std::sync::Arc;

use crossbeam::channel::{self, Receiver};

use crate::mesh::{Doorbells, ReactorId};

/// Gives the sending side of every reactor's queue, and the receiving sides in the order of ids.
/// The queues are unbounded: the sender of each kind of message bounds how many are under way.
pub fn mailboxes<M: Send + 'static>(reactors: u16) -> (Mailboxes<M>, Vec<Inbox<M>>) {
    let (senders, receivers): (Vec<_>, Vec<_>) =
        (0..reactors).map(|_| channel::unbounded()).unzip();
    let deliver = move |to: ReactorId, message| {
        // This fails only if the reactor is gone, and then the process is ending.
        let _ = senders[to.index()].send(message);
    };
    (Mailboxes(Arc::new(deliver)), receivers.into_iter().map(Inbox).collect())
}

/// Sends messages of type `M` to any reactor.
pub struct Mailboxes<M>(Arc<dyn Fn(ReactorId, M) + Send + Sync>);

impl<M> Clone for Mailboxes<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M: 'static> Mailboxes<M> {
    /// The same queues, for a sender that is to know only one kind of message.
    pub fn of<N: 'static>(&self, wrap: fn(N) -> M) -> Mailboxes<N> {
        let all = self.clone();
        Mailboxes(Arc::new(move |to, message| all.deliver(to, wrap(message))))
    }
}

impl<M> Mailboxes<M> {
    /// The caller must ring the reactor's doorbell afterwards.
    pub fn deliver(&self, to: ReactorId, message: M) {
        (self.0)(to, message);
    }

    /// Delivers and rings. Names the reactor if the caller must now wake it.
    #[must_use]
    pub fn post(&self, to: ReactorId, message: M, doorbells: &Doorbells) -> Option<ReactorId> {
        self.deliver(to, message);
        doorbells.ring(to).then_some(to)
    }
}

/// The receiving side of one reactor's queue.
pub struct Inbox<M>(Receiver<M>);

impl<M> Inbox<M> {
    #[inline]
    pub fn receive(&self) -> Option<M> {
        // Looking first is cheaper than a failed `try_recv`, which fences.
        if self.is_empty() { None } else { self.0.try_recv().ok() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
