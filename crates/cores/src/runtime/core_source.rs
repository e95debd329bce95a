//! Where cores come from.

use tessera_host::Cpus;

use super::StartError;
use crate::{Client, Priority, Seat, SeatState};

pub(super) trait CoreSource: Send + Sync {
    /// Makes the calling thread that of `seat`.
    fn occupy(&self, seat: usize) -> Result<(), StartError>;
    fn state(&self, seat: usize) -> SeatState;
    /// Answers a recall.
    fn release(&self, _seat: usize) {}
    fn request(&self, _cores: usize) {}
    /// Whether nobody is there to grant cores.
    fn is_disconnected(&self) -> bool {
        false
    }
}

/// A CPU for each seat.
pub(super) struct FixedCpus(pub Vec<usize>);

impl CoreSource for FixedCpus {
    fn occupy(&self, seat: usize) -> Result<(), StartError> {
        let cpu = self.0[seat];
        let pinned = Cpus::of([cpu]).expect("one CPU is not none").confine_this_thread();
        pinned.map_err(|error| StartError::Cpu(cpu, error))
    }

    fn state(&self, seat: usize) -> SeatState {
        SeatState::Granted { cpu: self.0[seat] }
    }
}

pub(super) struct ArbiterCores {
    pub client: Client,
    pub seats: Vec<Seat>,
    pub priority: Priority,
}

impl CoreSource for ArbiterCores {
    fn occupy(&self, seat: usize) -> Result<(), StartError> {
        self.seats[seat].occupy();
        Ok(())
    }

    fn state(&self, seat: usize) -> SeatState {
        self.seats[seat].state()
    }

    fn release(&self, seat: usize) {
        self.seats[seat].release();
    }

    fn request(&self, cores: usize) {
        self.client.request(cores, self.priority);
    }

    fn is_disconnected(&self) -> bool {
        !self.client.is_connected()
    }
}
