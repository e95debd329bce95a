//! Decisions from load figures. Nothing here reads a clock or does I/O, so each can be tested as a
//! table.

#![forbid(unsafe_code)]

mod heat;
mod rebalance;

pub use heat::{Heat, deserves_copy};
pub use rebalance::{History, Loads, Move, rebalance};
