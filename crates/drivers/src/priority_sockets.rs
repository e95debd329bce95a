//! The sockets of high priority, under any back end.
//!
//! A ring, like an epoll set, reports in order of arrival, so a request would wait there behind
//! hundreds of others. These sockets therefore have an epoll set of their own, which each turn
//! polls first, and their replies leave before the rest of the turn begins.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::epoll::EpollTimeout;
use tessera_reactor::{Action, Priority, Reactor};

use crate::actions::perform;
use crate::epoll::EpollSockets;
use crate::wakeup::Wakers;

/// The back end must watch its descriptor, so that these sockets end a sleep too.
pub(crate) struct PrioritySockets<'a> {
    sockets: EpollSockets,
    own_actions: Vec<Action>,
    wakers: &'a Wakers,
}

impl<'a> PrioritySockets<'a> {
    pub fn new(wakers: &'a Wakers) -> io::Result<Self> {
        Ok(Self { sockets: EpollSockets::new()?, own_actions: Vec::new(), wakers })
    }

    /// Runs the first pass of a turn. Gives how many reads the back end may report after it.
    pub fn serve(&mut self, actions: &mut Vec<Action>, reactor: &mut Reactor) -> io::Result<usize> {
        let reads = reactor.begin_pass(Priority::High);
        // Only new events end a sleep, so the reactor stays awake until the set is found empty.
        if self.sockets.poll(reads, EpollTimeout::ZERO)? > 0 {
            reactor.request_turn();
        }
        self.sockets.serve(reactor);
        reactor.finish_priority_pass(actions);
        self.perform_own(actions, reactor);
        Ok(reactor.begin_pass(Priority::Normal))
    }

    /// Removes the actions for these sockets from the list, and performs them. It takes the wakeups
    /// too, since a request of high priority may be waiting for that peer.
    pub fn perform_own(&mut self, actions: &mut Vec<Action>, reactor: &mut Reactor) {
        let is_own = |action: &mut Action| match action.connection() {
            Some(id) => reactor.priority(id) == Priority::High,
            None => matches!(action, Action::Wake(_)),
        };
        self.own_actions.extend(actions.extract_if(.., is_own));
        perform(&mut self.own_actions, &mut self.sockets, reactor, self.wakers, None);
    }
}

impl AsFd for PrioritySockets<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}
