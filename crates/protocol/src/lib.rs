//! Bytes to commands, and results to bytes.
//!
//! The text, meta and binary protocols all parse into [`Request`], and every operation on a key is
//! one [`Command`]. So the code that carries operations out never learns which protocol asked: it
//! hands the command's [`Style`] back with the result.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod admin;
mod binary;
pub mod client;
mod command;
pub mod dump;
mod encode;
mod limits;
mod meta;
mod number;
mod parser;
mod reply;
mod saved;
mod style;
mod text;
pub mod udp;

pub use admin::{
    Admin, Classes, Dump, EventKinds, FlashSetting, Ranking, ShutdownMode, StatsGroup,
};
pub use command::{
    Arithmetic, Command, Delete, Direction, Exptime, Fetch, Operation, Recache, Store, StoreMode,
};
pub use encode::{StatsWriter, write_hit_end, write_hit_start, write_reply, write_version};
pub use limits::{Limits, MAX_ECHO_BYTES, MAX_KEY_BYTES};
pub use number::parse_counter;
pub use parser::{Parser, Protocol, Request, Scratch, Step};
pub use reply::{Error, Facts, Lease, Reply};
pub use saved::SavedParser;
pub use style::Style;
