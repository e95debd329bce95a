//! Cores from `tessera-arbiter`. Each reactor's thread has the seat of its number.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use tessera_cores::{Client, Priority, Seat, SeatState};
use tessera_drivers::Wakers;
use tessera_host::Failure;
use tessera_reactor::{ControlHandle, CoreArbiter, CoreGrant, ReactorId};

use crate::config::Config;

pub struct Lending {
    client: Client,
    pub seats: Vec<Seat>,
    priority: Priority,
    /// When last heeded.
    is_connected: AtomicBool,
    reactors: OnceLock<(ControlHandle, Wakers)>,
}

impl Lending {
    pub fn connect(config: &Config, reactors: usize) -> Result<Arc<Self>, Failure> {
        let listener = Arc::new(OnceLock::<Weak<Self>>::new());
        let known = Arc::clone(&listener);
        let on_change = move || known.get().and_then(Weak::upgrade).map_or((), |one| one.heed());
        let client = Client::connect(&config.path(&config.cores.arbiter), reactors, on_change)
            .map_err(|cause| Failure::System(format!("cores.arbiter: {cause}")))?;
        let lending = Arc::new(Self {
            seats: (0..reactors).map(|reactor| client.seat(reactor)).collect(),
            priority: Priority::new(config.cores.priority).expect("the key allows no other"),
            is_connected: true.into(),
            reactors: OnceLock::new(),
            client,
        });
        listener.get_or_init(|| Arc::downgrade(&lending));
        lending.log_exclusivity();
        Ok(lending)
    }

    /// Call before the reactors run.
    pub fn report_to(&self, remote: ControlHandle, wakers: Wakers) {
        self.reactors.get_or_init(|| (remote, wakers));
    }

    fn heed(&self) {
        if let Some((remote, wakers)) = self.reactors.get() {
            wakers.wake_any(remote.grants_changed());
        }
        let is_connected = self.client.is_connected();
        if self.is_connected.swap(is_connected, Relaxed) != is_connected && is_connected {
            self.log_exclusivity();
        }
    }

    fn log_exclusivity(&self) {
        if self.client.is_exclusive() {
            tracing::info!("the arbiter's cores are exclusive");
        } else {
            tracing::warn!("the arbiter's cores are not exclusive, because it has no cgroup");
        }
    }
}

impl CoreArbiter for Lending {
    fn request(&self, cores: u16) {
        self.client.request(cores.into(), self.priority);
    }

    fn grant(&self, reactor: ReactorId) -> CoreGrant {
        match self.seats[reactor.index()].state() {
            SeatState::Unmanaged => CoreGrant::None,
            SeatState::Granted { cpu } => CoreGrant::Granted { cpu },
            SeatState::Recalled { .. } => CoreGrant::Recalled,
        }
    }

    fn release(&self, reactor: ReactorId) {
        self.seats[reactor.index()].release();
    }

    fn is_present(&self) -> bool {
        self.client.is_connected()
    }
}

impl std::fmt::Debug for Lending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lending").field("priority", &self.priority.get()).finish_non_exhaustive()
    }
}
