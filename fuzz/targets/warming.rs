//! What a warming cache reads from its source: another server's replies, or its predecessor's items.

#![no_main]

use std::time::Duration;

use tessera_protocol::client::{
    DumpLine, parse_dump_line, parse_fetch_reply, parse_stat, write_fetch,
};
use tessera_restart::{Clocks, Exporter, Importer};
use tessera_store::{Contents, Shipment};

const NOW: Duration = Duration::from_secs(1_800_000_000);
const CLOCKS: Clocks = Clocks { cache: NOW, wall: NOW, uptime: Duration::ZERO, boot_id: 1 };

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    parse_fetch_reply(input);
    parse_stat(input, "curr_items");
    if let Some(DumpLine::Key(key)) = parse_dump_line(input) {
        // Whatever the key, it makes one request at most.
        let mut request = Vec::new();
        let lines = usize::from(write_fetch(&mut request, &key));
        assert_eq!(request.iter().filter(|&&byte| byte == b'\n').count(), lines);
    }
    install(input);
});

fn empty() -> Contents {
    let (partitions, memory_bytes) = (2.try_into().unwrap(), 96 << 10);
    tessera_reactor::Options { partitions, memory_bytes, ..tessera_sim::options(1) }
        .empty_contents()
}

/// All that is stored can be exported again.
fn install(items: &[u8]) {
    let (mut contents, (_, header)) = (empty(), Exporter::new(empty(), CLOCKS));
    let (importer, _) = Importer::begin(&header, CLOCKS, &mut contents).unwrap();
    let mut shipment = Shipment::new(contents.hasher, 2.try_into().unwrap());
    shipment.bytes = items.into();
    _ = importer.unpack(&mut shipment, |_, _, _| true);
    let now = contents.pool.now(NOW.as_secs() as u32);
    for answer in 0..shipment.answers() {
        let partition = &mut contents.partitions[shipment.partition_of(answer).index()];
        _ = partition.install((&shipment, answer), false, &mut Vec::new(), now);
    }
    let (mut exporter, _) = Exporter::new(contents, CLOCKS);
    assert!(!exporter.take_oldest(usize::MAX, &mut Vec::new()));
    assert_eq!(exporter.items(), 0);
}
