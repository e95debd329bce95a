//! The last step of accepting a client, which the acceptor and the TLS handshake threads share.

use std::sync::atomic::{AtomicBool, AtomicU64};

use tessera_reactor::{Admission, Cipher, Client};

use crate::socket_info::receive_source;
use crate::stream::Stream;
use crate::wakeup::Wakers;

/// What happens to clients before they reach a reactor.
#[derive(Default)]
pub struct AcceptCounters {
    pub is_paused: AtomicBool,
    pub pauses: AtomicU64,
    pub paused_us: AtomicU64,
    pub failed_handshakes: AtomicU64,
    pub new_sessions: AtomicU64,
}

/// Gives a client to its first reactor.
pub(crate) fn admit(
    admission: &mut Admission,
    wakers: &Wakers,
    client: Client,
    stream: Stream,
    cipher: Option<Box<dyn Cipher>>,
) {
    let source = receive_source(&stream, admission.receive_path());
    wakers.wake_any(admission.admit(client, Box::new(stream), cipher, source, wakers.now_ns()));
}
