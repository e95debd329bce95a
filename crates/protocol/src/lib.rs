//! Bytes to commands, and results to bytes.
//!
//! A wire protocol parses into [`Request`], and every operation on a key is one [`Command`], so
//! the code that carries operations out never learns which protocol asked.

#![forbid(unsafe_code)]

mod command;
mod limits;
mod number;
mod reply;
pub mod text;

pub use command::{
    Admin, Command, Direction, Exptime, Operation, Request, StatsGroup, StoreMode, Style,
};
pub use limits::{Limits, MAX_KEY_BYTES};
pub use number::parse_counter;
pub use reply::{Error, Hit, Reply};
