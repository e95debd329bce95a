use crate::buffers::Reusable;

/// Received bytes that could not be taken straight from the driver's buffer.
#[derive(Default)]
pub(in crate::frontend) struct Unparsed {
    bytes: Vec<u8>,
    start: usize,
}

impl Unparsed {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    pub fn extend(&mut self, more: &[u8]) {
        if self.bytes.len() + more.len() > self.bytes.capacity() {
            self.bytes.drain(..std::mem::take(&mut self.start));
            // Doubling would let many stalled connections hold twice what they need.
            let wanted = (self.bytes.len() + more.len()).next_multiple_of(1024);
            self.bytes.reserve_exact(wanted - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
    }
}

impl Reusable for Unparsed {
    fn clear(&mut self) {
        self.bytes.clear();
        self.start = 0;
    }

    fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }
}
