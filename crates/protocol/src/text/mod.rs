//! The classic text protocol.

mod encode;
mod line;
mod parser;

pub use encode::{StatsWriter, write_hit_end, write_hit_start, write_reply, write_version};
pub use parser::{Parser, Step};
