//! The sockets of high priority, under any driver.
//!
//! A ring, like an epoll set, reports in order of arrival, so a request would wait there behind
//! hundreds of others. These sockets therefore have an epoll set of their own, which each turn
//! asks first, and their replies leave before the rest of the turn begins.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::epoll::EpollTimeout;
use tessera_reactor::{Action, Priority, Reactor};

use crate::epoll::Sockets;
use crate::waking::Wakers;

/// Its descriptor has to end the driver's sleep.
pub(crate) struct Express {
    sockets: Sockets,
    own_actions: Vec<Action>,
    wakers: Wakers,
}

impl Express {
    /// `None` if no listener has high priority.
    pub fn new(reactor: &Reactor, wakers: &Wakers) -> io::Result<Option<Self>> {
        let build = |sockets| Self { sockets, own_actions: Vec::new(), wakers: wakers.clone() };
        reactor.has_priorities().then(|| Sockets::new().map(build)).transpose()
    }

    /// The first part of a turn. Gives how many reads the driver may report after it.
    pub fn serve(&mut self, reactor: &mut Reactor, actions: &mut Vec<Action>) -> io::Result<usize> {
        let reads = reactor.begin_part(Priority::High);
        // Only new events end a sleep, so there is none until the set has been seen empty.
        if self.sockets.poll(reads, EpollTimeout::ZERO)? > 0 {
            reactor.request_turn();
        }
        self.sockets.serve(reactor);
        reactor.finish_high_part(actions);
        self.take(actions, reactor);
        Ok(reactor.begin_part(Priority::Normal))
    }

    /// Does the actions for its sockets, and wakeups, since a peer may hold up one of them.
    pub fn take(&mut self, actions: &mut Vec<Action>, reactor: &mut Reactor) {
        let is_own = |action: &mut Action| {
            action.connection().is_none_or(|id| reactor.priority(id) == Priority::High)
        };
        self.own_actions.extend(actions.extract_if(.., is_own));
        for action in self.own_actions.drain(..) {
            self.sockets.apply(action, reactor, &self.wakers);
        }
    }
}

impl AsFd for Express {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}
