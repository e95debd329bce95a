//! Runs the real doorbell, arrival bits and borrow lock through every interleaving and every
//! reordering that loom models.

#[path = "../src/arrivals.rs"]
mod arrivals;
#[path = "../src/borrow_lock.rs"]
mod borrow_lock;
#[path = "../src/doorbell.rs"]
mod doorbell;

use arrivals::Arrivals;
use borrow_lock::{BorrowLock, Released};
use doorbell::Doorbell;
use loom::sync::atomic::{self, AtomicBool, Ordering};
use loom::sync::{self, Arc};
use loom::thread;

const OWNER: u16 = 7;

/// A ring or a mailbox is reduced to the flag that its tail index amounts to.
struct Reactor {
    doorbell: Doorbell,
    arrivals: Arrivals,
    rings: [AtomicBool; 2],
    mailbox: AtomicBool,
    /// Counts the requests that were executed on it.
    partition: BorrowLock<u32>,
}

impl Reactor {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            doorbell: Doorbell::default(),
            arrivals: Arrivals::new(2),
            rings: Default::default(),
            mailbox: AtomicBool::new(false),
            partition: BorrowLock::new(0),
        })
    }

    /// For a peer. True if it has to wake this reactor.
    fn send(&self, ring: usize) -> bool {
        self.rings[ring].store(true, Ordering::Release);
        self.arrivals.announce(ring);
        self.doorbell.ring()
    }

    /// For a peer with one request. True if it has to wake this reactor.
    fn borrow_or_send(&self, ring: usize) -> bool {
        let Some(mut partition) = self.partition.try_borrow() else { return self.send(ring) };
        *partition += 1;
        drop(partition);
        self.partition.waiting_owner(&Released::fence()).is_some_and(|owner| {
            assert_eq!(owner, OWNER);
            self.mailbox.store(true, Ordering::Release);
            self.doorbell.ring()
        })
    }

    fn try_sleep(&self) -> bool {
        self.doorbell.try_sleep(|| self.mailbox.load(Ordering::Acquire) || self.arrivals.any())
    }

    /// Takes turns until it sleeps. Gives how many requests are then waiting for the partition.
    fn run(&self, mut waiting: u32) -> u32 {
        loop {
            self.doorbell.woke();
            self.mailbox.swap(false, Ordering::Acquire);
            self.arrivals.take(|ring| {
                assert!(self.rings[ring].load(Ordering::Acquire), "a batch is announced too early");
                waiting += 1;
            });
            if let Some(mut partition) =
                (waiting > 0).then(|| self.partition.try_own(OWNER, || ())).flatten()
            {
                *partition += std::mem::take(&mut waiting);
            }
            if self.try_sleep() {
                return waiting;
            }
        }
    }
}

fn peer(
    reactor: &Arc<Reactor>,
    work: fn(&Reactor, usize) -> bool,
    ring: usize,
) -> thread::JoinHandle<bool> {
    let reactor = Arc::clone(reactor);
    thread::spawn(move || work(&reactor, ring))
}

#[test]
fn one_of_two_senders_wakes_a_sleeper() {
    loom::model(|| {
        let sleeper = Reactor::new();
        let senders = [0, 1].map(|ring| peer(&sleeper, Reactor::send, ring));
        let slept = sleeper.try_sleep();
        let wakeups: usize = senders.into_iter().map(|s| usize::from(s.join().unwrap())).sum();
        assert!(wakeups <= 1, "two senders paid for one sleep");
        assert!(!slept || wakeups == 1, "a wakeup was lost");
    });
}

#[test]
fn a_wakeup_survives_an_unrelated_one() {
    loom::model(|| {
        let sleeper = Reactor::new();
        assert!(sleeper.try_sleep() && sleeper.doorbell.is_asleep());
        let sender = peer(&sleeper, Reactor::send, 0);
        // A socket ends the first sleep while the sender is at work.
        sleeper.doorbell.woke();
        let slept_again = sleeper.try_sleep();
        // An eventfd keeps a wakeup that comes early, so one sent at any point will do.
        assert!(sender.join().unwrap() || !slept_again, "a wakeup was lost");
    });
}

#[test]
fn every_request_is_executed_whether_it_is_borrowed_forwarded_or_waits() {
    let mut model = loom::model::Builder::new();
    for (peers, preemption_bound) in [(1, None), (2, Some(3))] {
        model.preemption_bound = preemption_bound;
        model.check(move || {
            let owner = Reactor::new();
            let borrowers =
                Vec::from_iter((0..peers).map(|ring| peer(&owner, Reactor::borrow_or_send, ring)));
            let mut waiting = owner.run(1);
            let wakeups = borrowers.into_iter().map(|one| u32::from(one.join().unwrap()));
            if wakeups.sum::<u32>() > 0 {
                waiting = owner.run(waiting);
            }
            assert_eq!((waiting, *owner.partition.lock()), (0, 1 + peers as u32));
        });
    }
}

#[test]
fn an_owner_that_has_been_turned_away_is_next() {
    loom::model(|| {
        let lock = BorrowLock::new(());
        let borrowed = lock.try_borrow().unwrap();
        assert!(lock.try_own(OWNER, || ()).is_none());
        drop(borrowed);
        assert!(lock.try_borrow().is_none(), "a borrower got in before the owner");
        drop(lock.try_own(OWNER, || ()).unwrap());
        assert!(lock.try_borrow().is_some());
    });
}

#[test]
fn an_owner_that_has_been_turned_away_is_woken_even_if_it_has_had_the_lock_since() {
    loom::model(|| {
        let lock = Arc::new(BorrowLock::new(()));
        let borrower = Arc::clone(&lock);
        let borrower = loom::thread::spawn(move || {
            drop(borrower.try_borrow());
            borrower.waiting_owner(&Released::fence()).is_some()
        });
        let was_turned_away = lock.try_own(OWNER, || ()).is_none();
        let mut wakes_self = false;
        drop(lock.try_own(OWNER, || wakes_self = true));
        assert!(borrower.join().unwrap() || wakes_self || !was_turned_away, "a wakeup was lost");
    });
}
