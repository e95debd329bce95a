//! Cores of one's own, from `tessera-arbiter`.
//!
//! A process connects with a number of seats, one for each thread that could use a core. It asks
//! for as many cores as its load needs, and the arbiter moves the seats' threads onto them.
//!
//! ```no_run
//! use std::{path::Path, time::Duration};
//! use tessera_cores::{Client, Priority, SeatState};
//!
//! let client = Client::connect(Path::new("/run/tessera-arbiter/socket"), 1, || {})?;
//! let seat = client.seat(0);
//! seat.occupy();
//! client.request(1, Priority::new(3).unwrap());
//! loop {
//!     match seat.state() {
//!         SeatState::Granted { .. } => { /* a short piece of work */ }
//!         SeatState::Recalled { .. } => seat.release(),
//!         SeatState::Unmanaged => _ = seat.wait(Duration::from_secs(1)),
//!     }
//! }
//! # Ok::<(), tessera_cores::ConnectError>(())
//! ```

mod client;
mod priority;
// Public only for the arbiter's binary and for tests.
#[doc(hidden)]
pub mod protocol;
pub mod runtime;

pub use client::{Client, ConnectError, Seat, SeatState};
pub use priority::Priority;
