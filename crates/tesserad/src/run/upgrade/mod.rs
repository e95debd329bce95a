//! Upgrading in place: the running process starts its successor, and hands it the listeners, the
//! connections and the cache. `docs/upgrade.md` has the steps and the format.

mod channel;
mod export;
mod import;
mod launch;
mod messages;
mod predecessor;
mod upgrader;

pub use self::launch::Launcher;
pub use self::predecessor::Predecessor;
pub use self::upgrader::{HandedOver, Upgrader};
