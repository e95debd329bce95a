//! The arbiter's client.

mod background;
mod error;
mod seat;
mod shared;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use background::BackgroundThread;
pub use error::ConnectError;
pub use seat::{Seat, SeatState};
use shared::SharedState;

use crate::Priority;
use crate::protocol::{LEVELS, MAX_SEATS};

/// A process's connection to the arbiter. Dropping it gives everything back.
pub struct Client(Arc<SharedState>);

impl Client {
    /// Connects with 1 to 255 seats, all vacant, and no request.
    ///
    /// Afterwards a background thread reconnects whenever the arbiter goes away, and restates the
    /// seats and the request. It calls `on_change` after a seat's state or [`Self::is_connected`]
    /// has changed, so that a holder that is asleep in the kernel can be woken.
    pub fn connect(
        socket: &Path,
        seats: usize,
        on_change: impl Fn() + Send + 'static,
    ) -> Result<Self, ConnectError> {
        if !(1..=MAX_SEATS).contains(&seats) {
            return Err(ConnectError::Seats(seats));
        }
        let client = Self(Arc::new(SharedState::new(seats).map_err(ConnectError::Resources)?));
        let connection = client.0.connect(socket)?;
        let background =
            BackgroundThread { shared: client.0.clone(), socket: socket.into(), on_change };
        let thread = std::thread::Builder::new().name("arbiter-client".into());
        thread.spawn(move || background.run(connection)).map_err(ConnectError::Resources)?;
        Ok(client)
    }

    /// # Panics
    /// If the client has no such seat.
    pub fn seat(&self, index: usize) -> Seat {
        assert!(index < self.0.occupants.len(), "seat {index} of only {}", self.0.occupants.len());
        Seat::new(self.0.clone(), index)
    }

    /// Replaces the request. Cores go to the lowest occupied seats and are recalled from the
    /// highest. Asking for fewer gives the highest seats' cores back with no recall.
    ///
    /// Never blocks or allocates. It costs a system call if the request has changed.
    pub fn request(&self, cores: usize, priority: Priority) {
        self.request_levels(&[(cores, priority)]);
    }

    /// Like [`Self::request`], for the sum of cores at several priorities.
    pub fn request_levels(&self, levels: &[(usize, Priority)]) {
        let mut wanted = [0_u8; LEVELS];
        for &(cores, priority) in levels {
            let level = &mut wanted[usize::from(priority.get())];
            *level = level.saturating_add(cores.try_into().unwrap_or(u8::MAX));
        }
        let wanted = u64::from_le_bytes(wanted);
        if self.0.wanted.swap(wanted, SeqCst) != wanted {
            self.0.announce();
        }
    }

    /// While this is false, all seats are unmanaged.
    pub fn is_connected(&self) -> bool {
        self.0.is_connected.load(SeqCst)
    }

    /// False if the arbiter that was last reached only sets affinity, so that other work may run
    /// on a granted core.
    pub fn is_exclusive(&self) -> bool {
        self.0.is_exclusive.load(SeqCst)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.is_dropped.store(true, SeqCst);
        self.0.disconnect();
        self.0.ring();
    }
}
