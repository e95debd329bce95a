//! Reads and writes of the flash files. The `io-uring` back end puts them into its ring. The others
//! leave them to a few threads, so that no reactor ever waits for the disk.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crossbeam::channel::{Receiver, Sender, unbounded};
use tessera_flash::{Data, Io};
use tessera_reactor::{DiskOperation, Reactor, ReactorId};

use crate::wakeup::Wakers;

type Finished = (Box<DiskOperation>, io::Result<usize>);

/// The open flash files, in the order of their geometry.
#[derive(Clone)]
pub struct Disk {
    files: Arc<[File]>,
    threads: Option<Queues>,
}

/// Each has its own threads, so that slow writes hold up no read. The reactors bound their length.
#[derive(Clone)]
struct Queues {
    reads: Sender<Request>,
    writes: Sender<Request>,
}

struct Request {
    operation: Box<DiskOperation>,
    reactor: ReactorId,
    results: Sender<Finished>,
}

/// One reactor's way to the disk.
pub(crate) struct DiskPort<'a> {
    disk: &'a Disk,
    results: (Sender<Finished>, Receiver<Finished>),
}

impl Disk {
    /// An SSD needs several reads at once, and a slow one must not hold up all the others.
    pub const THREADS: usize = 16;
    const WRITE_THREADS: usize = 4;
    pub const THREAD_STACK_BYTES: usize = 128 << 10;

    pub fn new(files: Vec<File>) -> Self {
        Self { files: files.into(), threads: None }
    }

    /// For every back end but `io-uring`.
    pub fn start_threads(&mut self, wakers: &Wakers) -> io::Result<()> {
        let reads = self.start_pool(Self::THREADS - Self::WRITE_THREADS, wakers)?;
        let writes = self.start_pool(Self::WRITE_THREADS, wakers)?;
        self.threads = Some(Queues { reads, writes });
        Ok(())
    }

    fn start_pool(&self, threads: usize, wakers: &Wakers) -> io::Result<Sender<Request>> {
        let (requests, queue) = unbounded();
        for _ in 0..threads {
            let (disk, queue, wakers) = (self.clone(), queue.clone(), wakers.clone());
            let thread = std::thread::Builder::new().stack_size(Self::THREAD_STACK_BYTES);
            thread.name("flash-io".into()).spawn(move || {
                for Request { mut operation, reactor, results } in queue {
                    let moved = disk.perform(&mut operation.io);
                    // The reactor may have halted.
                    _ = results.send((operation, moved));
                    wakers.wake_any([reactor]);
                }
            })?;
        }
        Ok(requests)
    }

    pub fn files(&self) -> &[File] {
        &self.files
    }

    /// Blocks until it is done.
    pub fn perform(&self, io: &mut Io) -> io::Result<usize> {
        let file = &self.files[io.file];
        match &mut io.data {
            Data::Read(buffer) => file.read_exact_at(buffer, io.offset)?,
            Data::Write(buffer) => file.write_all_at(buffer, io.offset)?,
        }
        Ok(io.bytes().len())
    }
}

impl<'a> DiskPort<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self { disk, results: unbounded() }
    }

    pub fn file(&self, io: &Io) -> BorrowedFd<'a> {
        self.disk.files[io.file].as_fd()
    }

    pub fn pass_to_threads(&self, operation: Box<DiskOperation>, reactor: ReactorId) {
        let threads = self.disk.threads.as_ref().expect("this back end needs the threads");
        let queue = match operation.io.data {
            Data::Read(_) => &threads.reads,
            Data::Write(_) => &threads.writes,
        };
        let request = Request { operation, reactor, results: self.results.0.clone() };
        queue.send(request).expect("the threads never end");
    }

    /// Reports what the threads have finished.
    pub fn report(&self, reactor: &mut Reactor) {
        for (operation, moved) in self.results.1.try_iter() {
            reactor.disk_finished(*operation, moved);
        }
    }
}
