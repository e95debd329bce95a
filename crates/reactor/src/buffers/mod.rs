//! Buffers for replies, and the reuse of buffers of all kinds.

mod outbound;
mod spares;

pub use self::outbound::Outbound;
pub(crate) use self::spares::{Reusable, Spares};
