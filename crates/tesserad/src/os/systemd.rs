//! Tells systemd how the process is doing, if it has asked with `NOTIFY_SOCKET`.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::time::ClockId;

const EXTEND_EVERY: Duration = Duration::from_secs(1);

pub struct Systemd(Option<UnixDatagram>);

impl Systemd {
    /// Call before becoming another user.
    pub fn connect() -> Self {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        let socket = name.as_deref().map(connect).transpose();
        // The variable may only be inherited, and then nobody waits to hear from us.
        let warn = |cause: &io::Error| tracing::warn!("cannot reach NOTIFY_SOCKET: {cause}");
        Self(socket.inspect_err(warn).unwrap_or_default())
    }

    pub fn ready(&self, status: &str) {
        self.notify(&format!("READY=1\nSTATUS={}", status.replace('\n', " ")));
    }

    /// [`Self::ready`] must follow.
    pub fn reloading(&self) {
        let now = ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
        self.notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.as_micros()));
    }

    pub fn is_connected(&self) -> bool {
        self.0.is_some()
    }

    /// The service goes on when this process exits.
    pub fn hand_over_to(&self, successor: nix::unistd::Pid) {
        self.notify(&format!("MAINPID={successor}"));
    }

    pub fn stopping(&self) {
        self.notify("STOPPING=1");
    }

    /// Keeps systemd from giving up on a start or a stop that is making progress.
    pub fn extend_timeout(&self, status: &str) {
        self.notify(&format!("EXTEND_TIMEOUT_USEC=90000000\nSTATUS={status}"));
    }

    /// For work that cannot report on itself.
    pub fn extend_timeout_during<T>(&self, status: &str, work: impl FnOnce() -> T) -> T {
        if self.0.is_none() {
            return work();
        }
        let (is_working, has_ended) = mpsc::channel::<()>();
        let ask = move || {
            self.extend_timeout(status);
            while has_ended.recv_timeout(EXTEND_EVERY) == Err(RecvTimeoutError::Timeout) {
                self.extend_timeout(status);
            }
        };
        std::thread::scope(|threads| {
            if let Err(cause) = std::thread::Builder::new().spawn_scoped(threads, ask) {
                tracing::warn!("cannot start a thread to ask systemd for more time: {cause}");
            }
            let _is_working = is_working;
            work()
        })
    }

    fn notify(&self, state: &str) {
        if let Some(Err(cause)) = self.0.as_ref().map(|socket| socket.send(state.as_bytes())) {
            tracing::warn!("cannot write to NOTIFY_SOCKET: {cause}");
        }
    }
}

fn connect(name: &OsStr) -> io::Result<UnixDatagram> {
    let address = match name.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(name),
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.connect_addr(&address?).map(|()| socket)
}
