//! Format 2, which adds the items whose values are on flash.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tessera_flash::{Data, Flash, Geometry, Io, Lookup, NotResumed, Options};
use tessera_restart::{Clocks, Destination, Loaded, Workers, load, save};
use tessera_store::{Contents, Expiry, Hasher, Marks, NewItem, Pool, PoolOptions};

/// Written by the first release that had flash, as [`saved`] does. They must never be changed.
const FORMAT_2: (&[u8], &[u8]) =
    (include_bytes!("format-2.restart"), include_bytes!("format-2.flash"));

const NOW: Duration = Duration::from_secs(1_800_000_000);
const CLOCKS: Clocks = Clocks { cache: NOW, wall: NOW, uptime: Duration::ZERO, boot_id: 1 };
const WORKERS: Workers<'_> = Workers { count: 2, on_start: &|_| {}, report: &|_| {} };
const SAVING_RUN: u64 = 0x0123_4567_89ab_cdef;
const SEGMENT_BYTES: usize = 8 << 10;
const FILE_BYTES: usize = 5 * SEGMENT_BYTES;

/// The key, the flags and the value of each item. The first is too small for flash.
fn sample() -> Vec<(String, u32, Vec<u8>)> {
    let item = |(number, bytes): (u32, usize)| {
        (
            format!("key{number}"),
            number << 20,
            Vec::from_iter((0..bytes).map(|at| (at % 251) as u8)),
        )
    };
    (0..).zip([5, 600, 3000, 2000, 1000]).map(item).collect()
}

fn empty(partitions: usize, previous_run: Option<u64>, run: u64) -> Contents {
    let limit_bytes = 8 << 20;
    let mut options =
        Options::new(Geometry::new(&[FILE_BYTES as u64], SEGMENT_BYTES), limit_bytes, run);
    (options.previous_run, options.tuning.item_age) = (previous_run, Some(0));
    let pool = PoolOptions { limit_bytes, partitions, owners: 1, evictions: true };
    let pool = Pool::with_flash(pool, Some(Arc::new(Flash::new(options))));
    Contents::empty(Arc::new(pool), Hasher::new(run), vec![None; partitions])
}

/// The restart file, and the flash file.
fn saved() -> (Vec<u8>, Vec<u8>) {
    let mut contents = empty(1, None, SAVING_RUN);
    let (now, partition) = (contents.pool.now(NOW.as_secs() as u32), &mut contents.partitions[0]);
    for (key, flags, value) in sample() {
        let (expiry, marks) = (Expiry::NEVER, Marks::default());
        let item = NewItem { flags, expiry, marks, cas: None, blob: None, inline: &value };
        partition.entry(contents.hasher.key(key.as_bytes()), now).write(item).unwrap();
    }
    while partition.needs_maintenance(now) {
        partition.run_maintenance(now);
    }
    let (flash, mut disk) = (contents.pool.flash().unwrap(), vec![0; FILE_BYTES]);
    for io in flash.unfinished_writes() {
        disk[io.offset as usize..][..io.bytes().len()].copy_from_slice(io.bytes());
    }
    let mut file = Vec::new();
    save(&mut contents, CLOCKS, &mut file, &WORKERS).unwrap();
    (file, disk)
}

fn open(file: &[u8], contents: &mut Contents) -> Loaded {
    let write_flash = &|_: &mut Io| unreachable!("memory holds it all");
    load(file, CLOCKS, Destination { contents, fits: &|_, _, _| true, write_flash }, &WORKERS)
        .unwrap()
}

#[test]
fn format_2_opens_whole_and_so_does_what_is_saved_now() {
    let (file, disk) = saved();
    for (file, disk) in [FORMAT_2, (&file, &disk)] {
        let mut contents = empty(3, Some(SAVING_RUN), 2);
        assert_eq!(open(file, &mut contents).kept, 5);
        assert_eq!(contents.partitions.iter().map(|one| one.stubs()).sum::<u64>(), 4);
        for (cas, (key, flags, value)) in (1..).zip(sample()) {
            let (key, now) = (contents.hasher.key(key.as_bytes()), contents.pool.now(0));
            let partition =
                &contents.partitions[key.hash.partition(NonZeroU16::new(3).unwrap()).index()];
            let (item, _) = partition.peek(key, now).unwrap();
            let found = item.location().map_or(
                item.value.chunks().flatten().copied().collect(),
                |location| {
                    let entry = contents.pool.flash().unwrap().pin(key.bytes, location);
                    let Lookup::Pending(mut io) = entry.look_up() else { panic!("it is on disk") };
                    let (bytes, start) = (io.bytes().len(), io.offset as usize);
                    let Data::Read(buffer) = &mut io.data else { panic!("it is a read") };
                    buffer.copy_from_slice(&disk[start..][..bytes]);
                    entry.finish_read(io, Ok(bytes), 0).unwrap().to_vec()
                },
            );
            assert_eq!((item.flags(), item.cas(), found), (flags, cas, value));
        }
    }
}

#[test]
fn with_the_flash_file_of_another_run_only_the_items_in_memory_are_kept() {
    let loaded = open(FORMAT_2.0, &mut empty(3, Some(SAVING_RUN + 1), 2));
    assert_eq!(
        (loaded.kept, loaded.lost, loaded.not_resumed),
        (1, 4, Some(NotResumed::OtherContents))
    );
}
