//! Reply bytes, with large values spliced in from where they are stored.

use std::ops::Range;

use tessera_store::Blob;

use super::{LargeValue, Reusable};

/// What a connection has to send. A driver owns it for as long as the kernel may read it.
#[derive(Default)]
pub struct Outbound {
    pub(crate) bytes: Vec<u8>,
    /// Each goes before the byte at its position, and is never first in a reply.
    blobs: Vec<(usize, LargeValue)>,
    blob_bytes: usize,
    sent_bytes: usize,
}

impl Outbound {
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.total_bytes() - self.sent_bytes
    }

    /// All that is unsent, if it lies in one piece.
    #[inline]
    pub fn unsent_slice(&self) -> Option<&[u8]> {
        self.blobs.is_empty().then(|| &self.bytes[self.sent_bytes..])
    }

    /// All that is unsent, piece by piece. The pieces stay put when `self` is moved or advanced.
    pub fn unsent_chunks(&self) -> impl Iterator<Item = &[u8]> {
        let ends = self.blobs.iter().map(|(at, blob)| (*at, Some(blob)));
        let (mut start, mut to_skip) = (0, self.sent_bytes);
        let mut skip_within = move |len: usize| {
            let skipped = to_skip.min(len);
            to_skip -= skipped;
            skipped
        };
        let chunks = ends.chain([(self.bytes.len(), None)]).flat_map(move |(end, blob)| {
            let text = &self.bytes[std::mem::replace(&mut start, end)..end];
            let text = &text[skip_within(text.len())..];
            let value = blob.map(|blob| blob.chunks(skip_within(blob.bytes())));
            std::iter::once(text).chain(value.into_iter().flatten())
        });
        chunks.filter(|chunk| !chunk.is_empty())
    }

    /// Appends the first unsent bytes to `copy`, and gives how many.
    pub fn copy_unsent(&self, max_bytes: usize, copy: &mut Vec<u8>) -> usize {
        let count = max_bytes.min(self.unsent_bytes());
        let (end, mut chunks) = (copy.len() + count, self.unsent_chunks());
        copy.reserve(count);
        while let Some(chunk) = chunks.next().filter(|_| copy.len() < end) {
            copy.extend_from_slice(&chunk[..chunk.len().min(end - copy.len())]);
        }
        count
    }

    #[inline]
    pub fn advance(&mut self, sent_bytes: usize) {
        assert!(sent_bytes <= self.unsent_bytes());
        self.sent_bytes += sent_bytes;
    }

    #[inline]
    pub(crate) fn total_bytes(&self) -> usize {
        self.bytes.len() + self.blob_bytes
    }

    #[inline]
    pub(crate) fn has_blobs(&self) -> bool {
        !self.blobs.is_empty()
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &LargeValue> {
        self.blobs.iter().map(|(_, blob)| blob)
    }

    #[inline(never)]
    pub(crate) fn push_blob(&mut self, blob: &Blob) {
        self.push_large(LargeValue::Stored(blob.clone()));
    }

    pub(crate) fn push_large(&mut self, value: LargeValue) {
        self.blob_bytes += value.bytes();
        self.blobs.push((self.bytes.len(), value));
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.copy_reply(other, 0..other.bytes.len());
    }

    /// Appends the reply that lies at `range` of `other.bytes`.
    #[inline]
    pub(crate) fn copy_reply(&mut self, other: &Self, mut range: Range<usize>) {
        if other.has_blobs() {
            let first = other.blobs.partition_point(|(at, _)| *at <= range.start);
            for (at, blob) in other.blobs[first..].iter().take_while(|(at, _)| *at <= range.end) {
                self.bytes.extend_from_slice(&other.bytes[range.start..*at]);
                self.push_large(blob.clone());
                range.start = *at;
            }
        }
        self.bytes.extend_from_slice(&other.bytes[range]);
    }
}

impl Reusable for Outbound {
    #[inline]
    fn clear(&mut self) {
        self.bytes.clear();
        self.blobs.clear();
        (self.blob_bytes, self.sent_bytes) = (0, 0);
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }
}

impl From<Vec<u8>> for Outbound {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}
