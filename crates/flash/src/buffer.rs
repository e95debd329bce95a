//! Memory that is aligned for direct I/O, and is used again instead of being freed.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::geometry::BLOCK_BYTES;

/// Where buffers of one kind come from.
pub(crate) struct Buffers {
    spares: Mutex<Spares>,
    max_spare_bytes: usize,
    held_bytes: AtomicUsize,
}

#[derive(Default)]
struct Spares {
    /// By capacity.
    lists: BTreeMap<usize, Vec<Box<[u8]>>>,
    bytes: usize,
}

/// Its bytes stay where they are when it is moved. At first they are whatever its last user left.
pub struct Buffer {
    /// A block longer than the capacity, so that an aligned start lies within it.
    memory: Box<[u8]>,
    start: usize,
    len: usize,
    home: Arc<Buffers>,
}

impl Buffers {
    pub fn new(max_spare_bytes: usize) -> Arc<Self> {
        Arc::new(Self { spares: Mutex::default(), max_spare_bytes, held_bytes: 0.into() })
    }

    pub fn take(self: &Arc<Self>, len: usize) -> Buffer {
        // Four sizes for each power of two, so that spares fit often and waste little.
        let capacity = len.next_multiple_of((len.next_power_of_two() / 8).max(BLOCK_BYTES));
        let spare = self.spares().pop(capacity + BLOCK_BYTES);
        let memory = spare.unwrap_or_else(|| vec![0; capacity + BLOCK_BYTES].into());
        self.held_bytes.fetch_add(memory.len(), Relaxed);
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        Buffer { memory, start, len, home: Arc::clone(self) }
    }

    /// Of the buffers that are in use.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    fn spares(&self) -> MutexGuard<'_, Spares> {
        self.spares.lock().expect("nothing panics while it holds the spares")
    }
}

impl Spares {
    fn pop(&mut self, bytes: usize) -> Option<Box<[u8]>> {
        self.lists.get_mut(&bytes)?.pop().inspect(|_| self.bytes -= bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (memory, home) = (std::mem::take(&mut self.memory), &self.home);
        let bytes = memory.len();
        home.held_bytes.fetch_sub(bytes, Relaxed);
        if bytes > home.max_spare_bytes {
            return;
        }
        let mut spares = home.spares();
        // Other sizes make way, so that the spares follow the workload.
        while spares.bytes + bytes > home.max_spare_bytes {
            let other =
                spares.lists.iter().rfind(|(size, list)| **size != bytes && !list.is_empty());
            let Some((&size, _)) = other else { return };
            spares.pop(size);
        }
        spares.bytes += bytes;
        spares.lists.entry(bytes).or_default().push(memory);
    }
}

impl Buffer {
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len]
    }
}
