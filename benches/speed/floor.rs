//! The floor: a server that does no cache work, so that its cost is the kernel's alone.
//!
//! It answers every get with item 0 and every set with `STORED`, and looks only at line ends.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};

use io_uring::squeue::{Entry, Flags};
use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, cqueue, opcode};
use memmap2::MmapMut;
use nix::libc;

use crate::{Result, VALUE_BYTES, items};

const BUFFERS: u16 = 128;
const BUFFER_BYTES: usize = 4096;
/// A page apart, the buffers' first lines would share a cache set.
const STRIDE_BYTES: usize = BUFFER_BYTES + 64;
const MAX_REQUESTS: usize = BUFFER_BYTES / "get 0\r\n".len() + 1;

const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;

#[derive(Clone, Copy)]
enum Line {
    Start,
    Get,
    Set,
    Value,
}

struct Replies {
    hit_bytes: usize,
    hits: Vec<u8>,
    /// For buffers that hold a set. It is emptied each turn, and never moves.
    mixed: Vec<u8>,
}

impl Replies {
    fn new() -> Self {
        let (items, mut key) = (items(VALUE_BYTES), <_>::default());
        let sizes = format!(" 0 {VALUE_BYTES}\r\n");
        let hit = [b"VALUE ", items.key(0, &mut key), sizes.as_bytes(), items.value(0)];
        let hit = [&hit.concat()[..], b"\r\nEND\r\n"].concat();
        let hits = hit.repeat(MAX_REQUESTS);
        Self {
            hit_bytes: hit.len(),
            mixed: Vec::with_capacity(hits.len() * BUFFERS as usize),
            hits,
        }
    }

    fn answer(&mut self, mut input: &[u8], line: &mut Line) -> &[u8] {
        let (mut gets, start) = (0, self.mixed.len());
        while let Some(&first) = input.first() {
            if let Line::Start = line {
                *line = if first == b'g' { Line::Get } else { Line::Set };
            }
            let Some(end) = memchr::memchr(b'\n', input) else { break };
            input = &input[end + 1..];
            match std::mem::replace(line, Line::Start) {
                Line::Start | Line::Get => gets += 1,
                Line::Set => *line = Line::Value,
                Line::Value => {
                    self.mix_in(std::mem::take(&mut gets));
                    self.mixed.extend_from_slice(b"STORED\r\n");
                }
            }
        }
        if self.mixed.len() == start {
            return &self.hits[..gets * self.hit_bytes];
        }
        self.mix_in(gets);
        &self.mixed[start..]
    }

    fn mix_in(&mut self, gets: usize) {
        assert!(self.mixed.len() + (gets + 1) * self.hit_bytes <= self.mixed.capacity());
        self.mixed.extend_from_slice(&self.hits[..gets * self.hit_bytes]);
    }
}

pub fn serve(port: u16) -> Result<Infallible> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(2048)?;
    let (mut submitter, mut submissions, mut completions) = ring.split();
    submitter.register_ring_fd()?;

    let mapping = MmapMut::map_anon(BUFFER_BYTES + usize::from(BUFFERS) * STRIDE_BYTES)?;
    let entries: *mut BufRingEntry = std::mem::ManuallyDrop::new(mapping).as_mut_ptr().cast();
    let buffer = |id: u16| entries.wrapping_byte_add(BUFFER_BYTES + usize::from(id) * STRIDE_BYTES);
    // SAFETY: the mapping's first page holds the entries, and it is never unmapped.
    unsafe { submitter.register_buf_ring_with_flags(entries as u64, BUFFERS, 0, 0)? };
    let mut tail = 0u16;
    let mut offer = |id: u16| {
        // SAFETY: the index is within the entries, which the kernel reads only inside our calls.
        let entry = unsafe { &mut *entries.add(usize::from(tail % BUFFERS)) };
        entry.set_addr(buffer(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        tail = tail.wrapping_add(1);
        // SAFETY: every entry up to the tail is filled.
        unsafe { BufRingEntry::publish_tail(entries, tail) };
    };
    (0..BUFFERS).for_each(&mut offer);

    let tagged = |entry: Entry, fd: i32, kind: u64| entry.user_data((fd as u64) << 8 | kind);
    let accept = opcode::Accept::new(Fd(listener.as_raw_fd()), 0 as _, 0 as _).build();
    let receive = |fd| tagged(opcode::RecvMulti::new(Fd(fd), 0).build(), fd, RECEIVE);
    let (mut replies, mut clients) = (Replies::new(), Vec::<Option<(TcpStream, Line)>>::new());
    let mut wanted = vec![tagged(accept.clone(), 0, ACCEPT)];
    loop {
        // SAFETY: only sends refer to memory. They may not wait, so they have ended when the call
        // below returns, and `replies` stays as it is until then.
        unsafe { submissions.push_multiple(&wanted)? };
        submissions.sync();
        completions.sync();
        let submitted = submitter.submit_and_wait(1);
        submissions.sync();
        if !submissions.is_empty() {
            return Err(format!("the kernel did not take every operation: {submitted:?}").into());
        }
        wanted.clear();
        replies.mixed.clear();
        completions.sync();
        for completion in &mut completions {
            let (fd, result) = ((completion.user_data() >> 8) as i32, completion.result());
            match (completion.user_data() & 0xff, clients.get_mut(fd as usize)) {
                (ACCEPT, _) if result >= 0 => {
                    clients.resize_with(clients.len().max(result as usize + 1), || None);
                    // SAFETY: the kernel has just given us this descriptor.
                    let stream = unsafe { TcpStream::from_raw_fd(result) };
                    clients[result as usize] = Some((stream, Line::Start));
                    wanted.extend([receive(result), tagged(accept.clone(), 0, ACCEPT)]);
                }
                (ACCEPT, _) => return Err(std::io::Error::from_raw_os_error(-result).into()),
                (RECEIVE, Some(client)) if result <= 0 && result != -libc::ENOBUFS => {
                    cqueue::buffer_select(completion.flags()).map(&mut offer);
                    *client = None;
                }
                (RECEIVE, Some(Some((_, line)))) => {
                    if let Some(id) = cqueue::buffer_select(completion.flags()) {
                        // SAFETY: the kernel wrote these bytes, and leaves them until `offer`.
                        let input = unsafe {
                            std::slice::from_raw_parts(buffer(id).cast(), result as usize)
                        };
                        let reply = replies.answer(input, line);
                        let send = opcode::Send::new(Fd(fd), reply.as_ptr(), reply.len() as u32)
                            .flags(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | libc::MSG_WAITALL);
                        wanted.push(tagged(send.build().flags(Flags::SKIP_SUCCESS), fd, SEND));
                        offer(id);
                    }
                    wanted.extend((!cqueue::more(completion.flags())).then(|| receive(fd)));
                }
                // A send fell short. The client will say that it lost the connection.
                (_, Some(Some((stream, _)))) => drop(stream.shutdown(Shutdown::Both)),
                _ => {}
            }
        }
    }
}
