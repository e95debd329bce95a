//! How the process reads and adjusts its reactors while they serve.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_steering::{Mailboxes, Mode, ReactorId, Released};
use tessera_store::{Eviction, Namespace, PartitionId};

use crate::admin::{self, Reading};
use crate::frontend::{self, Phase};
use crate::message::ControlMessage;
use crate::shard;
use crate::shared::{AUTOSCALER, CoreGrant, Shared};

/// The caller must wake the reactors that a method gives.
#[derive(Clone)]
pub struct ControlHandle {
    pub(super) shared: Arc<Shared>,
    mailboxes: Mailboxes<ControlMessage>,
}

impl ControlHandle {
    pub(crate) fn new(shared: Arc<Shared>, mailboxes: Mailboxes<ControlMessage>) -> Self {
        Self { shared, mailboxes }
    }

    /// A reactor calls `deliver` once all have answered. Await that before asking again.
    #[must_use]
    pub fn read(&self, deliver: impl FnOnce(Reading) + Send + 'static) -> Option<ReactorId> {
        self.post(ReactorId(0), ControlMessage::Admin(admin::Message::read_stats(deliver)))
    }

    /// The Unix time at which the drivers' clock read zero.
    pub fn started(&self) -> Duration {
        self.shared.options.started
    }

    /// By reactor: the time of a recent turn. Even an idle one renews it each second.
    pub fn heartbeats_ns(&self) -> impl Iterator<Item = u64> {
        self.shared.heartbeats_ns.iter().map(|heartbeat| heartbeat.load(Relaxed))
    }

    /// `None` if the memory limit is fixed.
    pub fn memory_range(&self) -> Option<RangeInclusive<usize>> {
        self.shared.memory_range()
    }

    /// `bytes` must be within [`Self::memory_range`].
    pub fn set_memory(&self, bytes: usize) {
        self.shared.pool.set_limit(bytes);
    }

    pub fn set_eviction(&self, eviction: Eviction) {
        self.shared.pool.set_eviction(eviction);
    }

    /// What the limit is now, which `cache_memlimit` may have changed.
    pub fn memory_bytes(&self) -> usize {
        self.shared.pool.limit_bytes()
    }

    /// The prefixes must differ, and not be empty.
    #[must_use]
    pub fn set_namespaces(&self, namespaces: &[Namespace]) -> Vec<ReactorId> {
        self.shared.pool.set_namespaces(namespaces);
        self.post_to_all(|| ControlMessage::Shard(shard::Message::Maintain))
    }

    pub fn set_flash_tuning(&self, tuning: tessera_flash::Tuning) {
        self.shared.pool.flash().inspect(|flash| flash.set_tuning(tuning));
    }

    /// A reactor that is awake sees for itself what the arbiter has changed.
    #[must_use]
    pub fn grants_changed(&self) -> Vec<ReactorId> {
        let is_recalled =
            |one| self.shared.arbiter().is_some_and(|by| by.grant(one) == CoreGrant::Recalled);
        let concerned = self.reactors().filter(|&one| one == AUTOSCALER || is_recalled(one));
        concerned.filter_map(|one| self.post(one, ControlMessage::Wake)).collect()
    }

    #[must_use]
    pub fn set_steering(&self, mode: Mode, spin_us: u32) -> Vec<ReactorId> {
        self.post_to_all(|| ControlMessage::Steering { mode, spin_us })
    }

    /// Each connection is closed once what it has sent so far is answered. Call it again while any
    /// is left, since no event tells when replies have been delivered.
    #[must_use]
    pub fn drain(&self) -> Vec<ReactorId> {
        self.post_to_all(|| ControlMessage::Frontend(frontend::Message::Phase(Phase::Draining)))
    }

    pub fn connections(&self) -> u64 {
        self.shared.connection_counts.open.load(Relaxed)
    }

    /// Each reactor takes one last turn.
    #[must_use]
    pub fn halt(&self) -> Vec<ReactorId> {
        self.post_to_all(|| ControlMessage::Frontend(frontend::Message::Phase(Phase::Halted)))
    }

    /// For the simulator: how many blocks writes have taken from the pool.
    pub fn written_blocks(&self) -> u64 {
        self.shared.pool.written_blocks()
    }

    /// For tests and the simulator: borrows a partition, as a reactor would that is then taken off
    /// its CPU. The function that this gives lets go of it. `None` if it cannot be borrowed now.
    pub fn borrow_partition(&self, id: u16) -> Option<impl FnOnce() -> Option<ReactorId>> {
        let (all, id) = (self.shared.partitions.as_ref()?, PartitionId(id));
        let guard = all.try_borrow(id)?;
        Some(move || {
            drop(guard);
            self.post(all.waiting_owner(id, &Released::fence())?, ControlMessage::Wake)
        })
    }

    pub(super) fn post(&self, to: ReactorId, message: ControlMessage) -> Option<ReactorId> {
        self.mailboxes.post(to, message, &self.shared.doorbells)
    }

    pub(super) fn post_to_all(&self, message: impl Fn() -> ControlMessage) -> Vec<ReactorId> {
        self.reactors().filter_map(|one| self.post(one, message())).collect()
    }

    fn reactors(&self) -> impl Iterator<Item = ReactorId> {
        (0..self.shared.options.reactors()).map(ReactorId)
    }
}
