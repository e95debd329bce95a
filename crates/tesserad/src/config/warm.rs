//! `[warm]`: the server that a starting cache is filled from.

use super::Address;

#[derive(Clone)]
pub struct WarmConfig {
    pub from: Option<Address>,
    /// Items a second.
    pub rate: Option<u32>,
    pub timeout_ms: u32,
    pub limit_seconds: u32,
    pub auth_file: String,
    pub ca_cert: String,
    pub client_cert: String,
}

impl Default for WarmConfig {
    fn default() -> Self {
        let (from, rate, auth_file, ca_cert, client_cert) = <_>::default();
        Self { from, rate, timeout_ms: 1000, limit_seconds: 3600, auth_file, ca_cert, client_cert }
    }
}
