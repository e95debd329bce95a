//! What the C library's allocator needs to be told.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam::channel::{Sender, bounded};

const WORTH_TRIMMING_BYTES: usize = 256 << 10;
/// Reactors free their buffers within moments of each other.
const TRIM_DELAY: Duration = Duration::from_millis(200);

/// glibc gives each thread a heap of its own, and reserves 64 MiB of address space for each. Under
/// a limit on address space, those would take what the cache needs. This makes all threads share one
/// heap. Call it before any thread starts.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and no other thread is allocating.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// glibc keeps freed memory unless it lies at the end of a heap. This gives it back to the kernel, on
/// a thread of its own because that can take milliseconds.
pub struct HeapTrimmer {
    freed_bytes: AtomicUsize,
    requests: Sender<()>,
}

impl HeapTrimmer {
    pub fn spawn() -> io::Result<Self> {
        let (requests, pending) = bounded(1);
        std::thread::Builder::new().name("trim-heap".into()).spawn(move || {
            for () in &pending {
                std::thread::sleep(TRIM_DELAY);
                let _ = pending.try_recv();
                trim();
            }
        })?;
        Ok(Self { freed_bytes: AtomicUsize::new(0), requests })
    }

    pub fn record_freed(&self, bytes: usize) {
        if bytes > 0 && self.freed_bytes.fetch_add(bytes, Relaxed) + bytes >= WORTH_TRIMMING_BYTES {
            self.freed_bytes.store(0, Relaxed);
            // It fails only if a request is pending already.
            let _ = self.requests.try_send(());
        }
    }
}

fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called from any thread.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
