//! Who holds which core, and what must change. It knows nothing of sockets, threads or the clock.

mod division;
mod layout;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tessera_cores::protocol::{LEVELS, Word};
use tessera_host::Cpus;

pub use division::Cap;
use division::{Claim, divide};
pub use layout::Layout;

/// Rises with each client, so the oldest comes first.
pub type ClientId = u64;

pub struct Ledger {
    pub layout: Layout,
    grace: Duration,
    free: BTreeSet<usize>,
    accounts: BTreeMap<ClientId, Account>,
    grants: u32,
}

pub struct Account {
    user: u32,
    pub cap: Cap,
    pub wanted: [u8; LEVELS],
    /// How often a core had to be taken from it.
    pub forced: u64,
    seats: Vec<Seat>,
}

#[derive(Clone, Copy, Default)]
struct Seat {
    is_occupied: bool,
    hold: Option<Hold>,
}

#[derive(Clone, Copy)]
struct Hold {
    cpu: usize,
    grant: Word,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Granted,
    /// A recall is never withdrawn: the holder may have begun to leave.
    Recalled {
        deadline: Instant,
    },
    Returned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub client: ClientId,
    pub seat: usize,
    pub cpu: usize,
    /// What the seat is to show.
    pub word: Word,
}

/// To be carried out in order, so that the granted seats are a prefix at every moment.
#[derive(Debug, Default)]
pub struct Plan {
    /// Recalls, and grants that have ended.
    pub losses: Vec<Step>,
    pub grants: Vec<Step>,
}

impl Ledger {
    pub fn new(layout: Layout, grace: Duration) -> Self {
        let free = layout.grantable.iter().collect();
        Self { layout, grace, free, accounts: BTreeMap::new(), grants: 0 }
    }

    pub fn open(&mut self, client: ClientId, user: u32, cap: Cap, seats: usize) {
        let seats = vec![Seat::default(); seats];
        self.accounts.insert(client, Account { user, cap, wanted: [0; LEVELS], forced: 0, seats });
    }

    /// Returns the CPUs that this frees.
    pub fn close(&mut self, client: ClientId) -> Vec<usize> {
        let cpus = Vec::from_iter(self.accounts.remove(&client).iter().flat_map(Account::cpus));
        self.free.extend(&cpus);
        cpus
    }

    pub fn account(&self, client: ClientId) -> &Account {
        &self.accounts[&client]
    }

    pub fn account_mut(&mut self, client: ClientId) -> &mut Account {
        self.accounts.get_mut(&client).expect("every member has an account")
    }

    pub fn unmanaged(&self) -> Cpus {
        let is_unmanaged = |cpu| self.free.contains(&cpu) || !self.layout.grantable.contains(cpu);
        self.layout.usable.filter(is_unmanaged).expect("one CPU is never granted")
    }

    /// When [`Self::settle`] is due, even if nothing changes.
    pub fn deadline(&self) -> Option<Instant> {
        let deadline = |hold: &Hold| match hold.stage {
            Stage::Recalled { deadline } => Some(deadline),
            _ => None,
        };
        self.accounts.values().flat_map(Account::holds).filter_map(deadline).min()
    }

    pub fn settle(&mut self, now: Instant) -> Plan {
        let claims = Vec::from_iter(self.accounts.values().map(Account::claim));
        let shares = divide(self.layout.grantable.count(), &claims);
        let shares = Vec::from_iter(self.accounts.keys().copied().zip(shares));
        let mut plan = Plan::default();
        for &(client, share) in &shares {
            self.take_back(client, share, now, &mut plan.losses);
        }
        // While recalls are pending, what is free goes to the most urgent.
        let mut shares = shares;
        shares.sort_by_key(|(client, _)| std::cmp::Reverse(self.accounts[client].urgency()));
        for (client, share) in shares {
            while let Some(grant) = self.grant_one(client, share) {
                plan.grants.push(grant);
            }
        }
        plan
    }

    fn take_back(&mut self, client: ClientId, share: usize, now: Instant, steps: &mut Vec<Step>) {
        let account = self.accounts.get_mut(&client).expect("it has a share");
        let kept = account.holds().filter(|hold| hold.stage != Stage::Returned).count();
        let mut unwanted = kept.saturating_sub(account.wanted.map(usize::from).iter().sum());
        let last_due = account.due_seats(share).last();
        for (seat, place) in account.seats.iter_mut().enumerate().rev() {
            let Some(hold) = &mut place.hold else { continue };
            let cpu = hold.cpu;
            match hold.stage {
                Stage::Returned => {}
                _ if unwanted > 0 => unwanted -= 1,
                Stage::Recalled { deadline } if deadline <= now => account.forced += 1,
                Stage::Granted if Some(seat) > last_due => {
                    hold.stage = Stage::Recalled { deadline: now + self.grace };
                    steps.push(Step { client, seat, cpu, word: hold.grant.recalled() });
                    continue;
                }
                _ => continue,
            }
            steps.push(Step { client, seat, cpu, word: hold.grant.ended() });
            self.free.insert(cpu);
            place.hold = None;
        }
    }

    fn grant_one(&mut self, client: ClientId, share: usize) -> Option<Step> {
        let account = &self.accounts[&client];
        let stage = |seat: usize| Some(account.seats[seat].hold?.stage);
        let seat = account.due_seats(share).find(|&seat| stage(seat) != Some(Stage::Granted))?;
        let held = Vec::from_iter(account.cpus());
        // Recalled cores still count, or a limit would be passed for a moment.
        let of_user = self.accounts.values().filter(|other| other.user == account.user);
        let is_capped = of_user.flat_map(Account::holds).count() >= account.cap.cores;
        if stage(seat).is_some() || held.len() >= share || is_capped {
            return None;
        }
        let cpu = self.layout.choose(&self.free, &held)?;
        self.free.remove(&cpu);
        self.grants = self.grants.wrapping_add(1);
        let grant = Word::granted(cpu, self.grants);
        self.account_mut(client).seats[seat].hold =
            Some(Hold { cpu, grant, stage: Stage::Granted });
        Some(Step { client, seat, cpu, word: grant })
    }
}

impl Account {
    pub fn occupy(&mut self, seat: usize) {
        self.seats[seat].is_occupied = true;
    }

    pub fn vacate(&mut self, seat: usize) {
        let seat = &mut self.seats[seat];
        seat.is_occupied = false;
        seat.hold.iter_mut().for_each(|hold| hold.stage = Stage::Returned);
    }

    /// Takes the core back if the client says that this very grant has ended.
    pub fn hear(&mut self, seat: usize, word: Word) {
        if let Some(hold) = self.seats[seat].hold.as_mut().filter(|x| x.grant.ended() == word) {
            hold.stage = Stage::Returned;
        }
    }

    pub fn cpus(&self) -> impl Iterator<Item = usize> {
        self.holds().map(|hold| hold.cpu)
    }

    pub fn threads(&self) -> usize {
        self.due_seats(usize::MAX).count()
    }

    fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.seats.iter().filter_map(|seat| seat.hold.as_ref())
    }

    fn due_seats(&self, share: usize) -> impl Iterator<Item = usize> {
        (0..self.seats.len()).filter(|&seat| self.seats[seat].is_occupied).take(share)
    }

    fn urgency(&self) -> Option<usize> {
        Some(self.wanted.iter().rposition(|&cores| cores > 0)?.min(self.cap.priority.into()))
    }

    fn claim(&self) -> Claim {
        let held = self.holds().filter(|hold| hold.stage == Stage::Granted).count();
        Claim { user: self.user, cap: self.cap, wanted: self.wanted, threads: self.threads(), held }
    }
}
