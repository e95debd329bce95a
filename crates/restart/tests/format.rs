//! Saving and loading in memory, with a clock of our own.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_restart::{Clocks, Destination, LoadError, Loaded, Workers, load, save};
use tessera_store::{
    Contents, EvictionState, Expiry, Hasher, Marks, NewItem, Pool, PoolOptions, Queue, ValueBuilder,
};

const SAVED_AT: u32 = 1_800_000_000;
/// Written by the first release that had `-e`, from [`sample`]. It must never be changed.
const FORMAT_1: &[u8] = include_bytes!("format-1.restart");

#[derive(Clone, Debug, PartialEq)]
struct Stored {
    value: Vec<u8>,
    flags: u32,
    expiry: Expiry,
    cas: u64,
    marks: Marks,
    eviction: EvictionState,
}

type Items = BTreeMap<Vec<u8>, Stored>;

fn plain(value: &[u8]) -> Stored {
    let eviction = EvictionState { queue: Queue::Probation, hits: 0, used_at: SAVED_AT };
    let (expiry, marks) = (Expiry::NEVER, Marks::default());
    Stored { value: value.into(), flags: 0, expiry, cas: 1, marks, eviction }
}

fn sample() -> Items {
    let used = EvictionState { queue: Queue::Main, hits: 2, used_at: SAVED_AT - 500 };
    let (leased, large) =
        (Marks::STALE.with(Marks::WIN_SENT), Vec::from_iter((0..5000).map(|n| n as u8)));
    Items::from([
        (b"empty".into(), plain(b"")),
        (b"brief".into(), Stored { expiry: Expiry(SAVED_AT + 60), flags: 7, ..plain(b"a minute") }),
        (b"used".into(), Stored { eviction: used, marks: Marks::FETCHED, ..plain(b"twice") }),
        (
            b"leased".into(),
            Stored { marks: leased, cas: u64::MAX, flags: u32::MAX, ..plain(b"old") },
        ),
        (b"\0 \r\n\xff".into(), Stored { marks: Marks::BINARY_KEY, ..plain(b"\r\nEND\r\n") }),
        (vec![b'k'; 250], Stored { cas: 1 << 40, ..plain(&large) }),
    ])
}

fn after(seconds: u32) -> Clocks {
    let (unix, uptime) =
        (Duration::from_secs((SAVED_AT + seconds).into()), Duration::from_secs(seconds.into()));
    Clocks { cache: unix, wall: unix, uptime, boot_id: 1 }
}

fn workers(count: usize) -> Workers<'static> {
    Workers { count, on_start: &|_| {}, report: &|_| {} }
}

fn empty(mebibytes: usize, partitions: usize) -> Contents {
    let options =
        PoolOptions { limit_bytes: mebibytes << 20, partitions, owners: 3, evictions: true };
    let hasher = Hasher::new(partitions as u64);
    Contents::empty(Arc::new(Pool::new(options)), hasher, vec![None; partitions])
}

fn file_of(items: &Items, pending_flush: Option<u32>, threads: usize) -> Vec<u8> {
    let mut contents = Contents { pending_flush, ..empty(256, 8) };
    contents.start_cas_at(1000);
    for (key, Stored { value, flags, expiry, cas, marks, eviction }) in items.clone() {
        let mut builder = ValueBuilder::new(Arc::clone(&contents.pool), value.len(), Vec::new());
        builder.reserve(value.len()).unwrap();
        builder.push(&value);
        let ((blob, tail), key) = (builder.finish(), contents.hasher.key(&key));
        let item = NewItem {
            flags,
            expiry,
            marks,
            cas: cas.try_into().ok(),
            blob: blob.as_ref(),
            inline: &tail,
        };
        let (id, now) =
            (key.hash.partition(NonZeroU16::new(8).unwrap()), contents.pool.now(SAVED_AT));
        contents.partitions[id.index()].restore(key, item, eviction, now).unwrap();
    }
    let mut file = Vec::new();
    let saved = save(&mut contents, after(0), &mut file, &workers(threads)).unwrap();
    assert_eq!(saved, items.len() as u64);
    file
}

fn open(file: &[u8], seconds: u32, contents: &mut Contents) -> Result<Loaded, LoadError> {
    load(file, after(seconds), destination(contents), &workers(3))
}

fn destination(contents: &mut Contents) -> Destination<'_> {
    Destination {
        contents,
        fits: &|_, _, value_bytes| value_bytes < 3 << 20,
        write_flash: &|_| unreachable!("there is no flash"),
    }
}

fn items_of(contents: &Contents) -> Items {
    let now = contents.pool.now(SAVED_AT + 1);
    let queues = contents.partitions.iter().flat_map(|partition| {
        [Queue::Probation, Queue::Main].map(|queue| partition.oldest_first(queue, now))
    });
    let each = queues.flatten().map(|(item, eviction)| {
        let value = item.value.chunks().flatten().copied().collect();
        let (flags, expiry, cas, marks) = (item.flags(), item.expiry(), item.cas(), item.marks());
        (item.key().into(), Stored { value, flags, expiry, cas, marks, eviction })
    });
    each.collect()
}

#[test]
fn format_1_opens_whole() {
    let mut contents = empty(8, 3);
    let loaded = open(FORMAT_1, 30, &mut contents).unwrap();
    assert_eq!((loaded.kept, loaded.downtime.as_secs(), items_of(&contents)), (6, 30, sample()));
    assert_eq!(contents.pending_flush, Some(SAVED_AT + 3600));
    assert!(contents.cas_limit() > 1000);
}

#[test]
fn time_counts_while_the_server_is_down() {
    let file = file_of(&sample(), Some(SAVED_AT + 3600), 1);
    for (seconds, kept, is_pending) in
        [(59, 6, true), (60, 5, true), (3599, 5, true), (3600, 0, false)]
    {
        let mut contents = empty(8, 3);
        let loaded = open(&file, seconds, &mut contents).unwrap();
        let found = (loaded.kept, loaded.expired, contents.pending_flush.is_some());
        assert_eq!(found, (kept, 6 - kept, is_pending), "after {seconds} s");
    }
}

#[test]
fn every_cut_and_every_changed_byte_is_found_and_leaves_the_cache_empty() {
    let mut contents = empty(8, 3);
    // The middle of the large value is more of the same.
    let is_in_value =
        |at: usize| FORMAT_1[at..].windows(2).take(9).all(|two| two[1] == two[0].wrapping_add(1));
    for at in (0..FORMAT_1.len()).filter(|&at| at % 97 == 0 || !is_in_value(at)) {
        let cut = open(&FORMAT_1[..at], 0, &mut contents);
        assert!(matches!(cut, Err(LoadError::Truncated)), "cut at {at}: {cut:?}");
        for bit in [1, 0x80] {
            let mut changed = FORMAT_1.to_vec();
            changed[at] ^= bit;
            assert!(open(&changed, 0, &mut contents).is_err(), "byte {at}");
            assert_eq!(
                (contents.pool.used_blocks(), contents.pending_flush),
                (0, None),
                "byte {at}"
            );
        }
    }
    assert!(open(&[FORMAT_1, b"more"].concat(), 0, &mut contents).is_err());
}

#[test]
fn a_missing_frame_is_found() {
    const FIRST_ITEMS: usize = 12 + 9 + 52;
    let length = u32::from_le_bytes(FORMAT_1[FIRST_ITEMS + 1..][..4].try_into().unwrap());
    let file = [&FORMAT_1[..FIRST_ITEMS], &FORMAT_1[FIRST_ITEMS + 9 + length as usize..]].concat();
    let error = open(&file, 0, &mut empty(8, 3)).unwrap_err();
    assert_eq!(error.to_string(), "it is damaged: items are missing");
}

#[test]
fn cas_ids_beyond_their_bound_are_refused() {
    let saved = |contents: &mut Contents| {
        let mut file = Vec::new();
        save(contents, after(0), &mut file, &workers(1)).unwrap();
        file
    };
    let (mut at_bound, mut beyond) = (empty(8, 1), empty(8, 3));
    at_bound.start_cas_at(1 << 63);
    open(&saved(&mut at_bound), 0, &mut beyond).unwrap();
    assert!(beyond.cas_limit() > 1 << 63);
    let error = open(&saved(&mut beyond), 0, &mut empty(8, 3)).unwrap_err();
    assert_eq!(error.to_string(), "it is damaged: its next cas id is impossible");
}

#[test]
fn random_items_come_back_in_a_cache_of_another_shape() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let item = |number: u32| {
            let most_bytes = if number.is_multiple_of(500) { 1 << 20 } else { 1 << rng.u32(..15) };
            let mut value = vec![0; rng.usize(..most_bytes)];
            rng.fill(&mut value);
            let stored =
                Stored { flags: rng.u32(..) >> rng.u32(..32), cas: rng.u64(1..), ..plain(&value) };
            (format!("{number:0width$}", width = rng.usize(..=250)).into_bytes(), stored)
        };
        let items = Items::from_iter((0..3000).map(item));
        let mut contents = empty([32, 1024][seed as usize % 2], rng.usize(1..40));
        open(&file_of(&items, None, rng.usize(1..12)), 1, &mut contents).unwrap();
        assert!(items_of(&contents) == items, "replay with seed {seed}");
    }
}

#[test]
fn a_smaller_cache_keeps_what_was_used_and_counts_the_rest() {
    let used = EvictionState { queue: Queue::Main, hits: 1, used_at: SAVED_AT };
    for (count, value_bytes) in [(60_000, 500), (600, 50_000)] {
        let item = |number: usize| {
            let stored = plain(&vec![number as u8; value_bytes]);
            let eviction = if number.is_multiple_of(20) { used } else { stored.eviction };
            (number.to_string().into_bytes(), Stored { eviction, ..stored })
        };
        let mut items = Items::from_iter((0..count).map(item));
        items.insert(b"huge".into(), plain(&vec![0; 3 << 20]));
        let mut contents = empty(8, 4);
        let Loaded { kept, too_large, without_room, .. } =
            open(&file_of(&items, None, 2), 1, &mut contents).unwrap();
        let left = items_of(&contents);
        assert!(left.iter().all(|(key, stored)| items[key].value == stored.value));
        assert_eq!(left.values().filter(|stored| stored.eviction == used).count(), count / 20);
        assert_eq!((too_large, kept + without_room), (1, count as u64));
        assert!(kept as usize * value_bytes > 5 << 20, "only {kept} are kept");
    }
}

/// The fuzzer's leak check takes a thread that is still exiting for a leak.
#[test]
fn no_thread_outlives_a_load_whether_it_succeeds_or_not() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    struct SlowToEnd;
    impl Drop for SlowToEnd {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_millis(50));
            ENDED.fetch_add(1, Relaxed);
        }
    }
    thread_local!(static LOCAL: SlowToEnd = const { SlowToEnd });

    let workers = Workers { on_start: &|_| LOCAL.with(|_| {}), ..workers(3) };
    for (file, is_whole) in [(FORMAT_1, true), (&FORMAT_1[..200], false)] {
        let outcome = load(file, after(0), destination(&mut empty(8, 3)), &workers);
        assert_eq!((outcome.is_ok(), ENDED.swap(0, Relaxed)), (is_whole, 3));
    }
}
