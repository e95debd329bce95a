//! A value that is sent from where it lies, instead of being copied into its reply.

use std::sync::Arc;

use tessera_flash::ReadValue;
use tessera_store::Blob;

#[derive(Clone)]
pub(crate) enum LargeValue {
    Stored(Blob),
    FromFlash(Arc<ReadValue>),
}

impl LargeValue {
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Stored(blob) => blob.bytes(),
            Self::FromFlash(value) => value.len(),
        }
    }

    /// The bytes from `offset` on, piece by piece.
    pub fn chunks(&self, offset: usize) -> impl Iterator<Item = &[u8]> {
        let (blob, read) = match self {
            Self::Stored(blob) => (Some(blob.chunks(offset)), None),
            Self::FromFlash(value) => (None, Some(&value[offset..])),
        };
        blob.into_iter().flatten().chain(read)
    }

    /// What it holds of the pool although its item has left the cache.
    pub fn orphaned_bytes(&self) -> usize {
        if matches!(self, Self::Stored(blob) if blob.is_orphaned()) { self.bytes() } else { 0 }
    }

    /// What it holds of flash's read budget.
    pub fn read_buffer_bytes(&self) -> usize {
        if matches!(self, Self::FromFlash(_)) { self.bytes() } else { 0 }
    }
}
