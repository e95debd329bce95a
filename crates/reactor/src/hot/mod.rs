//! Keys that are too hot for one reactor: finding them, and the copies that reads of them use.

mod copies;
mod sketch;

pub(crate) use self::copies::{Copies, Lent};
pub(crate) use self::sketch::{HotKey, Sketch};
