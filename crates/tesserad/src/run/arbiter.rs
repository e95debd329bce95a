//! Gets cores from `tessera-arbiter`. Reactor n runs in the client's seat n.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use tessera_cores::{Client, Priority, Seat, SeatState};
use tessera_drivers::Wakers;
use tessera_host::Failure;
use tessera_reactor::{ControlHandle, CoreArbiter, CoreGrant, ReactorId};

use crate::config::Config;

pub struct ArbiterClient {
    client: Client,
    pub seats: Vec<Seat>,
    priority: Priority,
    /// As of the last change that the client reported.
    is_connected: AtomicBool,
    reactors: OnceLock<(ControlHandle, Wakers)>,
}

impl ArbiterClient {
    pub fn connect(config: &Config, reactors: usize) -> Result<Arc<Self>, Failure> {
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let weak = Arc::clone(&this);
        let on_change =
            move || weak.get().and_then(Weak::upgrade).map_or((), |one| one.on_change());
        let client = Client::connect(&config.path(&config.cores.arbiter), reactors, on_change)
            .map_err(|cause| Failure::System(format!("cores.arbiter: {cause}")))?;
        let arbiter = Arc::new(Self {
            seats: (0..reactors).map(|reactor| client.seat(reactor)).collect(),
            priority: Priority::new(config.cores.priority).expect("the key allows no other"),
            is_connected: true.into(),
            reactors: OnceLock::new(),
            client,
        });
        this.get_or_init(|| Arc::downgrade(&arbiter));
        arbiter.log_exclusivity();
        Ok(arbiter)
    }

    /// Call before the reactors run.
    pub fn report_to(&self, control: ControlHandle, wakers: Wakers) {
        self.reactors.get_or_init(|| (control, wakers));
    }

    fn on_change(&self) {
        if let Some((control, wakers)) = self.reactors.get() {
            wakers.wake_any(control.grants_changed());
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

impl CoreArbiter for ArbiterClient {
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

impl std::fmt::Debug for ArbiterClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ArbiterClient")
            .field("priority", &self.priority.get())
            .finish_non_exhaustive()
    }
}
