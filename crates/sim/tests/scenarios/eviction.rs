//! What a full cache keeps.

use std::ops::Range;

use tessera_reactor::{Eviction, Options};

use crate::cache::{Cache, MIB, set};

const LIMIT_BYTES: usize = 16 * MIB;
const VALUE_BYTES: usize = 1000;
/// With a short key and the header.
const ITEMS: usize = LIMIT_BYTES / (VALUE_BYTES + 24);

fn cache(reactors: u16, eviction: Eviction) -> Cache {
    Cache::with(Options { memory_bytes: LIMIT_BYTES, eviction, ..tessera_sim::options(reactors) })
}

impl Cache {
    fn write(&mut self, prefix: &str, numbers: Range<usize>, bytes: usize) {
        self.ask(&String::from_iter(numbers.map(|one| set(&format!("{prefix}{one}"), bytes, 0))));
    }

    fn read(&mut self, prefix: &str, numbers: Range<usize>) -> usize {
        let gets = String::from_iter(numbers.map(|one| format!("get {prefix}{one}\r\n")));
        self.ask(&gets).matches("VALUE").count()
    }

    /// Fills it with items named `old`, and reads them all a few times.
    fn warm_up(&mut self) {
        self.write("old", 0..ITEMS, VALUE_BYTES);
        (0..3).for_each(|_| _ = self.hits("old", ITEMS));
    }

    /// Sessions that are first read after writes of so many percent of the limit. Gives the
    /// percentage that hit in the last of the turnovers.
    fn play_sessions(&mut self, delay_percent: usize, turnovers: usize) -> usize {
        let (step, mut hits) = (ITEMS / 100, 0);
        for round in 0..100 * turnovers {
            self.write("s", round * step..(round + 1) * step, VALUE_BYTES);
            let Some(due) = round.checked_sub(delay_percent) else { continue };
            let found = self.read("s", due * step..(due + 1) * step);
            hits += if round >= 100 * (turnovers - 1) { found } else { 0 };
        }
        hits / step
    }
}

#[test]
fn a_new_item_survives_45_percent_of_writes_whatever_else_happens() {
    type Step = fn(&mut Cache);
    const LATER: usize = ITEMS * 45 / 100;
    let scan: Step = |cache| cache.write("scan", 0..LATER, VALUE_BYTES);
    let cases: &[(&str, Step, Step)] = &[
        ("a scan", |_| {}, scan),
        ("tiny items", |_| {}, |cache| cache.write("t", 0..LIMIT_BYTES * 45 / 100 / 33, 10)),
        ("large items", |_| {}, |cache| cache.write("l", 0..LATER / 100, 100 * VALUE_BYTES)),
        ("all rewritten in place before", |cache| cache.write("old", 0..ITEMS, VALUE_BYTES), scan),
        ("the keys exist", |cache| cache.write("new", 0..ITEMS, VALUE_BYTES), scan),
        ("they exist, longer", |cache| cache.write("new", 0..ITEMS / 2, 2 * VALUE_BYTES), scan),
        (
            "all else is read all the time",
            |_| {},
            |cache| {
                for part in 0..15 {
                    cache.write("busy", part * LATER / 15..(part + 1) * LATER / 15, VALUE_BYTES);
                    cache.hits("old", ITEMS);
                    cache.hits("busy", LATER);
                }
            },
        ),
        (
            "older items are compacted",
            |_| {},
            |cache| {
                cache.ask(&String::from_iter(
                    (0..ITEMS).step_by(6).map(|one| format!("delete old{one}\r\n")),
                ));
                cache.write("scan", 0..LATER, VALUE_BYTES);
            },
        ),
    ];
    for (reactors, &(case, before, after)) in
        [1, 4].into_iter().flat_map(|count| cases.iter().map(move |case| (count, case)))
    {
        let mut cache = cache(reactors, Eviction::Balanced);
        cache.warm_up();
        before(&mut cache);
        cache.write("new", 0..20, VALUE_BYTES);
        let value = "v".repeat(VALUE_BYTES);
        cache.ask(&String::from_iter(
            (20..40).map(|one| format!("ms new{one} {VALUE_BYTES} E1\r\n{value}\r\n")),
        ));
        after(&mut cache);
        assert_eq!(cache.hits("new", 40), 40, "{case}, with {reactors} reactors");
    }
}

#[test]
fn large_items_in_constant_use_give_way_to_new_ones() {
    const SESSIONS: usize = LIMIT_BYTES * 45 / 100 / 324 / 100 * 100;
    for (reactors, bytes) in (1..=4).flat_map(|count| {
        [1_000_000, 900_000, 700_000, 500_000, 100_000].map(|bytes| (count, bytes))
    }) {
        let (mut cache, hot) = (cache(reactors, Eviction::Balanced), LIMIT_BYTES / bytes);
        cache.write("hot", 0..hot, bytes);
        let uses = String::from_iter((0..hot).map(|one| format!("mg hot{one}\r\n")));
        for first in (0..SESSIONS).step_by(100) {
            cache.ask(&uses);
            cache.write("s", first..first + 100, 300);
        }
        assert_eq!(cache.hits("s", SESSIONS), SESSIONS, "{bytes} bytes, {reactors} reactors");
    }
}

#[test]
fn a_few_sessions_survive_among_look_aside_traffic() {
    let (mut cache, mut rng) = (cache(3, Eviction::Balanced), fastrand::Rng::with_seed(1));
    let (mut written, mut sessions, mut checked) = (0, Vec::new(), 0);
    while written < 3 * ITEMS {
        let key = format!("page{}", (rng.f64().powi(3) * 4.0 * ITEMS as f64) as usize);
        if cache.ask(&format!("get {key}\r\n")) == "END\r\n" {
            cache.ask(&set(&key, VALUE_BYTES, 0));
            written += 1;
        }
        if written >= 100 * sessions.len() {
            // Frameworks look a new session's key up first.
            let key = format!("session{}", sessions.len());
            cache.ask(&(format!("get {key}\r\n") + &set(&key, VALUE_BYTES, 0)));
            written += 1;
            sessions.push(written);
        }
        if written >= sessions[checked] + ITEMS * 45 / 100 {
            assert_eq!(cache.read("session", checked..checked + 1), 1, "session {checked}");
            checked += 1;
        }
    }
    assert!(checked > 400);
}

#[test]
fn probation_grows_to_a_long_delay_and_shrinks_again() {
    for reactors in [1, 4] {
        let mut cache = cache(reactors, Eviction::Balanced);
        cache.warm_up();
        assert!(cache.play_sessions(70, 3) >= 95, "with {reactors} reactors");

        // These need a third of the cache, and are each read less often than probation turns over.
        let (hot, mut hits) = (ITEMS / 3, 0);
        for round in 0..12 {
            hits = 0;
            for key in (0..hot).map(|one| format!("hot{one}")) {
                match cache.ask(&format!("get {key}\r\n")).starts_with("VALUE") {
                    true => hits += 1,
                    false => _ = cache.ask(&set(&key, VALUE_BYTES, 0)),
                }
            }
            cache.write(&format!("scan{round}:"), 0..ITEMS * 6 / 10, VALUE_BYTES);
        }
        assert!(hits >= hot * 9 / 10, "{hits} of {hot} with {reactors} reactors");
    }
}

#[test]
fn a_scan_does_not_push_out_what_is_in_use() {
    for eviction in [Eviction::Balanced, Eviction::Frequency] {
        let (mut cache, hot) = (cache(3, eviction), ITEMS / 4);
        cache.write("hot", 0..hot, VALUE_BYTES);
        for scan in 0..5 {
            assert_eq!(cache.hits("hot", hot), hot, "{eviction:?} before scan {scan}");
            cache.write(&format!("scan{scan}:"), 0..ITEMS * 3 / 2, VALUE_BYTES);
        }
    }
}

#[test]
fn items_that_nobody_reads_any_more_leave() {
    for (eviction, turnovers) in [(Eviction::Balanced, 3), (Eviction::Frequency, 5)] {
        let mut cache = cache(3, eviction);
        cache.warm_up();
        cache.write("unread", 0..turnovers * ITEMS, VALUE_BYTES);
        assert!(cache.hits("old", ITEMS) < ITEMS / 100, "{eviction:?}");
    }
}

#[test]
fn frequency_gives_most_memory_to_items_that_have_been_read() {
    let mut cache = cache(3, Eviction::Frequency);
    cache.warm_up();
    cache.write("unread", 0..ITEMS, VALUE_BYTES);
    assert!(cache.hits("old", ITEMS) > ITEMS * 7 / 10);
}
