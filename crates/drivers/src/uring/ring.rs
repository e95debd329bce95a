//! A safe wrapper for one io_uring. Whatever the kernel may read stays in here until it is done.
//!
//! A reply's first send is nonblocking, and reports only if it falls short. The kernel
//! runs it within the call that submits it, so silence means success. That saves a completion per
//! request, and lets the same call go on to wait for the next requests.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use io_uring::{CompletionQueue, EnterFlags, IoUring, SubmissionQueue, Submitter, cqueue, opcode};
use nix::libc;
use slab::Slab;
use tessera_flash::Data;
use tessera_reactor::{ConnectionId, DiskOperation, Outbound};

use super::buffers::{self, Buffers};
use crate::backend::Signal;
use crate::completion::{Attempt, BUFFER_BYTES, Completion};
use crate::stream::{CHUNKS_PER_SEND, slot};

/// Rings count against `RLIMIT_MEMLOCK`, so a smaller one is tried before giving up.
const SUBMISSION_ENTRIES: [u32; 2] = [1024, 64];
/// After an error that says nothing about the disk, since a failed read loses its item.
const MAX_DISK_RETRIES: u8 = 8;

// An operation's `user_data` is its kind, with a connection, descriptor or number in the high half.
const RECEIVE: u32 = 0;
const SEND: u32 = 1;
const WATCH: u32 = 2;
const CANCEL: u32 = 3;
const SIGNAL: u32 = 4;
const HANGUP: u32 = 5;
const REPORTED_WATCH: u32 = 6;
const DISK: u32 = 7;

/// It lives as long as the process: the kernel tears a ring down later, at a time of its choosing.
pub(crate) struct Ring {
    submitter: Submitter<'static>,
    submissions: SubmissionQueue<'static>,
    completions: CompletionQueue<'static>,
    /// Entries that found the submission queue full.
    backlog: Vec<Entry>,
    /// Between turns, the receives that the last turn had no time for. They keep their buffers.
    reaped: Vec<cqueue::Entry>,
    /// The next turn has enough to do, and more receives would only run out of buffers.
    holds_events_back: bool,
    /// How many of `reaped` had come when events were last taken. Only those hold events back:
    /// receives that complete as they are submitted could do so for ever.
    left_in_round: usize,
    buffers: Buffers,
    /// By connection.
    sends: ManuallyDrop<Vec<Option<InFlightSend>>>,
    disk_operations: ManuallyDrop<Slab<DiskInFlight>>,
    nonblocking_sends: Vec<ConnectionId>,
    owes_report: bool,
    is_signalled: bool,
    limits_receives: bool,
    enter_flags: EnterFlags,
}

struct DiskInFlight {
    file: RawFd,
    operation: Box<DiskOperation>,
    retries: u8,
}

/// The memory that the kernel may read until a send has ended.
struct InFlightSend {
    outbound: Box<Outbound>,
    is_nonblocking: bool,
    _message: Option<Box<(libc::msghdr, Vec<libc::iovec>)>>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let build = |entries: u32| {
            let mut builder = IoUring::builder();
            builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
            builder.setup_submit_all().setup_cqsize(4 * entries).build(entries)
        };
        let ring = build(SUBMISSION_ENTRIES[0]).or_else(|_| build(SUBMISSION_ENTRIES[1]))?;
        let mut enter_flags = EnterFlags::GETEVENTS;
        // Or an idle server shows as waiting for a disk.
        enter_flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
        let buffers = Buffers::register(&ring.submitter())?;
        let (mut submitter, submissions, completions) = Box::leak(Box::new(ring)).split();
        submitter.register_ring_fd()?;
        Ok(Self {
            submitter,
            submissions,
            completions,
            backlog: Vec::new(),
            reaped: Vec::new(),
            holds_events_back: false,
            left_in_round: 0,
            buffers,
            sends: ManuallyDrop::default(),
            disk_operations: ManuallyDrop::default(),
            nonblocking_sends: Vec::new(),
            owes_report: false,
            is_signalled: false,
            limits_receives: true,
            enter_flags,
        })
    }

    /// For kernels before 6.17, which refuse a receive that has a limit.
    pub fn drop_receive_limit(&mut self) {
        self.limits_receives = false;
    }

    pub fn queue_receive(&mut self, id: ConnectionId, socket: BorrowedFd<'_>, max_bytes: usize) {
        let fd = Fd(socket.as_raw_fd());
        let receive = if self.limits_receives {
            opcode::RecvMulti::new(fd, buffers::GROUP).total_len(max_bytes as u32).build()
        } else if max_bytes > BUFFER_BYTES {
            opcode::RecvMulti::new(fd, buffers::GROUP).build()
        } else {
            let once = opcode::Recv::new(fd, std::ptr::null_mut(), BUFFER_BYTES as u32);
            once.buf_group(buffers::GROUP).build().flags(Flags::BUFFER_SELECT)
        };
        // SAFETY: it writes only to the provided buffers.
        unsafe { self.push(receive.user_data(token(RECEIVE, id.0))) };
    }

    pub fn queue_cancel_receive(&mut self, id: ConnectionId) {
        self.cancel(token(RECEIVE, id.0));
    }

    /// Arriving data does not complete this poll.
    pub fn queue_hangup_poll(&mut self, id: ConnectionId, socket: BorrowedFd<'_>) {
        let poll = opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLRDHUP as u32).build();
        // SAFETY: it refers to no memory.
        unsafe { self.push(poll.user_data(token(HANGUP, id.0))) };
    }

    pub fn queue_cancel_hangup_poll(&mut self, id: ConnectionId) {
        self.cancel(token(HANGUP, id.0));
    }

    #[inline]
    pub fn queue_send(
        &mut self,
        id: ConnectionId,
        socket: BorrowedFd<'_>,
        data: Box<Outbound>,
        how: Attempt,
    ) {
        let fd = Fd(socket.as_raw_fd());
        let mut in_flight = InFlightSend { outbound: data, is_nonblocking: false, _message: None };
        let entry = match (in_flight.outbound.unsent_slice(), how) {
            (Some(bytes), Attempt::First { report_promptly }) => {
                in_flight.is_nonblocking = true;
                self.nonblocking_sends.push(id);
                self.owes_report |= report_promptly;
                // With WAITALL, a short send counts as a failure, and so is reported.
                let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | libc::MSG_WAITALL;
                let send = opcode::Send::new(fd, bytes.as_ptr(), bytes.len() as u32);
                send.flags(flags).build().flags(Flags::SKIP_SUCCESS)
            }
            _ => {
                let message = in_flight._message.insert(message(&in_flight.outbound));
                opcode::SendMsg::new(fd, &message.0).flags(libc::MSG_NOSIGNAL as u32).build()
            }
        };
        let slot = slot(&mut self.sends, id);
        assert!(slot.is_none(), "a connection has one send at a time");
        *slot = Some(in_flight);
        // SAFETY: all that it reads lies on the heap behind `in_flight`, which nothing touches
        // until `reap` finds the send ended.
        unsafe { self.push(entry.user_data(token(SEND, id.0))) };
    }

    /// The file must stay open.
    pub fn queue_disk(&mut self, file: BorrowedFd<'_>, operation: Box<DiskOperation>) {
        self.push_disk(DiskInFlight { file: file.as_raw_fd(), operation, retries: 0 });
    }

    fn push_disk(&mut self, in_flight: DiskInFlight) {
        let fd = Fd(in_flight.file);
        let number = self.disk_operations.insert(in_flight);
        let io = &mut self.disk_operations[number].operation.io;
        let (bytes, offset) = (io.bytes().len() as u32, io.offset);
        let entry = match &mut io.data {
            Data::Read(buffer) => {
                opcode::Read::new(fd, buffer.as_mut_ptr(), bytes).offset(offset).build()
            }
            Data::Write(buffer) => {
                opcode::Write::new(fd, buffer.as_ptr(), bytes).offset(offset).build()
            }
        };
        // SAFETY: the bytes lie on the heap behind the operation, which stays in the slab until
        // `reap` finds it ended. Nothing else refers to those of a read, and those of a write are
        // immutable.
        unsafe { self.push(entry.user_data(token(DISK, number as u32))) };
    }

    /// From now on, each signal on this descriptor ends a wait. It must stay open.
    pub fn watch(&mut self, wakeup: BorrowedFd<'_>, signal: Signal) {
        let kind = if signal == Signal::Reported { REPORTED_WATCH } else { WATCH };
        self.watch_raw(kind, wakeup.as_raw_fd());
    }

    pub fn take_signal(&mut self) -> bool {
        std::mem::take(&mut self.is_signalled)
    }

    pub fn queue_signal(&mut self, eventfd: BorrowedFd<'_>) {
        self.signal_raw(eventfd.as_raw_fd());
    }

    #[inline]
    pub fn submit_and_wait(&mut self) -> io::Result<()> {
        self.enter(u32::from(!self.owes_report && self.backlog.is_empty()))
    }

    /// Makes no system call if there is nothing to submit and nothing has happened.
    #[inline]
    pub fn submit_and_poll(&mut self) -> io::Result<()> {
        let is_quiet = self.submissions.is_empty() && !self.submissions.taskrun();
        if is_quiet { Ok(()) } else { self.enter(0) }
    }

    /// Until the next [`Self::reap`], operations that are waiting stay so, and nothing blocks.
    #[inline]
    pub fn hold_events_back(&mut self) {
        self.holds_events_back = true;
    }

    /// Whether the next turn is known to have something.
    #[inline]
    pub fn has_more(&self) -> bool {
        !self.reaped.is_empty() || self.submissions.taskrun()
    }

    /// Reports sends before receives, so that connections have their credit back by then. Receives
    /// beyond so many `reads` are kept for the next call. Gives how many reads are left.
    #[inline(always)]
    pub fn reap(
        &mut self,
        mut reads: usize,
        mut report: impl FnMut(Completion<'_>),
    ) -> io::Result<usize> {
        let (kept, granted) = (self.reaped.len(), reads);
        self.take_completions()?;
        let mut reaped = std::mem::take(&mut self.reaped);
        for completion in reaped[kept..].iter().filter(|one| one.user_data() as u32 != RECEIVE) {
            let (subject, result) = ((completion.user_data() >> 32) as u32, completion.result());
            match completion.user_data() as u32 {
                SEND => {
                    let in_flight =
                        self.sends[subject as usize].take().expect("a send is in flight");
                    let may_retry = matches!(-result, libc::EAGAIN | libc::EINTR);
                    let taken = usize::try_from(result).ok().or(may_retry.then_some(0));
                    report(Completion::Sent(ConnectionId(subject), in_flight.outbound, taken));
                }
                DISK => {
                    let failure = |_| io::Error::from_raw_os_error(-result);
                    let one = self.disk_operations.remove(subject as usize);
                    if is_transient(-result) && one.retries < MAX_DISK_RETRIES {
                        self.push_disk(DiskInFlight { retries: one.retries + 1, ..one });
                        continue;
                    }
                    report(Completion::Disk(
                        one.operation,
                        usize::try_from(result).map_err(failure),
                    ));
                }
                HANGUP => report(Completion::HungUp(ConnectionId(subject))),
                WATCH | REPORTED_WATCH | SIGNAL if result < 0 && !is_transient(-result) => {
                    return Err(io::Error::from_raw_os_error(-result));
                }
                SIGNAL if result < 0 => self.signal_raw(subject as RawFd),
                kind @ (WATCH | REPORTED_WATCH) => {
                    self.is_signalled |= kind == REPORTED_WATCH;
                    if !cqueue::more(completion.flags()) {
                        self.watch_raw(kind, subject as RawFd);
                    }
                }
                _ => {}
            }
        }
        self.report_nonblocking_sends(&mut report);
        let (mut done, mut last, mut has_run_out) = (0, None, false);
        // Cutting between two buffers of one socket would cost it a second send.
        while let Some(completion) =
            reaped.get(done).filter(|next| reads > 0 || last == Some(next.user_data()))
        {
            (done, last) = (done + 1, Some(completion.user_data()));
            if completion.user_data() as u32 != RECEIVE {
                continue;
            }
            let id = ConnectionId((completion.user_data() >> 32) as u32);
            let (result, flags) = (completion.result(), completion.flags());
            if let Some(number) = cqueue::buffer_select(flags) {
                reads = reads.saturating_sub(1);
                let (len, read) = (result.max(0) as usize, |bytes: &[u8]| {
                    report(Completion::Received(id, bytes))
                });
                // SAFETY: this completion named the buffer, and is looked at only once.
                unsafe { self.buffers.consume(number, len, read) };
            }
            if cqueue::more(flags) {
                continue;
            }
            has_run_out |= result == -libc::ENOBUFS;
            report(match -result {
                libc::ENOBUFS | libc::ENOMEM => Completion::OutOfBuffers(id),
                code => {
                    Completion::ReceiveEnded { id, input_ended: code >= 0 && !is_transient(code) }
                }
            });
        }
        let in_round = if self.holds_events_back { self.left_in_round } else { reaped.len() };
        self.left_in_round = in_round.saturating_sub(done);
        self.holds_events_back = self.left_in_round > granted;
        reaped.drain(..done);
        if has_run_out {
            self.buffers.use_twice_as_many();
        }
        self.buffers.publish();
        self.reaped = reaped;
        Ok(reads)
    }

    /// Nonblocking sends that were submitted and have not reported went out whole.
    #[inline(always)]
    fn report_nonblocking_sends(&mut self, report: &mut impl FnMut(Completion<'_>)) {
        if !self.submissions.is_empty() || !self.backlog.is_empty() {
            return;
        }
        self.owes_report = false;
        for id in self.nonblocking_sends.drain(..) {
            if let Some(InFlightSend { outbound, .. }) =
                self.sends[id.index()].take_if(|send| send.is_nonblocking)
            {
                let taken = outbound.unsent_bytes();
                report(Completion::Sent(id, outbound, Some(taken)));
            }
        }
    }

    /// Takes every completion, including those that the queue had no room for.
    #[inline]
    fn take_completions(&mut self) -> io::Result<()> {
        loop {
            self.completions.sync();
            self.reaped.extend(&mut self.completions);
            self.completions.sync();
            if !self.submissions.cq_overflow() {
                return Ok(());
            }
            self.enter(0)?;
        }
    }

    /// The target reports its own end, so nothing depends on how this fares.
    fn cancel(&mut self, target: u64) {
        let cancel = opcode::AsyncCancel::new(target).build();
        // SAFETY: it refers to no memory.
        unsafe { self.push(cancel.flags(Flags::SKIP_SUCCESS).user_data(token(CANCEL, 0))) };
    }

    #[inline]
    fn signal_raw(&mut self, eventfd: RawFd) {
        static ONE: [u8; 8] = 1u64.to_ne_bytes();
        let write = opcode::Write::new(Fd(eventfd), ONE.as_ptr(), 8).build();
        let write = write.flags(Flags::SKIP_SUCCESS).user_data(token(SIGNAL, eventfd as u32));
        // SAFETY: it reads a static.
        unsafe { self.push(write) };
    }

    fn watch_raw(&mut self, kind: u32, wakeup: RawFd) {
        let poll = opcode::PollAdd::new(Fd(wakeup), libc::POLLIN as u32).multi(true).build();
        // SAFETY: it refers to no memory.
        unsafe { self.push(poll.user_data(token(kind, wakeup as u32))) };
    }

    /// # Safety
    ///
    /// The memory that `entry` refers to stays valid until the operation has ended.
    #[inline(always)]
    unsafe fn push(&mut self, entry: Entry) {
        // SAFETY: the caller's promise.
        if !self.backlog.is_empty() || unsafe { self.submissions.push(&entry) }.is_err() {
            self.backlog.push(entry);
        }
    }

    /// The library's own `submit` leaves out `GETEVENTS`, without which deferred work never runs.
    #[inline]
    fn enter(&mut self, wait_for: u32) -> io::Result<()> {
        self.submissions.sync();
        let holds_back = self.holds_events_back && !self.submissions.cq_overflow();
        let flags =
            if holds_back { self.enter_flags - EnterFlags::GETEVENTS } else { self.enter_flags };
        let (count, flags) = (self.submissions.len() as u32, flags.bits());
        // SAFETY: no argument is passed, and `push` vouches for the entries.
        let entered =
            unsafe { self.submitter.enter::<libc::sigset_t>(count, wait_for, flags, None) };
        self.submissions.sync();
        if !self.backlog.is_empty() {
            let free = self.submissions.capacity() - self.submissions.len();
            let moved = self.backlog.len().min(free);
            // SAFETY: these entries came through `push`.
            unsafe { self.submissions.push_multiple(&self.backlog[..moved]) }.expect("they fit");
            self.backlog.drain(..moved);
            if moved > 0 {
                return self.enter(0);
            }
        }
        match entered.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::EINTR | libc::EAGAIN | libc::EBUSY)) => Ok(()),
            _ => entered.map(drop),
        }
    }
}

#[inline(always)]
fn token(kind: u32, subject: u32) -> u64 {
    u64::from(subject) << 32 | u64::from(kind)
}

/// Whether an operation that ended with this error says nothing about its descriptor.
fn is_transient(code: i32) -> bool {
    matches!(code, libc::ECANCELED | libc::EINTR | libc::EAGAIN | libc::ENOMEM)
}

fn message(outbound: &Outbound) -> Box<(libc::msghdr, Vec<libc::iovec>)> {
    let to_iovec = |chunk: &[u8]| libc::iovec {
        iov_base: chunk.as_ptr().cast_mut().cast(),
        iov_len: chunk.len(),
    };
    let mut chunks: Vec<_> = outbound.unsent_chunks().take(CHUNKS_PER_SEND).map(to_iovec).collect();
    // SAFETY: `msghdr` is integers and pointers, for which zero is valid.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (chunks.as_mut_ptr(), chunks.len() as _);
    Box::new((header, chunks))
}
