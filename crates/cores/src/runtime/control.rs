//! Which thread does what: the policy's choices, as far as the granted cores allow.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::core_source::CoreSource;
use super::dispatcher::Dispatcher;
use super::packed_task::PackedTask;
use super::task::catch_panic;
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
pub(super) struct ExclusiveId(u64);

pub(super) struct Control {
    pub dispatcher: Arc<Dispatcher>,
    pub core_source: Box<dyn CoreSource>,
    /// Rises when the plan changes, so that threads need no lock to see that it has not.
    pub revision: AtomicU64,
    pub moved: AtomicU64,
    next_exclusive_id: AtomicU64,
    plan: Mutex<SeatPlan>,
}

struct SeatPlan {
    policy: Box<dyn CorePolicy>,
    normal_cores: usize,
    requested: usize,
    /// By seat. One at least is `None`, for the normal tasks.
    exclusive_ids: Vec<Option<ExclusiveId>>,
    /// What the policy was last offered for normal tasks.
    offered: Vec<Core>,
}

impl SeatPlan {
    fn exclusive_tasks(&self) -> usize {
        self.exclusive_ids.iter().flatten().count()
    }

    fn cores_needed(&self) -> usize {
        // Cores go to the lowest seats, so an exclusive task has one only if all seats below it do.
        let up_to_last_exclusive =
            self.exclusive_ids.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let sum = self.normal_cores.saturating_add(self.exclusive_tasks());
        sum.clamp(up_to_last_exclusive, self.exclusive_ids.len())
    }

    /// The seats of the policy's answer, less any that were not offered.
    fn choose(&mut self, class: Class, offered: &[Core]) -> Vec<usize> {
        let chosen = catch_panic(|| self.policy.cores_for(class, offered)).unwrap_or_default();
        chosen.iter().filter(|core| offered.contains(core)).map(|core| core.seat).collect()
    }
}

impl Control {
    pub fn new(
        dispatcher: Arc<Dispatcher>,
        core_source: Box<dyn CoreSource>,
        policy: Box<dyn CorePolicy>,
    ) -> Self {
        let exclusive_ids = vec![None; dispatcher.workers.len()];
        let plan =
            SeatPlan { policy, normal_cores: 1, requested: 0, exclusive_ids, offered: Vec::new() };
        let [revision, moved, next_exclusive_id] = [0; 3].map(AtomicU64::new);
        Self { dispatcher, core_source, revision, moved, next_exclusive_id, plan: plan.into() }
    }

    /// Asks the policy for a number of cores. `rates` gives a seat's utilisation and load factor.
    pub fn estimate(&self, rates: impl Fn(usize) -> (f64, f64)) {
        let plan = &mut *lock(&self.plan);
        let cores = self.dispatcher.pool.load(Relaxed).count_ones() as usize;
        let limit = plan.exclusive_ids.len() - plan.exclusive_tasks();
        let mut load = Load { cores, limit, utilisation: 0.0, load_factor: 0.0 };
        for (utilisation, load_factor) in self.vacant(plan).map(|core| rates(core.seat)) {
            load.utilisation += utilisation;
            load.load_factor += load_factor / cores as f64;
        }
        if let Some(wanted) = catch_panic(|| plan.policy.cores_wanted(&load)) {
            plan.normal_cores = wanted;
        }
        self.apply(plan);
    }

    /// Adapts the plan to cores that came or are going.
    pub fn replan(&self) {
        self.apply(&mut lock(&self.plan));
    }

    fn apply(&self, plan: &mut SeatPlan) {
        let needed = plan.cores_needed();
        if std::mem::replace(&mut plan.requested, needed) != needed {
            self.core_source.request(needed);
        }
        let is_disconnected = self.core_source.is_disconnected();
        let is_usable = |core: &Core| core.seat < needed && (core.cpu.is_some() || is_disconnected);
        let mut offered: Vec<_> = self.vacant(plan).filter(is_usable).collect();
        if offered.is_empty() {
            offered.extend(self.vacant(plan).next());
        }
        if offered == plan.offered {
            return;
        }
        let pool =
            plan.choose(Class::Normal, &offered).iter().fold(0, |pool, seat| pool | 1 << seat);
        self.dispatcher.pool.store(if pool == 0 { 1 << offered[0].seat } else { pool }, Release);
        plan.offered = offered;
        self.revision.fetch_add(1, Release);
        for worker in self.dispatcher.workers.iter().filter(|worker| worker.inbox.tasks() > 0) {
            worker.notifier.interrupt();
        }
    }

    fn cpu(&self, seat: usize) -> Option<usize> {
        match self.core_source.state(seat) {
            SeatState::Granted { cpu } => Some(cpu),
            SeatState::Recalled { .. } | SeatState::Unmanaged => None,
        }
    }

    fn vacant(&self, plan: &SeatPlan) -> impl Iterator<Item = Core> {
        let seats =
            (0..plan.exclusive_ids.len()).filter(|&seat| plan.exclusive_ids[seat].is_none());
        seats.map(|seat| Core { seat, cpu: self.cpu(seat) })
    }

    pub fn new_exclusive_id(&self) -> ExclusiveId {
        ExclusiveId(self.next_exclusive_id.fetch_add(1, Relaxed))
    }

    /// A refused task is handed back, since its destructor must not run under the lock.
    pub fn start_exclusive(
        &self,
        exclusive_id: ExclusiveId,
        packed: PackedTask,
    ) -> Result<(), (SpawnError, PackedTask)> {
        let plan = &mut *lock(&self.plan);
        let offered: Vec<_> = self.vacant(plan).collect();
        let chosen = (offered.len() > 1).then(|| plan.choose(Class::Exclusive, &offered));
        let Some(&seat) = chosen.as_ref().and_then(|seats| seats.first()) else {
            return Err((SpawnError::NoSpareCore, packed));
        };
        self.set_exclusive(plan, seat, Some(exclusive_id));
        self.dispatcher.workers[seat].send(Class::Exclusive, packed).map_err(|packed| {
            self.set_exclusive(plan, seat, None);
            (SpawnError::Full, packed)
        })
    }

    /// Sends the exclusive task of seat `from` to a seat that has a core, if there is one.
    pub fn move_exclusive(&self, from: usize, packed: PackedTask) -> Result<(), PackedTask> {
        let plan = &mut *lock(&self.plan);
        let offered: Vec<_> = self.vacant(plan).filter(|core| core.cpu.is_some()).collect();
        let chosen = (!offered.is_empty()).then(|| plan.choose(Class::Exclusive, &offered));
        let Some(&to) = chosen.as_ref().and_then(|seats| seats.first()) else { return Err(packed) };
        self.reseat_exclusive(plan, from, to);
        let sent = self.dispatcher.workers[to].send(Class::Exclusive, packed);
        sent.inspect_err(|_| self.reseat_exclusive(plan, to, from))
    }

    pub fn end_exclusive(&self, exclusive_id: ExclusiveId) {
        let plan = &mut *lock(&self.plan);
        if let Some(seat) = plan.exclusive_ids.iter().position(|&found| found == Some(exclusive_id))
        {
            self.set_exclusive(plan, seat, None);
        }
    }

    fn set_exclusive(&self, plan: &mut SeatPlan, seat: usize, exclusive_id: Option<ExclusiveId>) {
        plan.exclusive_ids[seat] = exclusive_id;
        // A seat is barred only while out of the pool, so a spawn that is turned away finds another.
        let inbox = &self.dispatcher.workers[seat].inbox;
        inbox.set_reserved(false);
        self.apply(plan);
        inbox.set_reserved(exclusive_id.is_some());
    }

    fn reseat_exclusive(&self, plan: &mut SeatPlan, from: usize, to: usize) {
        let exclusive_id = plan.exclusive_ids[from].take();
        self.dispatcher.workers[from].inbox.set_reserved(false);
        self.set_exclusive(plan, to, exclusive_id);
    }

    pub fn status(&self) -> Status {
        let plan = lock(&self.plan);
        Status {
            cpus: (0..plan.requested).filter_map(|seat| self.cpu(seat)).collect(),
            wanted: plan.requested,
            tasks: (0..plan.exclusive_ids.len()).map(|seat| self.dispatcher.tasks(seat)).sum(),
            moved: self.moved.load(Relaxed),
            refused: self.dispatcher.refused.load(Relaxed),
        }
    }
}
