//! Who holds which core, and what must change. It knows nothing of sockets, threads or the clock.

mod layout;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tessera_cores::protocol::{LEVELS, Word};
use tessera_host::Cpus;

pub use layout::CpuLayout;
pub use shares::Cap;
use shares::{Claim, divide};

/// Rises with each client, so the oldest comes first.
pub type ClientId = u64;

pub struct CoreAllocator {
    pub layout: CpuLayout,
    grace: Duration,
    free: BTreeSet<usize>,
    allocations: BTreeMap<ClientId, Allocation>,
    last_serial: u32,
}

/// What one client wants and holds.
pub struct Allocation {
    user: u32,
    pub cap: Cap,
    pub wanted: [u8; LEVELS],
    /// How often a core had to be taken from it.
    pub forced: u64,
    seats: Vec<SeatAllocation>,
}

#[derive(Clone, Copy, Default)]
struct SeatAllocation {
    is_occupied: bool,
    grant: Option<Grant>,
}

#[derive(Clone, Copy)]
struct Grant {
    cpu: usize,
    word: Word,
    state: GrantState,
}

#[derive(Clone, Copy, PartialEq)]
enum GrantState {
    Granted,
    /// A recall is never withdrawn: the holder may have begun to leave.
    Recalled {
        deadline: Instant,
    },
    Returned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeatChange {
    pub client: ClientId,
    pub seat: usize,
    pub cpu: usize,
    /// What the seat is to show.
    pub word: Word,
}

/// To be carried out in order, so that the granted seats are a prefix at every moment.
#[derive(Debug, Default)]
pub struct Changes {
    /// Recalls, and grants that have ended.
    pub losses: Vec<SeatChange>,
    pub grants: Vec<SeatChange>,
}

impl CoreAllocator {
    pub fn new(layout: CpuLayout, grace: Duration) -> Self {
        let free = layout.grantable.iter().collect();
        Self { layout, grace, free, allocations: BTreeMap::new(), last_serial: 0 }
    }

    pub fn open(&mut self, client: ClientId, user: u32, cap: Cap, seats: usize) {
        let seats = vec![SeatAllocation::default(); seats];
        self.allocations
            .insert(client, Allocation { user, cap, wanted: [0; LEVELS], forced: 0, seats });
    }

    /// Returns the CPUs that this frees.
    pub fn close(&mut self, client: ClientId) -> Vec<usize> {
        let cpus =
            Vec::from_iter(self.allocations.remove(&client).iter().flat_map(Allocation::cpus));
        self.free.extend(&cpus);
        cpus
    }

    pub fn allocation(&self, client: ClientId) -> &Allocation {
        &self.allocations[&client]
    }

    pub fn allocation_mut(&mut self, client: ClientId) -> &mut Allocation {
        self.allocations.get_mut(&client).expect("every session has an allocation")
    }

    pub fn unmanaged(&self) -> Cpus {
        let is_unmanaged = |cpu| self.free.contains(&cpu) || !self.layout.grantable.contains(cpu);
        self.layout.usable.filter(is_unmanaged).expect("one CPU is never granted")
    }

    /// When [`Self::reallocate`] is due, even if nothing changes.
    pub fn deadline(&self) -> Option<Instant> {
        let deadline = |grant: &Grant| match grant.state {
            GrantState::Recalled { deadline } => Some(deadline),
            _ => None,
        };
        self.allocations.values().flat_map(Allocation::grants).filter_map(deadline).min()
    }

    pub fn reallocate(&mut self, now: Instant) -> Changes {
        let claims = Vec::from_iter(self.allocations.values().map(Allocation::claim));
        let shares = divide(self.layout.grantable.count(), &claims);
        let shares = Vec::from_iter(self.allocations.keys().copied().zip(shares));
        let mut changes = Changes::default();
        for &(client, share) in &shares {
            self.take_back(client, share, now, &mut changes.losses);
        }
        // While recalls are pending, what is free goes to the most urgent.
        let mut shares = shares;
        shares.sort_by_key(|(client, _)| std::cmp::Reverse(self.allocations[client].urgency()));
        for (client, share) in shares {
            while let Some(change) = self.grant_one(client, share) {
                changes.grants.push(change);
            }
        }
        changes
    }

    fn take_back(
        &mut self,
        client: ClientId,
        share: usize,
        now: Instant,
        changes: &mut Vec<SeatChange>,
    ) {
        let allocation = self.allocations.get_mut(&client).expect("it has a share");
        let kept = allocation.grants().filter(|grant| grant.state != GrantState::Returned).count();
        let mut unwanted = kept.saturating_sub(allocation.wanted.map(usize::from).iter().sum());
        let last_due = allocation.due_seats(share).last();
        for (seat, place) in allocation.seats.iter_mut().enumerate().rev() {
            let Some(grant) = &mut place.grant else { continue };
            let cpu = grant.cpu;
            match grant.state {
                GrantState::Returned => {}
                _ if unwanted > 0 => unwanted -= 1,
                GrantState::Recalled { deadline } if deadline <= now => allocation.forced += 1,
                GrantState::Granted if Some(seat) > last_due => {
                    grant.state = GrantState::Recalled { deadline: now + self.grace };
                    changes.push(SeatChange { client, seat, cpu, word: grant.word.recalled() });
                    continue;
                }
                _ => continue,
            }
            changes.push(SeatChange { client, seat, cpu, word: grant.word.ended() });
            self.free.insert(cpu);
            place.grant = None;
        }
    }

    fn grant_one(&mut self, client: ClientId, share: usize) -> Option<SeatChange> {
        let allocation = &self.allocations[&client];
        let state = |seat: usize| Some(allocation.seats[seat].grant?.state);
        let seat =
            allocation.due_seats(share).find(|&seat| state(seat) != Some(GrantState::Granted))?;
        let held = Vec::from_iter(allocation.cpus());
        // Recalled cores still count, or a limit would be passed for a moment.
        let of_user = self.allocations.values().filter(|other| other.user == allocation.user);
        let is_capped = of_user.flat_map(Allocation::grants).count() >= allocation.cap.cores;
        if state(seat).is_some() || held.len() >= share || is_capped {
            return None;
        }
        let cpu = self.layout.choose(&self.free, &held)?;
        self.free.remove(&cpu);
        self.last_serial = self.last_serial.wrapping_add(1);
        let word = Word::granted(cpu, self.last_serial);
        self.allocation_mut(client).seats[seat].grant =
            Some(Grant { cpu, word, state: GrantState::Granted });
        Some(SeatChange { client, seat, cpu, word })
    }
}

impl Allocation {
    pub fn occupy(&mut self, seat: usize) {
        self.seats[seat].is_occupied = true;
    }

    pub fn vacate(&mut self, seat: usize) {
        let seat = &mut self.seats[seat];
        seat.is_occupied = false;
        seat.grant.iter_mut().for_each(|grant| grant.state = GrantState::Returned);
    }

    /// Takes the core back if the client says that this very grant has ended.
    pub fn on_seat_report(&mut self, seat: usize, word: Word) {
        if let Some(grant) = self.seats[seat].grant.as_mut().filter(|x| x.word.ended() == word) {
            grant.state = GrantState::Returned;
        }
    }

    pub fn cpus(&self) -> impl Iterator<Item = usize> {
        self.grants().map(|grant| grant.cpu)
    }

    pub fn threads(&self) -> usize {
        self.due_seats(usize::MAX).count()
    }

    fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.seats.iter().filter_map(|seat| seat.grant.as_ref())
    }

    fn due_seats(&self, share: usize) -> impl Iterator<Item = usize> {
        (0..self.seats.len()).filter(|&seat| self.seats[seat].is_occupied).take(share)
    }

    fn urgency(&self) -> Option<usize> {
        Some(self.wanted.iter().rposition(|&cores| cores > 0)?.min(self.cap.priority.into()))
    }

    fn claim(&self) -> Claim {
        let held = self.grants().filter(|grant| grant.state == GrantState::Granted).count();
        Claim { user: self.user, cap: self.cap, wanted: self.wanted, threads: self.threads(), held }
    }
}
