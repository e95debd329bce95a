//! TLS through `rustls`. Handshakes take up to milliseconds of arithmetic, so they have threads
//! of their own, and a connection reaches a reactor only when its handshake is done.

mod cipher;
mod failure_log;
mod handshake;
mod running_clock;

use std::sync::{Arc, RwLock};

pub use cipher::TlsSession;
pub(crate) use handshake::Handshakers;
use rustls::ServerConfig;

/// What a listener's next handshake uses. Connections keep what they began with.
pub type TlsSlot = Arc<RwLock<Arc<ServerConfig>>>;
