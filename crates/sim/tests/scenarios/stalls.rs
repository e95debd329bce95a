//! Clients that are slow or stuck while they hold memory, and servers that are frozen.

use std::time::Duration;

use tessera_reactor::{Features, Options};
use tessera_sim::WireId;

use crate::cache::{Cache, MIB, set};

const STUCK_WITHIN: Duration = Duration::from_secs(3);
const STORED: &[u8] = b"STORED\r\n";

impl Cache {
    fn freeze(&mut self, time: Duration) {
        self.simulation.now_ns += time.as_nanos() as u64;
    }

    fn count_with(&mut self, ids: &[WireId], reply: &[u8]) -> usize {
        ids.iter().filter(|&&id| self.simulation.wire(id).replies == reply).count()
    }

    /// Each sends its request in ten pieces, and calls `pause` after each.
    fn upload(&mut self, clients: usize, bytes: usize, pause: impl Fn(&mut Self)) -> Vec<WireId> {
        let (ids, request) =
            (Vec::from_iter((0..clients).map(|_| self.stall(b""))), set("k", bytes, 0));
        for piece in request.as_bytes().chunks(request.len().div_ceil(10)) {
            ids.iter().for_each(|&id| self.simulation.wire(id).send(piece));
            pause(self);
        }
        self.wait(Duration::from_millis(100));
        ids
    }
}

#[test]
fn a_client_that_never_reads_is_no_longer_read_from() {
    let mut cache = Cache::new(2, 8 * MIB, true);
    cache.fill("key", 2, 1000, 0);
    let requests = "get key0\r\nget key1\r\n".repeat(100_000);
    let stalled = cache.stall(requests.as_bytes());
    assert!(cache.stat("", "cmd_get") < 100);
    assert!(cache.simulation.wire(stalled).backlog_bytes() > requests.len() - (64 << 10));

    cache.wait(Duration::from_secs(60));
    assert!(!cache.simulation.wire(stalled).is_closed_by_server(), "it harms nobody");
}

#[test]
fn half_sent_values_give_way_to_one_that_is_sent_whole() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.fill("small", 10_000, 1000, 0);
    let request = set("stalled", 1_000_000, 0);
    (0..400).for_each(|_| _ = cache.stall(&request.as_bytes()[..500_000]));
    assert_eq!(cache.hits("small", 10_000), 10_000, "they hold no more than a quarter");

    let reply = cache.ask(&set("whole", 1_000_000, 0)) + &cache.wait(STUCK_WITHIN);
    assert_eq!(reply, "STORED\r\n", "it need not wait for all who came before");
    assert!(cache.stat("", "stalled_kicks") > 0);
}

#[test]
fn stalled_readers_cannot_keep_replaced_values_alive_without_limit() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.fill("small", 8000, 1000, 0);
    for _ in 0..40 {
        let reply = cache.ask(&set("large", 1_000_000, 0)) + &cache.wait(Duration::from_secs(1));
        assert_eq!(reply, "STORED\r\n");
        cache.stall(b"get large\r\n");
    }
    assert!((33..40).contains(&cache.stat("", "stalled_kicks")));
    assert_eq!(cache.hits("small", 8000), 8000);
}

#[test]
fn replies_that_suddenly_grow_cannot_pile_up() {
    let mut cache = Cache::new(1, 64 * MIB, true);
    cache.ask(&set("v", 14_000, 0));
    let request = format!("get{}{}\r\n", " miss".repeat(150), " v".repeat(128));
    (0..100).for_each(|_| _ = cache.stall(request.as_bytes()));
    assert!(cache.stat("", "get_hits") * 14_000 < 16 * MIB);
    cache.wait(STUCK_WITHIN);
    assert!(
        (1..10).contains(&cache.stat("", "stalled_kicks")),
        "only those far beyond their credit"
    );
}

#[test]
fn large_stats_that_nobody_reads_cannot_pile_up() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.ask("stats detail on\r\n");
    cache.ask(&(0..4000).map(|number| format!("get {number:0240}:\r\n")).collect::<String>());
    let stalled: Vec<_> = (0..50).map(|_| cache.stall(b"stats detail dump\r\n")).collect();
    let served =
        stalled.iter().filter(|&&id| cache.simulation.wire(id).replies.starts_with(b"PREFIX"));
    assert!((2..8).contains(&served.count()));
    cache.wait(STUCK_WITHIN);
    assert_eq!(cache.ask("stats detail dump\r\n").matches("PREFIX").count(), 4000);
}

#[test]
fn steady_uploads_all_finish_however_slow_and_many() {
    for (evictions, bytes) in [(true, 1_000_000), (true, 60_000), (false, 1_000_000)] {
        let mut cache = Cache::new(3, 16 * MIB, evictions);
        cache.fill("small", 13_000, 1000, 0);
        let clients = 40 * MIB / bytes;
        let ids = cache.upload(clients, bytes, |cache| _ = cache.wait(Duration::from_millis(1900)));
        let replies = ids
            .iter()
            .map(|&id| String::from_utf8_lossy(&cache.simulation.wire(id).replies).into_owned());
        let others = Vec::from_iter(replies.filter(|reply| reply.as_bytes() != STORED));
        assert!(others.is_empty(), "values of {bytes}, evictions {evictions}: {others:?}");
    }
}

#[test]
fn a_frozen_server_holds_nothing_against_its_uploaders() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    let ids = cache.upload(40, 1_000_000, |cache| {
        cache.wait(Duration::from_millis(500));
        cache.freeze(Duration::from_secs(10));
        // The clients were frozen too, and take a moment to go on.
        cache.wait(Duration::from_millis(500));
    });
    assert_eq!(cache.count_with(&ids, STORED), 40);
}

#[test]
fn stuck_clients_stay_while_their_memory_is_not_needed() {
    let mut cache = Cache::new(2, 64 * MIB, true);
    let ids = cache.upload(25, 1_000_000, |cache| _ = cache.wait(Duration::from_secs(10)));
    assert_eq!(cache.count_with(&ids, STORED), 25);
}

#[test]
fn a_trickle_does_not_keep_other_values_out() {
    for (evictions, tricklers, sent_bytes) in
        [(true, 40, 100), (true, 15, 150_000), (false, 1, 20_000)]
    {
        let mut cache = Cache::new(2, 16 * MIB, evictions);
        cache.ask(&set("whole", 900_000, 0));
        cache.fill("small", 20_000, 1000, 0);
        let request = set("slow", 1_000_000, 0);
        let slow =
            Vec::from_iter((0..tricklers).map(|_| cache.stall(&request.as_bytes()[..sent_bytes])));
        let mut replies = cache.ask(&set("whole", 900_000, 0).repeat(2));
        for _ in 0..10 {
            slow.iter().for_each(|&id| cache.simulation.wire(id).send(b"v"));
            replies += &cache.wait(Duration::from_millis(200));
        }
        assert_eq!(replies, "STORED\r\nSTORED\r\n", "beside {tricklers} after {sent_bytes} bytes");
        assert_eq!(cache.stat("", "stalled_kicks"), 0);
    }
}

#[test]
fn steady_readers_stay_and_writers_wait_for_them() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    let (mut readers, mut stored) = (Vec::new(), 0);
    cache.ask(&set("large", 1_000_000, 0));
    for _ in 0..200 {
        if readers.len() == stored && stored < 30 {
            let id = cache.stall(b"get large\r\n");
            cache.simulation.wire(id).window_bytes = Some(50_000);
            cache.simulation.wire(cache.wire).send(set("large", 1_000_000, 0).as_bytes());
            readers.push((id, 0));
        }
        for (id, bytes) in &mut readers {
            *bytes += std::mem::take(&mut cache.simulation.wire(*id).replies).len();
        }
        stored += cache.wait(Duration::from_millis(1500)).matches("STORED").count();
    }
    assert_eq!((stored, cache.stat("", "stalled_kicks")), (30, 0));
    assert!(readers.iter().all(|&(_, bytes)| bytes > 1_000_000));
}

#[test]
fn a_write_outlasts_stuck_readers_that_hold_all_memory() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.fill("large", 14, 1_000_000, 0);
    (0..14).for_each(|number| _ = cache.stall(format!("get large{number}\r\n").as_bytes()));
    let sets = String::from_iter((0..5000).map(|number| set(&number.to_string(), 1000, 0)));
    let replies = cache.ask(&sets) + &cache.wait(2 * STUCK_WITHIN);
    assert_eq!(replies, "STORED\r\n".repeat(5000));
}

#[test]
fn idle_time_counts_only_while_the_server_runs() {
    let features = Features { idle_timeout_seconds: 3, ..Features::default() };
    let mut cache = Cache::with(Options { features, ..tessera_sim::options(2) });
    let [waiting, frozen_too, idle] = [(); 3].map(|()| cache.stall(b""));
    cache.wait(Duration::from_millis(3500));
    cache.simulation.wire(waiting).send(b"mn\r\n");
    cache.freeze(Duration::from_secs(10));
    cache.wait(Duration::from_millis(100));
    cache.simulation.wire(frozen_too).send(b"mn\r\n");
    cache.wait(Duration::from_secs(1));
    let is_closed =
        [waiting, frozen_too, idle].map(|id| cache.simulation.wire(id).is_closed_by_server());
    assert_eq!(is_closed, [false, false, true]);
}
