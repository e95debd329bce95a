//! Carries out the ledger's plans for the members.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Instant;

use tessera_cores::SeatState;
use tessera_cores::protocol::{Channel, Page, ToClient, Wishes, Word};
use tessera_host::Failure;

use crate::journal;
use crate::ledger::{Cap, ClientId, Ledger, Plan, Step};
use crate::member::{Books, Member};
use crate::placement::Placement;
use crate::process::Process;

pub struct Arbiter {
    pub ledger: Ledger,
    pub placement: Box<dyn Placement>,
    pub members: BTreeMap<ClientId, Member>,
    admitted: ClientId,
}

impl Arbiter {
    pub fn new(ledger: Ledger, placement: Box<dyn Placement>) -> Self {
        Self { ledger, placement, members: BTreeMap::new(), admitted: 0 }
    }

    pub fn admit(&mut self, channel: Channel, process: Rc<Process>, cap: Cap, seats: usize) {
        let page = Page::create().map_err(|cause| format!("it cannot share a page: {cause}"));
        let (page, file) = match page.and_then(|page| self.placement.adopt(&process).map(|()| page))
        {
            Ok(page) => page,
            Err(reason) => {
                return refuse(&channel, &format_args!("process {}", process.id), reason);
            }
        };
        let welcome = ToClient::Welcome { is_exclusive: self.placement.cgroup().is_some() };
        // If it has gone already, the next turn finds out.
        _ = channel.send(&welcome.encode(), Some(file.as_fd()));
        self.admitted += 1;
        self.ledger.open(self.admitted, process.user, cap, seats);
        let member = Member::new(channel, page, process, seats);
        journal::info(format_args!("{member} has joined"));
        self.members.insert(self.admitted, member);
    }

    pub fn hear(&mut self, client: ClientId, wishes: &Wishes) {
        let (member, mut books) = self.member(client);
        if wishes.seats.len() != member.seats() {
            return self.dismiss(client, Some("its number of seats has changed".into()));
        }
        books.account.wanted = wishes.cores;
        member.reseat(&wishes.seats, &mut books);
    }

    /// With a reason, the client is being thrown out.
    pub fn dismiss(&mut self, client: ClientId, reason: Option<String>) {
        let (member, mut books) = self.member(client);
        for seat in (0..member.seats()).rev() {
            member.page.set(seat, Word::default());
            member.vacate(seat, &mut books);
        }
        let member = self.members.remove(&client).expect("it was there a moment ago");
        self.ledger.close(client).into_iter().for_each(|cpu| self.placement.clear(cpu));
        if !self.members.values().any(|other| other.process.id == member.process.id) {
            self.placement.disown(&member.process);
        }
        match reason {
            Some(reason) => refuse(&member.channel, &member, reason),
            None => journal::info(format_args!("process {} has left", member.process.id)),
        }
    }

    /// Goes on looking for threads. Returns whether there is more to do.
    pub fn search(&mut self) -> bool {
        for (&client, member) in self.members.iter_mut().filter(|x| x.1.is_searching()) {
            let account = self.ledger.account_mut(client);
            member.search(&mut Books { account, placement: &mut *self.placement });
        }
        self.members.values().any(Member::is_searching)
    }

    /// Notices what no message tells of.
    pub fn tidy(&mut self) {
        for client in Vec::from_iter(self.members.keys().copied()) {
            let (member, mut books) = self.member(client);
            member.vacate_the_dead(&mut books);
            if !member.process.is_alive() {
                self.dismiss(client, None);
            }
        }
        self.placement.tidy();
    }

    pub fn settle(&mut self) {
        // Each failure removes a thread or a member, so this ends.
        loop {
            let plan = self.ledger.settle(Instant::now());
            let failures = self.carry_out(&plan);
            if failures.is_empty() {
                return;
            }
            for (Step { client, seat, cpu, .. }, cause) in failures {
                if cause.raw_os_error() == Some(libc::ESRCH) {
                    let (member, mut books) = self.member(client);
                    // Its later grants were held back, to keep the prefix, and must be made anew.
                    for later in plan.grants.iter().filter(|step| step.client == client) {
                        if later.seat > seat {
                            books.account.hear(later.seat, later.word.ended());
                        }
                    }
                    member.vacate(seat, &mut books);
                } else {
                    let remedy =
                        "run the arbiter as root, and let the client's cpuset have that CPU";
                    let reason = format!("its thread cannot move to CPU {cpu}: {cause}; {remedy}");
                    self.dismiss(client, Some(reason));
                }
            }
        }
    }

    /// Returns the first grant that failed for each client.
    fn carry_out(&mut self, Plan { losses, grants }: &Plan) -> Vec<(Step, io::Error)> {
        // Moving threads can take milliseconds, which must not come out of a recall's grace.
        for step in losses {
            self.members[&step.client].page.set(step.seat, step.word);
        }
        self.notify(losses);
        for step in losses.iter().filter(|step| step.word.state() == SeatState::Unmanaged) {
            self.placement.clear(step.cpu);
        }
        self.placement.leave_unmanaged(self.ledger.unmanaged());

        let mut failures = Vec::<(Step, _)>::new();
        for step in grants {
            if failures.iter().any(|(failed, _)| failed.client == step.client) {
                continue;
            }
            let member = &self.members[&step.client];
            let thread = member.thread(step.seat).expect("only occupied seats get a core");
            match self.placement.pin(thread, step.cpu) {
                Ok(()) => {
                    member.page.set(step.seat, step.word);
                    member.page.wake(step.seat);
                }
                Err(cause) => failures.push((*step, cause)),
            }
        }
        self.notify(grants);
        failures
    }

    fn notify(&self, steps: &[Step]) {
        for client in BTreeSet::from_iter(steps.iter().map(|step| step.client)) {
            // A full socket holds such news already.
            _ = self.members[&client].channel.send(&ToClient::Changed.encode(), None);
        }
    }

    pub fn stop(mut self) -> Result<(), Failure> {
        while let Some((&client, _)) = self.members.first_key_value() {
            self.dismiss(client, None);
        }
        self.placement.restore()
    }

    fn member(&mut self, client: ClientId) -> (&mut Member, Books<'_>) {
        let account = self.ledger.account_mut(client);
        let member = self.members.get_mut(&client).expect("every account has a member");
        (member, Books { account, placement: &mut *self.placement })
    }
}

pub fn refuse(channel: &Channel, who: &dyn std::fmt::Display, reason: String) {
    journal::warn(format_args!("refusing {who}: {reason}"));
    _ = channel.send(&ToClient::Refused(reason).encode(), None);
}
