//! `watch` and `stats detail`: what is noted about single requests while somebody has asked.

mod observer;
mod watchers;

pub(crate) use observer::{Before, Observer, PrefixCounts};
pub(crate) use watchers::{WatcherId, Watchers};
