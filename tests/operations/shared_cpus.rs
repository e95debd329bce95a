//! A server beside a program that keeps one of its CPUs busy.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tessera_host::Cpus;
use tessera_load::{RunQueueReading, Target};

use crate::support::{PATIENCE, Server, not_tested};

const FLAGS: &str = "-t 2 --set scheduler.policy=queue-affinity";

/// Runs `test` on two CPUs, while threads spin on the first. It is given that CPU.
fn beside_hogs(name: &str, test: impl FnOnce(i64) + Send) {
    let all = Cpus::of_this_thread().unwrap();
    if all.count() < 2 {
        return not_tested(&format!("{name}, which needs two CPUs"));
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                all.first(1).confine_this_thread().unwrap();
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let tester = threads.spawn(|| {
            all.first(2).confine_this_thread().unwrap();
            test(all.iter().next().unwrap() as i64);
        });
        let outcome = tester.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
}

/// Keeps reactor 0 at work until `holds`.
fn load_until(server: &Server, mut holds: impl FnMut() -> bool) {
    let (mut client, started) = (server.connect(), Instant::now());
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "the shared CPU has gone unnoticed");
        for _ in 0..20 {
            client.send("get key\r\n".repeat(1000));
            (0..1000).for_each(|_| assert_eq!(client.line(), "END"));
        }
    }
}

#[test]
fn a_reactor_that_was_pinned_by_default_floats() {
    beside_hogs("floating", |_| {
        let mut server = Server::start(FLAGS);
        load_until(&server, || server.connect().by_reactor("cpu")[0] == -1);
        server.await_log("with another program, so it is unpinned");
    });
}

#[test]
fn one_that_was_told_to_stays_pinned_and_the_load_generator_sees_it_wait() {
    beside_hogs("staying pinned", |cpu| {
        let server = Server::start(&format!("{FLAGS} --set reactors.pin=true"));
        let address = server.addresses[0];
        let targets: [Target; 2] = [format!("{address}"), format!("{address}@{}", server.pid())]
            .map(|one| one.parse().unwrap());
        let read = || targets.each_ref().map(|target| RunQueueReading::take(target).unwrap());
        let mut before = None;
        load_until(&server, || {
            let before = *before.get_or_insert_with(read);
            server.connect().by_reactor("run_queue_us")[0] > 500_000
                && read().iter().zip(before).all(|(now, before)| now.shows_shared_cpu(&before))
        });
        assert_eq!(server.connect().by_reactor("cpu")[0], cpu);
    });
}
