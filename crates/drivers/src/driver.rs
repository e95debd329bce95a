//! Chooses a back end, and starts the turn loop on it.

use std::mem::ManuallyDrop;
use std::{fmt, io};

use tessera_reactor::Reactor;

use crate::disk::Disk;
use crate::epoll::EpollSockets;
use crate::listeners::{LISTENING_REACTOR, ListenerSet};
use crate::tokio_backend::{self, Tasks, TokioBackend};
use crate::turn_loop::TurnLoop;
use crate::uring::{self, UringBackend};
use crate::wakeup::{Timer, Wakers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    IoUring,
    TokioUring,
    Epoll,
}

impl Backend {
    /// The others need [`Disk::start_threads`].
    pub fn does_disk_io(self) -> bool {
        self == Self::IoUring
    }

    /// `tokio-uring` cannot cancel a receive, and so cannot give a socket up.
    pub fn can_move_connections(self) -> bool {
        self != Self::TokioUring
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IoUring => "io-uring",
            Self::TokioUring => "tokio-uring",
            Self::Epoll => "epoll",
        })
    }
}

/// Holds what a back end needs from the kernel. It must stay on the thread that prepared it.
pub struct Driver {
    backend: PreparedBackend,
    timer: Timer,
}

enum PreparedBackend {
    IoUring(Box<UringBackend>),
    TokioUring(tokio_uring::Runtime),
    Epoll(Box<EpollSockets>),
}

impl Driver {
    /// Fails if the back end does not work here. That is found by trying, never from a version.
    pub fn prepare(backend: Backend) -> io::Result<Self> {
        let backend = match backend {
            Backend::IoUring => PreparedBackend::IoUring(Box::new(uring::prepare()?)),
            Backend::TokioUring => PreparedBackend::TokioUring(tokio_backend::prepare()?),
            Backend::Epoll => PreparedBackend::Epoll(Box::new(EpollSockets::new()?)),
        };
        Ok(Self { backend, timer: Timer::new()? })
    }

    /// Gives the reactor back when it has halted.
    pub fn run(
        self,
        mut reactor: Reactor,
        listeners: &ListenerSet,
        disk: Option<&Disk>,
        wakers: &Wakers,
    ) -> io::Result<Reactor> {
        let listeners = (reactor.id() == LISTENING_REACTOR).then_some(listeners);
        let Self { backend, timer } = self;
        match backend {
            PreparedBackend::IoUring(backend) => {
                TurnLoop::new(*backend, timer, &reactor, listeners, disk, wakers)?
                    .run_blocking(&mut reactor)?;
            }
            PreparedBackend::Epoll(backend) => {
                TurnLoop::new(*backend, timer, &reactor, listeners, disk, wakers)?
                    .run_blocking(&mut reactor)?;
            }
            // Dropping the runtime would wait for operations that a stalled client never lets end.
            PreparedBackend::TokioUring(runtime) => ManuallyDrop::new(runtime).block_on(async {
                let backend = TokioBackend::new(Tasks::default());
                TurnLoop::new(backend, timer, &reactor, listeners, disk, wakers)?
                    .run(&mut reactor)
                    .await
            })?,
        }
        Ok(reactor)
    }
}
