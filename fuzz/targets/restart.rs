//! Restart files. Each input is also tried as the bodies of frames whose checksums are right.

#![no_main]

use std::time::Duration;

use tessera_restart::{Clocks, Destination, Workers, load, save};
use tessera_store::Contents;

const NOW: Duration = Duration::from_secs(1_800_000_000);
const CLOCKS: Clocks = Clocks { cache: NOW, wall: NOW, uptime: Duration::ZERO, boot_id: 1 };
const WORKERS: Workers<'_> = Workers { count: 1, on_start: &|_| {}, report: &|_| {} };

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
    if let Some((&count, rest)) = input.split_first()
        && let Some((header, items)) = rest.split_at_checked(52)
    {
        let end = u64::from(count).to_le_bytes();
        let frames = [frame(b'H', header), frame(b'I', items), frame(b'E', &end)];
        check(&[&b"TESSERA\n\x01\0\0\0"[..], &frames.concat()].concat());
    }
});

/// From `docs/restart.md`, not from the code.
fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u32).to_le_bytes();
    let checksum = crc32fast::hash(&[body, &[kind], &length].concat());
    [&[kind][..], &length, &checksum.to_le_bytes(), body].concat()
}

fn empty() -> Contents {
    let (partitions, memory_bytes) = (2.try_into().unwrap(), 96 << 10);
    tessera_reactor::Options { partitions, memory_bytes, ..tessera_sim::options(1) }
        .empty_contents()
}

fn check(file: &[u8]) {
    let open = |file, contents: &mut _| {
        let write_flash = &|_: &mut _| unreachable!("there is no flash");
        load(file, CLOCKS, Destination { contents, fits: &|_, _, _| true, write_flash }, &WORKERS)
    };
    let (mut contents, mut again) = (empty(), Vec::new());
    match open(file, &mut contents) {
        Err(_) => assert_eq!(contents.pool.used_blocks(), 0),
        Ok(loaded) => {
            assert_eq!(save(&mut contents, CLOCKS, &mut again, &WORKERS).unwrap(), loaded.kept);
            // Ids only rise, so a file just within their bound leads to one beyond it.
            let is_within_bound = contents.cas_limit() <= 1 << 63;
            assert_eq!(open(&again, &mut empty()).is_ok(), is_within_bound);
        }
    }
}
