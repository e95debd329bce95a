//! Cores from `tessera-arbiter`. Each reactor's thread has the seat of its number.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use tessera_cores::{Client, Priority, Seat, SeatState};
use tessera_drivers::Wakers;
use tessera_host::Failure;
use tessera_reactor::{Lender, ReactorId, Remote, Tenure};

use crate::config::Config;

pub struct Lending {
    client: Client,
    pub seats: Vec<Seat>,
    priority: Priority,
    /// When last heeded.
    is_connected: AtomicBool,
    reactors: OnceLock<(Remote, Wakers)>,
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
    pub fn report_to(&self, remote: Remote, wakers: Wakers) {
        self.reactors.get_or_init(|| (remote, wakers));
    }

    fn heed(&self) {
        if let Some((remote, wakers)) = self.reactors.get() {
            wakers.wake_any(remote.heed_lender());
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

impl Lender for Lending {
    fn request(&self, cores: u16) {
        self.client.request(cores.into(), self.priority);
    }

    fn tenure(&self, reactor: ReactorId) -> Tenure {
        match self.seats[reactor.index()].state() {
            SeatState::Unmanaged => Tenure::None,
            SeatState::Granted { cpu } => Tenure::Granted { cpu },
            SeatState::Recalled { .. } => Tenure::Recalled,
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
