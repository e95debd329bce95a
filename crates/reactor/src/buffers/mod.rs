//! Buffers for replies, and the reuse of buffers of all kinds.

mod large_value;
mod outbound;
mod spares;

pub(crate) use self::large_value::LargeValue;
pub use self::outbound::Outbound;
pub(crate) use self::spares::{Reusable, Spares};
