//! Upgrades, and deaths in the middle of them, while clients count, lock and check values.

use std::io::{BufRead, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tessera_load::{Clients, Items, Keys, Limit, Protocol, Session, Sizes, Workload};

use crate::support::upgrading::{Upgrading, has_ended};
use crate::support::{Client, FORCED_TO_FLASH, PATIENCE, driver_flags, eventually};
use crate::{count_hits, fill};

const ITEMS: usize = 20_000;

/// Sets the flag even if the test fails, or its clients would never end.
struct StopsClients<'a>(&'a AtomicBool);

impl Drop for StopsClients<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn twenty_upgrades_go_unnoticed_on_io_uring() {
    driver_flags("io-uring", "upgrades").inspect(|flags| upgrade_under_load(flags, 20));
}

#[test]
fn twenty_upgrades_go_unnoticed_on_epoll() {
    upgrade_under_load("--set io.backend=epoll", 20);
}

#[test]
fn upgrades_go_unnoticed_with_flash_and_while_everything_moves() {
    upgrade_under_load(FORCED_TO_FLASH, 4);
    let churn = ["partition", "scheduler", "cores"].map(|part| format!("--set {part}.churn=true"));
    upgrade_under_load(&format!("--set cores.elastic=true {}", churn.join(" ")), 6);
}

fn upgrade_under_load(flags: &str, upgrades: usize) {
    let (upgrading, is_over) = (Upgrading::start(flags), &AtomicBool::new(false));
    let (address, mut admin) = (upgrading.server.address(0), upgrading.server.connect());
    fill(&mut admin, ITEMS);
    assert_eq!([admin.set("count", b"0"), admin.set("guarded", b"0")], ["STORED"; 2]);
    let goes_on = move |_: &u64| !is_over.load(SeqCst);
    let (counted, locked) = std::thread::scope(|threads| {
        let stopper = StopsClients(is_over);
        threads.spawn(move || generate_load(address, is_over));
        // One of them makes a new connection each time.
        let counters = [false, true].map(|reconnects| {
            threads.spawn(move || {
                let mut client = Client::connect(address);
                let count = |_| {
                    if reconnects {
                        std::thread::sleep(Duration::from_millis(2));
                        client = Client::connect(address);
                    }
                    client.ask("incr count 1").parse::<u64>().unwrap();
                };
                (0..).take_while(goes_on).map(count).count()
            })
        });
        let lockers = [(); 2].map(|()| {
            threads.spawn(move || {
                let mut client = Client::connect(address);
                (0..).take_while(goes_on).filter(|_| add_one_under_lock(&mut client)).count()
            })
        });
        for number in 0..upgrades {
            std::thread::sleep(Duration::from_millis(20));
            upgrading.upgrade_to_shape(number);
            assert_eq!(admin.stat("", "threads") as usize, 1 + number % 4);
        }
        drop(stopper);
        let sum = |all: [std::thread::ScopedJoinHandle<'_, usize>; 2]| -> usize {
            all.into_iter().map(|thread| thread.join().unwrap()).sum()
        };
        (sum(counters), sum(lockers))
    });
    assert!(counted > 0 && locked > 0);
    assert_eq!(admin.get("count").unwrap(), counted.to_string().as_bytes());
    assert_eq!(admin.get("guarded").unwrap(), locked.to_string().as_bytes());
    assert_eq!(count_hits(&mut admin, 0..ITEMS), ITEMS);
}

/// False if the other client has the lock.
fn add_one_under_lock(client: &mut Client) -> bool {
    if client.ask("add lock 0 0 0\r\n") == "NOT_STORED" {
        return false;
    }
    let (line, number) = (client.ask("mg guarded c v"), client.line());
    let (cas, next) =
        (line.rsplit_once(" c").unwrap().1, (number.parse::<u64>().unwrap() + 1).to_string());
    assert_eq!(client.ask(&format!("cas guarded 0 0 {} {cas}\r\n{next}", next.len())), "STORED");
    assert_eq!(client.ask("delete lock"), "DELETED");
    true
}

/// The generator checks every value that it gets.
fn generate_load(address: SocketAddr, is_over: &AtomicBool) {
    let items = Items::new(Sizes::fixed(20), Sizes::fixed(100));
    let gets = Workload::gets(items, Keys::Uniform { count: 5000 });
    let workload = Workload { set_share: 0.1, depth: 4, keys_per_get: 3, ..gets };
    let (protocol, timeout) = (Protocol::Text, PATIENCE);
    let clients = Clients { protocol, connections: 8, threads: 1, spins: false, timeout, seed: 1 };
    let mut session = Session::connect(&address.to_string().parse().unwrap(), clients).unwrap();
    session.measure(&workload.fill(), Limit::None, &|_| ()).unwrap();
    while !is_over.load(SeqCst) {
        let outcome = session.measure(&workload, Limit::Requests(500), &|_| ()).unwrap();
        assert_eq!((outcome.errors, outcome.misses), (0, 0), "{:?}", outcome.first_error);
    }
}

#[test]
fn a_death_at_any_moment_gives_no_stale_value() {
    let mut checked = 0;
    for round in 0..16 {
        let mut upgrading = Upgrading::start("-t 2");
        let (old, address) = (upgrading.pid(), upgrading.server.address(0));
        fill(&mut upgrading.server.connect(), ITEMS);
        let (deleted, new) = std::thread::scope(|threads| {
            let writer = threads.spawn(|| delete_until_closed(address));
            kill(old, Signal::SIGUSR2).unwrap();
            let new = await_child(old).unwrap_or_else(|| upgrading.pid());
            std::thread::sleep(Duration::from_micros(fastrand::u64(..60_000)));
            _ = kill([old, new][round % 2], Signal::SIGKILL);
            (writer.join().unwrap(), new)
        });
        // Either of them may have survived, or neither.
        let answers = || {
            let mut stream = TcpStream::connect(address).ok()?;
            stream.write_all(b"mn\r\n").ok()?;
            std::io::BufReader::new(stream).lines().next()?.ok()
        };
        eventually("the old process has ended, or goes on", || {
            has_ended(old) || upgrading.server.has_logged("the server goes on")
        });
        eventually("the killed process has ended", || has_ended([old, new][round % 2]));
        if answers().is_some() {
            let mut client = upgrading.server.connect();
            assert_eq!(count_hits(&mut client, deleted), 0);
            count_hits(&mut client, 0..ITEMS);
            checked += 1;
        }
        _ = (!has_ended(new)).then(|| kill(new, Signal::SIGKILL));
    }
    assert!(checked > 0);
}

/// From the newest down, since those move last. Gives the deletions that were acknowledged.
fn delete_until_closed(address: SocketAddr) -> std::ops::Range<usize> {
    let mut client = Client::connect(address);
    let mut delete = |number: &usize| {
        let mut reply = String::new();
        std::thread::sleep(Duration::from_micros(50));
        client.stream().write_all(format!("delete k{number}\r\n").as_bytes()).is_ok()
            && client.0.read_line(&mut reply).is_ok_and(|bytes| bytes > 0)
    };
    ITEMS - (ITEMS - 1000..ITEMS).rev().take_while(&mut delete).count()..ITEMS
}

/// The process that `parent` has started for an upgrade. `None` if that is over already.
pub fn await_child(parent: Pid) -> Option<Pid> {
    let is_child = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("PPid:\t{parent}\n"))
    };
    let mut child = None;
    eventually("a successor starts", || {
        let all = std::fs::read_dir("/proc").unwrap().flatten();
        child = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_child);
        child.is_some() || has_ended(parent)
    });
    child.map(Pid::from_raw)
}
