//! Recalls among more cores than a test machine can spare, with a fake arbiter.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::sync::{Parker, Unparker};

use super::core_source::CoreSource;
use super::{Class, Runtime, ScaleWithLoad, StartError, sleep};
use crate::SeatState;

const SEATS: usize = 3;

struct FakeArbiter {
    states: Mutex<[SeatState; SEATS]>,
    is_disconnected: AtomicBool,
    supervisor_wakeup: Unparker,
}

impl CoreSource for Arc<FakeArbiter> {
    fn occupy(&self, _: usize) -> Result<(), StartError> {
        Ok(())
    }

    fn state(&self, seat: usize) -> SeatState {
        self.states.lock().unwrap()[seat]
    }

    fn release(&self, seat: usize) {
        self.set(seat, SeatState::Unmanaged);
    }

    fn is_disconnected(&self) -> bool {
        self.is_disconnected.load(SeqCst)
    }
}

impl FakeArbiter {
    fn set(&self, seat: usize, state: SeatState) {
        self.states.lock().unwrap()[seat] = state;
        self.supervisor_wakeup.unpark();
    }

    fn recall(self: &Arc<Self>, seat: usize) {
        self.set(seat, SeatState::Recalled { cpu: seat });
        eventually("the core is released", || self.state(seat) == SeatState::Unmanaged);
    }
}

fn start() -> (Runtime, Arc<FakeArbiter>) {
    let supervisor_wakeup = Parker::new();
    let states = Mutex::new(std::array::from_fn(|cpu| SeatState::Granted { cpu }));
    let arbiter = Arc::new(FakeArbiter {
        states,
        is_disconnected: false.into(),
        supervisor_wakeup: supervisor_wakeup.unparker().clone(),
    });
    let policy = Box::new(ScaleWithLoad::default().at_least(SEATS));
    (
        Runtime::start(Box::new(arbiter.clone()), supervisor_wakeup, SEATS, policy, Duration::ZERO)
            .unwrap(),
        arbiter,
    )
}

#[track_caller]
fn eventually(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Starts a task that keeps saying which seat it is on.
fn reporter(runtime: &Runtime, class: Class, should_end: Arc<AtomicBool>) -> Arc<AtomicUsize> {
    let seat = Arc::new(AtomicUsize::new(usize::MAX));
    let report = seat.clone();
    let task = async move {
        while !should_end.load(SeqCst) {
            let name = thread::current().name().unwrap().replace("tasks-", "");
            report.store(name.parse().unwrap(), SeqCst);
            sleep(Duration::from_millis(if cfg!(miri) { 500 } else { 1 })).await;
        }
    };
    let spawner = runtime.spawner();
    if class == Class::Normal { spawner.spawn(task) } else { spawner.spawn_exclusive(task) }
        .unwrap();
    seat
}

#[track_caller]
fn all_run_on(tasks: &[Arc<AtomicUsize>], seats: &[usize]) {
    tasks.iter().for_each(|seat| seat.store(usize::MAX, SeqCst));
    eventually(&format!("the tasks run on seats {seats:?}"), || {
        let used =
            std::collections::BTreeSet::from_iter(tasks.iter().map(|seat| seat.load(SeqCst)));
        used.iter().eq(seats)
    });
}

#[test]
fn tasks_follow_the_cores_down_to_none_and_back() {
    let (runtime, arbiter) = start();
    let tasks = [(); 9].map(|()| reporter(&runtime, Class::Normal, Arc::default()));
    all_run_on(&tasks, &[0, 1, 2]);
    for (seat, remaining) in [(2, &[0, 1][..]), (1, &[0]), (0, &[0])] {
        arbiter.recall(seat);
        assert_eq!(runtime.spawner().dispatcher.tasks(2), 0, "tasks move before the release");
        all_run_on(&tasks, remaining);
    }
    assert!(runtime.status().cpus.is_empty());

    (0..2).for_each(|cpu| arbiter.set(cpu, SeatState::Granted { cpu }));
    all_run_on(&tasks, &[0, 1]);
}

#[test]
fn an_idle_core_is_released_too() {
    let (runtime, arbiter) = start();
    arbiter.recall(2);
    assert_eq!((runtime.status().cpus, runtime.status().wanted), (vec![0, 1], SEATS));
}

#[test]
fn while_the_arbiter_is_away_the_wanted_threads_run_without_cores() {
    let (runtime, arbiter) = start();
    (0..SEATS).rev().for_each(|seat| arbiter.recall(seat));
    let tasks = [(); 9].map(|()| reporter(&runtime, Class::Normal, Arc::default()));
    all_run_on(&tasks, &[0]);
    arbiter.is_disconnected.store(true, SeqCst);
    all_run_on(&tasks, &[0, 1, 2]);
}

#[test]
fn an_exclusive_task_takes_the_last_core_and_keeps_its_thread_without_one() {
    let (runtime, arbiter) = start();
    let first_ends = Arc::<AtomicBool>::default();
    let first = reporter(&runtime, Class::Exclusive, first_ends.clone());
    let second = [reporter(&runtime, Class::Exclusive, Arc::default())];
    let normal = [reporter(&runtime, Class::Normal, Arc::default())];
    all_run_on(&second, &[1]);
    first_ends.store(true, SeqCst);
    eventually("the first has ended", || Arc::strong_count(&first) == 1);

    for seat in [2, 1, 0] {
        arbiter.recall(seat);
        all_run_on(&second, &[usize::from(seat == 2)]);
        all_run_on(&normal, &[usize::from(seat != 2)]);
    }
}
