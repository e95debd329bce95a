//! What the arbiter and its clients agree on: packets on a unix socket, and a shared page.

mod message;
mod page;
mod socket;
mod word;

pub use message::{Malformed, SeatReport, ToArbiter, ToClient, Wishes};
pub use page::Page;
pub(crate) use page::PageView;
pub use socket::{Channel, Received};
pub use word::Word;

pub const LEVELS: usize = 8;
pub const MAX_SEATS: usize = u8::MAX as usize;
