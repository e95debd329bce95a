//! The meta commands.
//!
//! A reply's flags follow the order of the request's, so the parser records those that matter in an
//! *echo*. Each is its letter, then for `O` a length and the token, and for `T` and `N` the time.

mod encode;
mod flags;
mod parse;

pub(crate) use encode::{write_hit_start, write_reply};
pub(crate) use parse::parse;
