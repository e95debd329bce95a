//! The settings of one `[[listener]]` table.

use tessera_reactor::Priority;

use super::{Address, Origin};

/// Begins a table, so these add up. The other keys of a listener belong to the latest.
pub const LISTENER_ADDRESS: &str = "listener.address";

/// One `[[listener]]`.
#[derive(Clone)]
pub struct ListenerTable {
    pub address: Address,
    /// Of the address.
    pub origin: Option<Origin>,
    pub priority: Priority,
    pub pin: Option<u16>,
    pub pin_origin: Option<Origin>,
}

impl ListenerTable {
    pub fn new(address: Address) -> Self {
        Self { address, origin: None, priority: Priority::Normal, pin: None, pin_origin: None }
    }
}
