//! Tells systemd how the process is doing, if it has asked with `NOTIFY_SOCKET`.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::time::ClockId;

const ASK_EVERY: Duration = Duration::from_secs(1);

pub struct Supervisor(Option<UnixDatagram>);

impl Supervisor {
    /// Call before becoming another user.
    pub fn connect() -> Self {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        let socket = name.as_deref().map(connect).transpose();
        // The variable may only be inherited, and then nobody waits to hear from us.
        let warn = |cause: &io::Error| tracing::warn!("cannot reach NOTIFY_SOCKET: {cause}");
        Self(socket.inspect_err(warn).unwrap_or_default())
    }

    pub fn ready(&self, status: &str) {
        self.tell(&format!("READY=1\nSTATUS={}", status.replace('\n', " ")));
    }

    /// [`Self::ready`] must follow.
    pub fn reloading(&self) {
        let now = ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
        self.tell(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.as_micros()));
    }

    pub fn stopping(&self) {
        self.tell("STOPPING=1");
    }

    /// Keeps systemd from giving up on a start or a stop that is getting on.
    pub fn ask_for_time(&self, status: &str) {
        self.tell(&format!("EXTEND_TIMEOUT_USEC=90000000\nSTATUS={status}"));
    }

    /// For work that cannot report on itself.
    pub fn ask_for_time_during<T>(&self, status: &str, work: impl FnOnce() -> T) -> T {
        if self.0.is_none() {
            return work();
        }
        let (is_working, has_ended) = mpsc::channel::<()>();
        let ask = move || {
            self.ask_for_time(status);
            while has_ended.recv_timeout(ASK_EVERY) == Err(RecvTimeoutError::Timeout) {
                self.ask_for_time(status);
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

    fn tell(&self, state: &str) {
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
