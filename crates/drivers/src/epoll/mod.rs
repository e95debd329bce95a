//! The back end for where io_uring is blocked.

mod sockets;

use std::future::ready;
use std::io;
use std::os::fd::BorrowedFd;

use nix::sys::epoll::EpollTimeout;
use tessera_reactor::{Reactor, Rest};

pub(crate) use self::sockets::EpollSockets;
use crate::backend::{IoBackend, Signal};

/// Without priorities, the call that waits also fetches the next turn's events. With them, events
/// are fetched within the turn, once it is known how many reads it has time for.
impl IoBackend for EpollSockets {
    fn wake_on(&mut self, wakeup: BorrowedFd<'_>, signal: Signal) -> io::Result<()> {
        self.add_wakeup(wakeup, signal)
    }

    fn take_signal(&mut self) -> bool {
        std::mem::take(&mut self.is_signalled)
    }

    #[inline(always)]
    fn report_events(&mut self, max_reads: Option<usize>, reactor: &mut Reactor) -> io::Result<()> {
        if let Some(max_reads) = max_reads {
            self.poll(max_reads, EpollTimeout::ZERO)?;
        }
        self.serve(reactor);
        Ok(())
    }

    /// Each action has made its system calls already.
    #[inline(always)]
    fn finish_actions(&mut self, _: &mut Reactor) {}

    #[inline(always)]
    fn wait(&mut self, rest: Rest, has_priorities: bool) -> impl Future<Output = io::Result<()>> {
        if rest == Rest::Yield {
            std::thread::yield_now();
        }
        let sleeps = matches!(rest, Rest::Sleep { .. });
        let timeout = if sleeps { EpollTimeout::NONE } else { EpollTimeout::ZERO };
        ready(match (has_priorities, sleeps) {
            (false, _) => self.poll(usize::MAX, timeout).map(drop),
            (true, true) => self.await_event(),
            (true, false) => Ok(()),
        })
    }
}
