//! How the process reads and adjusts its reactors while they serve.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_steering::{Mode, ReactorId};
use tessera_store::Eviction;

use crate::crew::{CoreGrant, GOVERNOR};
use crate::note::Note;
use crate::reactor::Stage;
use crate::server::Server;
use crate::stats::{Question, Reading};

/// As with an [`Admission`](crate::Admission), the caller must wake the reactors that it is given.
#[derive(Clone)]
pub struct ControlHandle(pub(crate) Arc<Server>);

impl ControlHandle {
    /// A reactor calls `deliver` once all have answered. Await that before asking again.
    #[must_use]
    pub fn read(&self, deliver: impl FnOnce(Reading) + Send + 'static) -> Option<ReactorId> {
        self.0.post(ReactorId(0), Note::Question(Question::Outside(Box::new(deliver))))
    }

    /// The Unix time at which the drivers' clock read zero.
    pub fn started(&self) -> Duration {
        self.0.options.started
    }

    /// By reactor: the time of a recent turn. Even an idle one renews it each second.
    pub fn pulses_ns(&self) -> impl Iterator<Item = u64> {
        self.0.pulses_ns.iter().map(|pulse| pulse.load(Relaxed))
    }

    /// `None` if the budget is fixed.
    pub fn memory_range(&self) -> Option<RangeInclusive<usize>> {
        self.0.memory_range()
    }

    /// `bytes` must be within [`Self::memory_range`].
    pub fn set_memory(&self, bytes: usize) {
        self.0.pool.set_limit(bytes);
    }

    pub fn set_eviction(&self, eviction: Eviction) {
        self.0.pool.set_eviction(eviction);
    }

    /// A reactor that is awake sees for itself what the arbiter has changed.
    #[must_use]
    pub fn grants_changed(&self) -> Vec<ReactorId> {
        let is_recalled =
            |one| self.0.arbiter().is_some_and(|by| by.grant(one) == CoreGrant::Recalled);
        let reactors = (0..self.0.reactors() as u16).map(ReactorId);
        let concerned = reactors.filter(|&one| one == GOVERNOR || is_recalled(one));
        concerned.filter_map(|one| self.0.post(one, Note::Wake)).collect()
    }

    #[must_use]
    pub fn set_steering(&self, mode: Mode, spin_us: u32) -> Vec<ReactorId> {
        self.post_to_all(|| Note::Steering { mode, spin_us })
    }

    /// Each connection is closed once what it has sent so far is answered. Call it again while any
    /// is left, since no event tells when replies have been delivered.
    #[must_use]
    pub fn drain(&self) -> Vec<ReactorId> {
        self.post_to_all(|| Note::Stage(Stage::Draining))
    }

    pub fn connections(&self) -> u64 {
        self.0.census.open.load(Relaxed)
    }

    /// Each reactor takes one last turn.
    #[must_use]
    pub fn halt(&self) -> Vec<ReactorId> {
        self.post_to_all(|| Note::Stage(Stage::Halted))
    }

    fn post_to_all(&self, note: impl Fn() -> Note) -> Vec<ReactorId> {
        let reactors = (0..self.0.reactors() as u16).map(ReactorId);
        reactors.filter_map(|one| self.0.post(one, note())).collect()
    }
}
