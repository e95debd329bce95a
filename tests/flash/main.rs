//! The flash tier of the real server, on real files.

mod files;
mod restart;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::path::PathBuf;

use support::{Client, PATIENT_DISK, Server};

/// A folder for a flash file and a restart file.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn flash(&self) -> PathBuf {
        self.0.path().join("flash")
    }

    fn flags(&self, others: &str) -> String {
        let (flash, restart) = (self.flash(), self.0.path().join("restart"));
        format!(
            "{PATIENT_DISK} -o ext_path={}:128m -e {} {others}",
            flash.display(),
            restart.display()
        )
    }

    fn start(&self, flags: &str) -> Server {
        Server::start(&self.flags(flags))
    }
}

/// These come to some 40 MB.
const ITEMS: usize = 8000;

fn value(key: usize, version: usize) -> Vec<u8> {
    format!("{key:5}:{version};")
        .repeat(if key % 400 == 7 { 100_000 } else { 70 + key % 700 })
        .into()
}

fn fill(client: &mut Client, version: usize) {
    let mut sets = Vec::new();
    for (key, value) in (0..ITEMS).map(|key| (key, value(key, version))) {
        write!(sets, "set {key} {key} 0 {} noreply\r\n", value.len()).unwrap();
        sets.extend([&value[..], b"\r\n"].concat());
    }
    client.send(sets);
    assert_eq!(client.ask("mn"), "MN");
}

/// Any item that is there must be of this version.
fn count_hits(client: &mut Client, version: usize) -> usize {
    let mut hits = 0;
    for keys in Vec::from_iter(0..ITEMS).chunks(50) {
        client.send(keys.iter().map(|key| format!("get {key}\r\n")).collect::<String>());
        for (key, found) in keys.iter().filter_map(|&key| Some((key, client.value()?))) {
            assert!(found == value(key, version), "a wrong value for {key}");
            hits += 1;
        }
    }
    hits
}

on_each_driver!(five_times_the_memory_is_kept);

fn five_times_the_memory_is_kept(driver: &str) {
    for way in ["-t 3", "-t 2 -Z --set flash.direct_io=false"] {
        let folder = Folder::new();
        let server = Server::start_tunnelled(&folder.flags(&format!("-m 8 {driver} {way}")));
        let mut client = server.connect();
        for version in 0..4 {
            fill(&mut client, version);
        }
        assert_eq!(count_hits(&mut client, 3), ITEMS, "with {way}");
        assert!(client.stat("", "get_extstore") > ITEMS as i64 / 2);
        assert_eq!(client.stat("", "evictions"), 0);
    }
}

#[test]
fn the_command_lines_of_charts_and_advisories_start_a_server_that_stores_chunks() {
    for line in [
        "-m 256 -I 5m -v --extended=modern,track_sizes,ext_path=FILE:128M,ext_wbuf_size=16",
        "-m 64 -I 2m -o ext_path=FILE:64m,ext_wbuf_size=32,ext_threads=10,ext_max_sleep=10000,\
         slab_automove_freeratio=0.10,ext_recache_rate=0",
        "-I 2m -o ext_path=FILE:32m:default,ext_page_size=8 -o ext_path=FILE2:32m:old,ext_max_frag=0.9",
    ] {
        let folder = Folder::new();
        let line = line.replace("FILE", folder.flash().to_str().unwrap());
        let mut server = Server::start(&format!("{line} {PATIENT_DISK} -o ext_item_age=0"));
        server.await_log("has no effect");
        let (mut client, chunk) = (server.connect(), vec![b'c'; 1_500_000]);
        assert_eq!(client.set("chunk", &chunk), "STORED");
        support::eventually("it is on flash", || client.stat("", "extstore_objects_used") == 1);
        assert!(client.get("chunk") == Some(chunk));
        let segments =
            client.stat("", "extstore_pages_free") + client.stat("", "extstore_pages_used");
        assert_eq!(client.stats("extstore").len() as i64, 4 * segments);
    }
}
