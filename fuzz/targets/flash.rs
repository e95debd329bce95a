//! What is read from a flash file. The input says how the disk lies, to gets and to compaction, and
//! is also tried as the state that a restart file has for the files.

#![no_main]

use std::iter::once;
use std::sync::Arc;

use tessera_flash::{Data, Flash, Io, Location, Lookup};
use tessera_sim::{Disk, Fault};

const SEGMENT_BYTES: usize = 16 << 10;

struct Tier<'a> {
    flash: Arc<Flash>,
    disk: Disk,
    input: &'a [u8],
    /// By key, which is one byte.
    items: [Option<(Location, Vec<u8>)>; 16],
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let options = tessera_sim::flash(6, SEGMENT_BYTES, 1 << 20).churning();
    let flash = Arc::new(Flash::new(tessera_flash::Options { previous_run: Some(0), ..options }));
    let shape = [0, 0, 9, SEGMENT_BYTES as u64, 1, 6 * SEGMENT_BYTES as u64].map(u64::to_le_bytes);
    let segments = &input[..input.len().min(64) / 32 * 32];
    flash.begin_loading();
    _ = flash.resume(input).or_else(|_| flash.resume(&[shape.as_flattened(), segments].concat()));
    let saved = input.last_chunk().map(Location::from_bytes).filter(|&one| flash.adopt(one, 1));
    flash.finish_loading();

    let mut tier = Tier { flash, disk: Disk::default(), input, items: Default::default() };
    // Nothing was written there, so it must never be found.
    tier.items[0] = saved.map(|location| (location, b"unknown".into()));
    for now_ns in (0..300).map(|step| step * 300_000_000) {
        let Some([verb, key]) = tier.take() else { break };
        let key = key % 16;
        match verb % 3 {
            0 => tier.get(key),
            _ => tier.set(key, vec![now_ns as u8 ^ verb; usize::from(verb) * 20]),
        }
        tier.flash.begin_second(now_ns);
        tier.work(now_ns);
    }
});

impl Tier<'_> {
    fn take<const BYTES: usize>(&mut self) -> Option<[u8; BYTES]> {
        self.input.split_off(..BYTES)?.try_into().ok()
    }

    fn perform(&mut self, io: &mut Io) -> std::io::Result<usize> {
        let [kind, low, high] = self.take().unwrap_or([u8::MAX; 3]);
        let at = usize::from(u16::from_le_bytes([low, high]));
        let fault = [Fault::Error, Fault::Short, Fault::Lie, Fault::Flip(at)]
            .get(usize::from(kind))
            .copied();
        let moved = self.disk.perform(io, fault);
        if let (4..8, Data::Read(buffer)) = (kind, &mut io.data) {
            let start = at % buffer.len();
            buffer[start..].iter_mut().zip(self.input).for_each(|(byte, other)| *byte = *other);
        }
        moved
    }

    fn set(&mut self, key: u8, value: Vec<u8>) {
        let item = &mut self.items[usize::from(key)];
        item.take().inspect(|(old, _)| self.flash.release(*old, 1));
        *item = self.flash.append(&[key], once(&value[..])).ok().map(|location| (location, value));
    }

    fn get(&mut self, key: u8) {
        let item = self.items[usize::from(key)].clone();
        let Some((location, value)) = item.filter(|(location, _)| self.flash.holds(*location))
        else {
            return;
        };
        let entry = self.flash.pin(&[key], location);
        let found = match entry.look_up() {
            Lookup::Done(found) => found,
            Lookup::Pending(mut io) => {
                let moved = self.perform(&mut io);
                entry.finish_read(io, moved, 0)
            }
        };
        match found {
            Some(found) => assert!(*found == value, "a wrong value"),
            None => assert!(!self.flash.holds(location), "a miss for an item that stays"),
        }
    }

    fn work(&mut self, now_ns: u64) {
        let Some((writes, compaction)) = self.flash.take_work() else { return };
        for mut io in writes {
            let moved = self.perform(&mut io);
            self.flash.finish_write(io, moved, now_ns);
        }
        let Some(mut compaction) = compaction else { return };
        while let Some(mut io) = compaction.next_read() {
            let moved = self.perform(&mut io);
            for survivor in compaction.finish_read(io, moved, now_ns) {
                let item = self.items.get_mut(usize::from(compaction.key(survivor)[0]));
                if let Some(Some((location, _))) = item
                    && *location == survivor.location
                    && let Ok(new) = compaction.rescue(survivor)
                {
                    self.flash.release(std::mem::replace(location, new), 1);
                }
            }
        }
        compaction.finish();
    }
}
