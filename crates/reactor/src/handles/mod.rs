//! How threads that are not reactors hand things to them.
//!
//! Each call names the reactors that the caller must now wake, because they are asleep.

mod admission;
mod control;
mod handover;
mod warming;

pub use self::admission::Admission;
pub use self::control::ControlHandle;
pub use self::warming::{Receipt, WarmingHandle};
