//! Which thread does what: the policy's wishes, met as far as the supply of cores allows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::parcel::Parcel;
use super::placement::Placement;
use super::supply::Supply;
use super::task::contain;
use super::{Class, Core, CorePolicy, Load, SpawnError, lock};
use crate::SeatState;

/// What a runtime holds and has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The CPUs in use, by seat.
    pub cpus: Vec<usize>,
    /// The cores asked for.
    pub wanted: usize,
    /// Tasks that were spawned and have not ended. One that is moving may count twice.
    pub tasks: usize,
    /// Moves of a task to another thread, since the start.
    pub moved: u64,
    /// Spawns that found the cores full, since the start.
    pub refused: u64,
}

/// Names an exclusive task, whichever seat it is on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tenant(u64);

pub(super) struct Control {
    pub placement: Arc<Placement>,
    pub supply: Box<dyn Supply>,
    /// Rises when the plan changes, so that threads need no lock to see that it has not.
    pub revision: AtomicU64,
    pub moved: AtomicU64,
    next_tenant: AtomicU64,
    plan: Mutex<Plan>,
}

struct Plan {
    policy: Box<dyn CorePolicy>,
    normal_cores: usize,
    requested: usize,
    /// By seat. One at least is `None`, for the normal tasks.
    tenants: Vec<Option<Tenant>>,
    /// What the policy was last offered for normal tasks.
    offered: Vec<Core>,
}

impl Plan {
    fn exclusive_tasks(&self) -> usize {
        self.tenants.iter().flatten().count()
    }

    fn cores_needed(&self) -> usize {
        // Cores go to the lowest seats, so a tenant has one only if all seats below it do.
        let up_to_last_tenant =
            self.tenants.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let sum = self.normal_cores.saturating_add(self.exclusive_tasks());
        sum.clamp(up_to_last_tenant, self.tenants.len())
    }

    /// The seats of the policy's answer, less any that were not offered.
    fn choose(&mut self, class: Class, offered: &[Core]) -> Vec<usize> {
        let chosen = contain(|| self.policy.cores_for(class, offered)).unwrap_or_default();
        chosen.iter().filter(|core| offered.contains(core)).map(|core| core.seat).collect()
    }
}

impl Control {
    pub fn new(
        placement: Arc<Placement>,
        supply: Box<dyn Supply>,
        policy: Box<dyn CorePolicy>,
    ) -> Self {
        let tenants = vec![None; placement.doors.len()];
        let plan = Plan { policy, normal_cores: 1, requested: 0, tenants, offered: Vec::new() };
        let [revision, moved, next_tenant] = [0; 3].map(AtomicU64::new);
        Self { placement, supply, revision, moved, next_tenant, plan: plan.into() }
    }

    /// Asks the policy for a number of cores. `rates` gives a seat's utilisation and load factor.
    pub fn estimate(&self, rates: impl Fn(usize) -> (f64, f64)) {
        let plan = &mut *lock(&self.plan);
        let cores = self.placement.pool.load(Relaxed).count_ones() as usize;
        let limit = plan.tenants.len() - plan.exclusive_tasks();
        let mut load = Load { cores, limit, utilisation: 0.0, load_factor: 0.0 };
        for (utilisation, load_factor) in self.vacant(plan).map(|core| rates(core.seat)) {
            load.utilisation += utilisation;
            load.load_factor += load_factor / cores as f64;
        }
        if let Some(wanted) = contain(|| plan.policy.cores_wanted(&load)) {
            plan.normal_cores = wanted;
        }
        self.apply(plan);
    }

    /// Takes note of cores that came or are going.
    pub fn replan(&self) {
        self.apply(&mut lock(&self.plan));
    }

    fn apply(&self, plan: &mut Plan) {
        let needed = plan.cores_needed();
        if std::mem::replace(&mut plan.requested, needed) != needed {
            self.supply.request(needed);
        }
        let is_away = self.supply.is_away();
        let is_usable = |core: &Core| core.seat < needed && (core.cpu.is_some() || is_away);
        let mut offered: Vec<_> = self.vacant(plan).filter(is_usable).collect();
        if offered.is_empty() {
            offered.extend(self.vacant(plan).next());
        }
        if offered == plan.offered {
            return;
        }
        let pool =
            plan.choose(Class::Normal, &offered).iter().fold(0, |pool, seat| pool | 1 << seat);
        self.placement.pool.store(if pool == 0 { 1 << offered[0].seat } else { pool }, Release);
        plan.offered = offered;
        self.revision.fetch_add(1, Release);
        for door in self.placement.doors.iter().filter(|door| door.inbox.tasks() > 0) {
            door.bell.interrupt();
        }
    }

    fn cpu(&self, seat: usize) -> Option<usize> {
        match self.supply.state(seat) {
            SeatState::Granted { cpu } => Some(cpu),
            SeatState::Recalled { .. } | SeatState::Unmanaged => None,
        }
    }

    fn vacant(&self, plan: &Plan) -> impl Iterator<Item = Core> {
        let seats = (0..plan.tenants.len()).filter(|&seat| plan.tenants[seat].is_none());
        seats.map(|seat| Core { seat, cpu: self.cpu(seat) })
    }

    pub fn new_tenant(&self) -> Tenant {
        Tenant(self.next_tenant.fetch_add(1, Relaxed))
    }

    /// A refused parcel is handed back, since its destructor must not run under the lock.
    pub fn start_exclusive(
        &self,
        tenant: Tenant,
        parcel: Parcel,
    ) -> Result<(), (SpawnError, Parcel)> {
        let plan = &mut *lock(&self.plan);
        let offered: Vec<_> = self.vacant(plan).collect();
        let chosen = (offered.len() > 1).then(|| plan.choose(Class::Exclusive, &offered));
        let Some(&seat) = chosen.as_ref().and_then(|seats| seats.first()) else {
            return Err((SpawnError::NoSpareCore, parcel));
        };
        self.set_tenant(plan, seat, Some(tenant));
        self.placement.doors[seat].send(Class::Exclusive, parcel).map_err(|parcel| {
            self.set_tenant(plan, seat, None);
            (SpawnError::Full, parcel)
        })
    }

    /// Sends the exclusive task of seat `from` to a seat that has a core, if there is one.
    pub fn move_exclusive(&self, from: usize, parcel: Parcel) -> Result<(), Parcel> {
        let plan = &mut *lock(&self.plan);
        let offered: Vec<_> = self.vacant(plan).filter(|core| core.cpu.is_some()).collect();
        let chosen = (!offered.is_empty()).then(|| plan.choose(Class::Exclusive, &offered));
        let Some(&to) = chosen.as_ref().and_then(|seats| seats.first()) else { return Err(parcel) };
        self.swap_tenants(plan, from, to);
        let sent = self.placement.doors[to].send(Class::Exclusive, parcel);
        sent.inspect_err(|_| self.swap_tenants(plan, to, from))
    }

    pub fn end_exclusive(&self, tenant: Tenant) {
        let plan = &mut *lock(&self.plan);
        if let Some(seat) = plan.tenants.iter().position(|&found| found == Some(tenant)) {
            self.set_tenant(plan, seat, None);
        }
    }

    fn set_tenant(&self, plan: &mut Plan, seat: usize, tenant: Option<Tenant>) {
        plan.tenants[seat] = tenant;
        // A seat is barred only while out of the pool, so a spawn that is turned away finds another.
        let inbox = &self.placement.doors[seat].inbox;
        inbox.set_reserved(false);
        self.apply(plan);
        inbox.set_reserved(tenant.is_some());
    }

    fn swap_tenants(&self, plan: &mut Plan, from: usize, to: usize) {
        let tenant = plan.tenants[from].take();
        self.placement.doors[from].inbox.set_reserved(false);
        self.set_tenant(plan, to, tenant);
    }

    pub fn status(&self) -> Status {
        let plan = lock(&self.plan);
        Status {
            cpus: (0..plan.requested).filter_map(|seat| self.cpu(seat)).collect(),
            wanted: plan.requested,
            tasks: (0..plan.tenants.len()).map(|seat| self.placement.tasks(seat)).sum(),
            moved: self.moved.load(Relaxed),
            refused: self.placement.refused.load(Relaxed),
        }
    }
}
