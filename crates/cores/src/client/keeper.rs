//! The client's background thread: it hears of changes, sends what others could not, and reconnects.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::link::{Link, REPLY_BYTES, Session};
use crate::protocol::ToClient;

const RETRY: Duration = Duration::from_millis(100);
/// Being refused costs the arbiter work and a line in its log.
const RETRY_WHEN_REFUSED: Duration = Duration::from_secs(2);

pub struct Keeper<F> {
    pub link: Arc<Link>,
    pub socket: PathBuf,
    pub on_change: F,
}

impl<F: Fn()> Keeper<F> {
    pub fn run(self, mut session: Arc<Session>) {
        let socket = self.socket.display();
        while let Some((cause, pause)) = self.attend(session) {
            self.link.disconnect();
            tracing::warn!("lost the arbiter at {socket}, and will reconnect: {cause}");
            (self.on_change)();
            let Some(next) = self.reconnect(pause) else { return };
            session = next;
            tracing::info!("reconnected to the arbiter at {socket}");
            (self.on_change)();
        }
    }

    /// Until the connection ends. Returns why, and when to try again, unless the client is dropped.
    fn attend(&self, session: Arc<Session>) -> Option<(String, Duration)> {
        let mut is_unsent = true;
        loop {
            is_unsent = is_unsent && !self.link.restate();
            let room = if is_unsent { PollFlags::POLLOUT } else { PollFlags::empty() };
            let mut sources = [
                PollFd::new(session.channel.as_fd(), PollFlags::POLLIN | room),
                PollFd::new(self.link.bell.as_fd(), PollFlags::POLLIN),
            ];
            _ = poll(&mut sources, PollTimeout::NONE);
            let [news, bell] = sources.map(|one| one.revents().unwrap_or(PollFlags::POLLIN));
            is_unsent |= !bell.is_empty() && self.link.bell.read().is_ok();
            let has_news = !(news - PollFlags::POLLOUT).is_empty();
            let received = has_news.then(|| session.channel.receive(&mut [0; REPLY_BYTES]));
            if self.link.is_dropped.load(SeqCst) {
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
    fn reconnect(&self, mut pause: Duration) -> Option<Arc<Session>> {
        loop {
            std::thread::sleep(pause);
            if self.link.is_dropped.load(SeqCst) {
                return None;
            }
            match self.link.connect(&self.socket) {
                Ok(session) => return Some(session),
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
