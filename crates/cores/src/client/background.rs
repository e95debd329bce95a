//! The client's background thread: it receives changes, sends what other threads could not, and
//! reconnects.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::shared::{ArbiterConnection, REPLY_BYTES, SharedState};
use crate::protocol::ToClient;

const RETRY: Duration = Duration::from_millis(100);
/// Being refused costs the arbiter work and a line in its log.
const RETRY_WHEN_REFUSED: Duration = Duration::from_secs(2);

pub struct BackgroundThread<F> {
    pub shared: Arc<SharedState>,
    pub socket: PathBuf,
    pub on_change: F,
}

impl<F: Fn()> BackgroundThread<F> {
    pub fn run(self, mut connection: Arc<ArbiterConnection>) {
        let socket = self.socket.display();
        while let Some((cause, pause)) = self.serve(connection) {
            self.shared.disconnect();
            tracing::warn!("lost the arbiter at {socket}, and will reconnect: {cause}");
            (self.on_change)();
            let Some(next) = self.reconnect(pause) else { return };
            connection = next;
            tracing::info!("reconnected to the arbiter at {socket}");
            (self.on_change)();
        }
    }

    /// Until the connection ends. Returns why, and when to try again, unless the client is dropped.
    fn serve(&self, connection: Arc<ArbiterConnection>) -> Option<(String, Duration)> {
        let mut is_unsent = true;
        loop {
            is_unsent = is_unsent && !self.shared.resend();
            let writable = if is_unsent { PollFlags::POLLOUT } else { PollFlags::empty() };
            let mut sources = [
                PollFd::new(connection.channel.as_fd(), PollFlags::POLLIN | writable),
                PollFd::new(self.shared.doorbell.as_fd(), PollFlags::POLLIN),
            ];
            _ = poll(&mut sources, PollTimeout::NONE);
            let [socket_events, doorbell] =
                sources.map(|one| one.revents().unwrap_or(PollFlags::POLLIN));
            is_unsent |= !doorbell.is_empty() && self.shared.doorbell.read().is_ok();
            let is_readable = !(socket_events - PollFlags::POLLOUT).is_empty();
            let received = is_readable.then(|| connection.channel.receive(&mut [0; REPLY_BYTES]));
            if self.shared.is_dropped.load(SeqCst) {
                return None;
            }
            match received.map(|received| received.map(|received| received.message)) {
                None => {}
                Some(Ok(ToClient::Refused(reason))) => return Some((reason, RETRY_WHEN_REFUSED)),
                Some(Ok(_)) => (self.on_change)(),
                Some(Err(cause)) => return Some((cause.to_string(), RETRY)),
            }
        }
    }

    /// `None` once the client is dropped.
    fn reconnect(&self, mut pause: Duration) -> Option<Arc<ArbiterConnection>> {
        loop {
            std::thread::sleep(pause);
            if self.shared.is_dropped.load(SeqCst) {
                return None;
            }
            match self.shared.connect(&self.socket) {
                Ok(connection) => return Some(connection),
                Err(refusal @ super::ConnectError::Refused { .. }) => {
                    if std::mem::replace(&mut pause, RETRY_WHEN_REFUSED) == RETRY {
                        tracing::warn!("{refusal}");
                    }
                }
                Err(_) => pause = RETRY,
            }
        }
    }
}
