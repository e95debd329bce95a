pub const MAX_KEY_BYTES: usize = 250;
/// Holds each meta flag once.
pub const MAX_ECHO_BYTES: usize = 64;

/// What memcached adds to key and value before it compares an item with `-I`. Clients split their
/// values to fit that limit exactly, so we count the same way whatever our own overhead is.
const MEMCACHED_ITEM_OVERHEAD: usize = 59;

/// The settings that decide how requests are taken off the wire.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The `-I` setting.
    pub max_item_bytes: usize,
    /// A longer value is handed over in parts as it arrives, and is never buffered whole.
    pub max_buffered_value_bytes: usize,
    /// Whether the binary protocol's login commands exist.
    pub offers_sasl: bool,
}

impl Limits {
    pub fn item_fits(&self, key_bytes: usize, flags: u32, value_bytes: usize) -> bool {
        let flag_bytes = if flags == 0 { 0 } else { size_of::<u32>() };
        MEMCACHED_ITEM_OVERHEAD + flag_bytes + key_bytes + value_bytes <= self.max_item_bytes
    }
}
