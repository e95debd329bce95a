//! A cache as it passes from one process to the next in an upgrade. The header and the items are
//! those of the restart file, without its frames.

use std::num::NonZeroU16;

use tessera_flash::NotResumed;
use tessera_store::{Contents, EvictionState, Item, Now, Shipment};

use crate::clocks::ClockOffset;
use crate::header::FileHeader;
use crate::record::{self, SavedItem};
use crate::{Clocks, LoadError};

/// The old process's side. It removes each item that it gives.
pub struct Exporter {
    contents: Contents,
    partitions: NonZeroU16,
    now: Now,
}

/// The new process's side.
#[derive(Clone, Copy)]
pub struct Importer {
    clock_offset: ClockOffset,
}

impl Exporter {
    /// Gives the header too. The flash files, if there are any, must have had all their writes.
    pub fn new(contents: Contents, clocks: Clocks) -> (Self, Vec<u8>) {
        let mut header = Vec::new();
        FileHeader::of(&contents, clocks).write(&mut header).expect("a Vec takes it all");
        let partitions = NonZeroU16::new(contents.partitions.len() as u16).expect("it has some");
        (Self { now: contents.pool.now(clocks.unix_seconds()), partitions, contents }, header)
    }

    pub fn items(&self) -> u64 {
        self.contents.partitions.iter().map(|one| one.counts().total().items).sum()
    }

    /// Appends the key's item, if it is still here.
    pub fn take(&mut self, key: &[u8], out: &mut Vec<u8>) {
        let key = self.contents.hasher.key(key);
        let partition = &mut self.contents.partitions[key.hash.partition(self.partitions).index()];
        partition.export(key, self.now, |item, eviction| write(item, eviction, out));
    }

    /// Appends the oldest items until `out` has `bytes`, and gives their memory back to the kernel.
    /// False if none is left.
    pub fn take_oldest(&mut self, bytes: usize, out: &mut Vec<u8>) -> bool {
        while out.len() < bytes {
            let ranked = self.contents.partitions.iter_mut();
            let ranked = ranked.filter_map(|one| Some((one.export_rank()?, one)));
            let Some((_, oldest)) = ranked.min_by_key(|(rank, _)| *rank) else { return false };
            oldest.export_oldest(self.now, |item, eviction| write(item, eviction, out));
        }
        self.contents.pool.discard_free_blocks();
        true
    }
}

#[inline]
fn write(item: Item<'_>, eviction: EvictionState, out: &mut Vec<u8>) {
    record::write(&item, eviction, out);
    item.value.chunks().for_each(|chunk| out.extend_from_slice(chunk));
}

impl Importer {
    /// Makes an empty cache warm from the one that `header` describes. It also gives why the
    /// values on flash cannot be used, if that is so.
    pub fn begin(
        header: &[u8],
        clocks: Clocks,
        contents: &mut Contents,
    ) -> Result<(Self, Option<NotResumed>), LoadError> {
        let (header, _) = FileHeader::read(header)?;
        let clock_offset = clocks.offset_from(&header.clocks);
        contents.start_cas_at(header.cas_limit);
        contents.pending_flush = header.pending_flush.map(|at| clock_offset.apply(at));
        contents.begin_warming(true);
        let flash = contents.pool.flash().zip(header.flash);
        let resumed = flash.map(|(flash, saved)| {
            flash.begin_loading();
            flash.resume(&saved)
        });
        Ok((Self { clock_offset }, resumed.and_then(Result::err)))
    }

    /// Lists the items in the shipment's bytes. `fits` is given an item's key bytes, flags and
    /// value bytes. One that it refuses counts as absent.
    pub fn unpack(
        self,
        shipment: &mut Shipment,
        fits: impl Fn(usize, u32, usize) -> bool,
    ) -> Result<(), LoadError> {
        let mut start = 0;
        while let unread @ [_, ..] = &shipment.bytes[start..] {
            let item = SavedItem::read(&mut &*unread, unread.len(), self.clock_offset)?;
            let key = start + record::FIXED_BYTES..start + record::FIXED_BYTES + item.key_bytes;
            start = key.end + item.value_bytes;
            let fits = item.is_stub || fits(item.key_bytes, item.flags, item.value_bytes);
            shipment.add(key, fits.then(|| item.incoming()));
        }
        Ok(())
    }
}
