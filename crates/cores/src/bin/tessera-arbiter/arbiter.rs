//! Applies the allocator's decisions to the clients and their threads.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Instant;

use tessera_cores::SeatState;
use tessera_cores::protocol::{Channel, Page, ToClient, Wishes, Word};
use tessera_host::Failure;

use crate::allocator::{Cap, Changes, ClientId, CoreAllocator, SeatChange};
use crate::limited_log;
use crate::placement::Placement;
use crate::process::Process;
use crate::session::{ClientSession, SeatContext};

pub struct Arbiter {
    pub allocator: CoreAllocator,
    pub placement: Box<dyn Placement>,
    pub sessions: BTreeMap<ClientId, ClientSession>,
    admitted: ClientId,
}

impl Arbiter {
    pub fn new(allocator: CoreAllocator, placement: Box<dyn Placement>) -> Self {
        Self { allocator, placement, sessions: BTreeMap::new(), admitted: 0 }
    }

    pub fn admit(&mut self, channel: Channel, process: Rc<Process>, cap: Cap, seats: usize) {
        let page = Page::create().map_err(|cause| format!("it cannot share a page: {cause}"));
        let (page, file) =
            match page.and_then(|page| self.placement.add_process(&process).map(|()| page)) {
                Ok(page) => page,
                Err(reason) => {
                    return refuse(&channel, &format_args!("process {}", process.id), reason);
                }
            };
        let welcome = ToClient::Welcome { is_exclusive: self.placement.cgroup().is_some() };
        // If it has gone already, the next turn finds out.
        _ = channel.send(&welcome.encode(), Some(file.as_fd()));
        self.admitted += 1;
        self.allocator.open(self.admitted, process.user, cap, seats);
        let session = ClientSession::new(channel, page, process, seats);
        limited_log::info(format_args!("{session} has joined"));
        self.sessions.insert(self.admitted, session);
    }

    pub fn apply_wishes(&mut self, client: ClientId, wishes: &Wishes) {
        let (session, mut context) = self.session(client);
        if wishes.seats.len() != session.seats() {
            return self.disconnect(client, Some("its number of seats has changed".into()));
        }
        context.allocation.wanted = wishes.cores;
        session.update_seats(&wishes.seats, &mut context);
    }

    /// With a reason, the client is refused and told why.
    pub fn disconnect(&mut self, client: ClientId, reason: Option<String>) {
        let (session, mut context) = self.session(client);
        for seat in (0..session.seats()).rev() {
            session.page.set(seat, Word::default());
            session.vacate(seat, &mut context);
        }
        let session = self.sessions.remove(&client).expect("it was there a moment ago");
        self.allocator.close(client).into_iter().for_each(|cpu| self.placement.clear(cpu));
        if !self.sessions.values().any(|other| other.process.id == session.process.id) {
            self.placement.remove_process(&session.process);
        }
        match reason {
            Some(reason) => refuse(&session.channel, &session, reason),
            None => limited_log::info(format_args!("process {} has left", session.process.id)),
        }
    }

    /// Goes on looking for threads. Returns whether there is more to do.
    pub fn search(&mut self) -> bool {
        for (&client, session) in self.sessions.iter_mut().filter(|x| x.1.is_searching()) {
            let allocation = self.allocator.allocation_mut(client);
            session.search(&mut SeatContext { allocation, placement: &mut *self.placement });
        }
        self.sessions.values().any(ClientSession::is_searching)
    }

    /// Finds threads and processes that have ended without a message.
    pub fn run_maintenance(&mut self) {
        for client in Vec::from_iter(self.sessions.keys().copied()) {
            let (session, mut context) = self.session(client);
            session.vacate_ended_threads(&mut context);
            if !session.process.is_alive() {
                self.disconnect(client, None);
            }
        }
        self.placement.run_maintenance();
    }

    pub fn reallocate(&mut self) {
        // Each failure removes a thread or a client, so this ends.
        loop {
            let changes = self.allocator.reallocate(Instant::now());
            let failures = self.apply(&changes);
            if failures.is_empty() {
                return;
            }
            for (SeatChange { client, seat, cpu, .. }, cause) in failures {
                if cause.raw_os_error() == Some(libc::ESRCH) {
                    let (session, mut context) = self.session(client);
                    // Its later grants were held back, to keep the prefix, and must be made anew.
                    for later in changes.grants.iter().filter(|change| change.client == client) {
                        if later.seat > seat {
                            context.allocation.on_seat_report(later.seat, later.word.ended());
                        }
                    }
                    session.vacate(seat, &mut context);
                } else {
                    let remedy =
                        "run the arbiter as root, and let the client's cpuset have that CPU";
                    let reason = format!("its thread cannot move to CPU {cpu}: {cause}; {remedy}");
                    self.disconnect(client, Some(reason));
                }
            }
        }
    }

    /// Returns the first grant that failed for each client.
    fn apply(&mut self, Changes { losses, grants }: &Changes) -> Vec<(SeatChange, io::Error)> {
        // Moving threads can take milliseconds, which must not come out of a recall's grace.
        for change in losses {
            self.sessions[&change.client].page.set(change.seat, change.word);
        }
        self.notify(losses);
        for change in losses.iter().filter(|change| change.word.state() == SeatState::Unmanaged) {
            self.placement.clear(change.cpu);
        }
        self.placement.leave_unmanaged(self.allocator.unmanaged());

        let mut failures = Vec::<(SeatChange, _)>::new();
        for change in grants {
            if failures.iter().any(|(failed, _)| failed.client == change.client) {
                continue;
            }
            let session = &self.sessions[&change.client];
            let thread = session.thread(change.seat).expect("only occupied seats get a core");
            match self.placement.pin(thread, change.cpu) {
                Ok(()) => {
                    session.page.set(change.seat, change.word);
                    session.page.wake(change.seat);
                }
                Err(cause) => failures.push((*change, cause)),
            }
        }
        self.notify(grants);
        failures
    }

    fn notify(&self, changes: &[SeatChange]) {
        for client in BTreeSet::from_iter(changes.iter().map(|change| change.client)) {
            // A full socket already holds such a message.
            _ = self.sessions[&client].channel.send(&ToClient::Changed.encode(), None);
        }
    }

    pub fn stop(mut self) -> Result<(), Failure> {
        while let Some((&client, _)) = self.sessions.first_key_value() {
            self.disconnect(client, None);
        }
        self.placement.restore()
    }

    fn session(&mut self, client: ClientId) -> (&mut ClientSession, SeatContext<'_>) {
        let allocation = self.allocator.allocation_mut(client);
        let session = self.sessions.get_mut(&client).expect("every allocation has a session");
        (session, SeatContext { allocation, placement: &mut *self.placement })
    }
}

pub fn refuse(channel: &Channel, who: &dyn std::fmt::Display, reason: String) {
    limited_log::warn(format_args!("refusing {who}: {reason}"));
    _ = channel.send(&ToClient::Refused(reason).encode(), None);
}
