//! Which core a task gets, and when it moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_channel::oneshot;
use tessera_cores::runtime::{
    Class, Core, CorePolicy, Load, Runtime, SpawnError, TASKS_PER_CORE, sleep,
};
use tessera_host::Cpus;

use crate::support::{Spinner, eventually, hold, join, on_cores, runtime, this_seat};

/// Wants as many cores as the test says.
struct Dial(Arc<AtomicUsize>);

impl CorePolicy for Dial {
    fn cores_wanted(&mut self, _: &Load) -> usize {
        self.0.load(SeqCst)
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(1)
    }
}

fn dialled(cores: usize) -> (Runtime, Arc<AtomicUsize>) {
    let dial = Arc::new(AtomicUsize::new(cores));
    (on_cores(cores).policy(Dial(dial.clone())).start().unwrap(), dial)
}

fn seat_of_next_task(runtime: &Runtime) -> usize {
    join(runtime.spawner().spawn(async { this_seat() }).unwrap()).unwrap()
}

#[test]
fn threads_are_pinned_to_the_listed_cpus() {
    let runtime = runtime(2);
    let listed = Vec::from_iter(Cpus::of_this_thread().unwrap().iter().cycle().take(2));
    assert_eq!(runtime.status().cpus, listed);
    for _ in 0..10 {
        let task = runtime.spawner().spawn(async { (this_seat(), Cpus::of_this_thread().ok()) });
        let (seat, mask) = join(task.unwrap()).unwrap();
        assert_eq!(mask, Cpus::of([listed[seat]]));
    }
}

#[test]
fn a_task_goes_to_the_less_loaded_of_two_cores() {
    let runtime = runtime(2);
    let tasks = Arc::new([0, 0].map(AtomicUsize::new));
    for spawned in 1..=40_usize {
        let counts = tasks.clone();
        let task = async move { hold(counts[this_seat()].fetch_add(1, SeqCst)).await };
        runtime.spawner().spawn_detached(task).unwrap();
        eventually("it has started", || tasks[0].load(SeqCst) + tasks[1].load(SeqCst) == spawned);
        assert_eq!(tasks[0].load(SeqCst).abs_diff(tasks[1].load(SeqCst)), spawned % 2);
    }
}

#[test]
fn a_spawn_is_refused_while_every_core_is_full() {
    let runtime = runtime(3);
    let (wake, woken) = oneshot::channel::<()>();
    runtime.spawner().spawn(woken).unwrap();
    let fits =
        || eventually("there is room", || runtime.spawner().spawn_detached(hold(())).is_ok());
    // A task that is moving holds two places for a moment.
    (1..3 * TASKS_PER_CORE).for_each(|_| fits());
    eventually("none is moving", || runtime.status().tasks == 3 * TASKS_PER_CORE);
    let (token, earlier) = (Arc::new(()), runtime.status().refused);
    assert_eq!(runtime.spawner().spawn_detached(hold(token.clone())), Err(SpawnError::Full));
    assert_eq!(
        runtime.spawner().spawn_exclusive(hold(token.clone())).err(),
        Some(SpawnError::Full)
    );
    let status = runtime.status();
    assert_eq!(
        (status.tasks, status.refused - earlier, Arc::strong_count(&token)),
        (3 * TASKS_PER_CORE, 2, 1)
    );

    drop(wake);
    fits();
}

#[test]
fn an_exclusive_task_has_its_core_to_itself_until_it_ends() {
    let runtime = runtime(2);
    let spinners = Spinner::start(&runtime, 4);
    let (wake, woken) = oneshot::channel::<()>();
    let exclusive =
        runtime.spawner().spawn_exclusive(async { (woken.await.is_err(), this_seat()) });
    spinners.iter().for_each(|spinner| spinner.runs_on(1));
    assert_eq!([(); 10].map(|()| seat_of_next_task(&runtime)), [1; 10]);
    assert_eq!(runtime.spawner().spawn_exclusive(async {}).err(), Some(SpawnError::NoSpareCore));

    drop(wake);
    assert_eq!(join(exclusive.unwrap()), Ok((true, 0)));
    eventually("normal tasks are back", || Spinner::any_on(&spinners, 0));
}

#[test]
fn an_exclusive_task_adds_a_core_which_is_free_once_it_is_joined() {
    let runtime = on_cores(2).start().unwrap();
    for _ in 0..20 {
        assert_eq!(runtime.status().wanted, 1);
        let (wake, woken) = oneshot::channel::<()>();
        let task = runtime.spawner().spawn_exclusive(woken).unwrap();
        assert_eq!(runtime.status().wanted, 2);
        drop(wake);
        assert!(task.join().is_ok());
    }
}

#[test]
fn running_waiting_and_sleeping_tasks_leave_a_core_that_is_given_up() {
    let (runtime, dial) = dialled(2);
    let spinners = Spinner::start(&runtime, 2);
    let (wakes, waiting): (Vec<_>, Vec<_>) = (0..4)
        .map(|_| {
            let (wake, woken) = oneshot::channel::<()>();
            (
                wake,
                runtime.spawner().spawn(async { woken.await.err().map(|_| this_seat()) }).unwrap(),
            )
        })
        .unzip();
    let sleeper = || runtime.spawner().spawn(sleep(Duration::from_millis(200))).unwrap();
    let sleeping = [sleeper(), sleeper()];

    dial.store(1, SeqCst);
    spinners.iter().for_each(|spinner| spinner.runs_on(0));
    eventually("those that wait have moved too", || runtime.status().moved >= 3);
    drop(wakes);
    assert!(waiting.into_iter().all(|task| join(task) == Ok(Some(0))));
    assert_eq!(sleeping.map(join), [Ok(()), Ok(())]);
}

#[test]
fn tasks_with_nowhere_to_go_run_on_and_move_later() {
    let (runtime, dial) = dialled(2);
    let spinners = Spinner::start(&runtime, 2 * TASKS_PER_CORE);
    eventually("all have run", || spinners.iter().all(|task| task.turns.load(SeqCst) > 0));
    let (first, second): (Vec<_>, Vec<_>) =
        spinners.iter().partition(|task| task.seat.load(SeqCst) == 0);

    dial.store(1, SeqCst);
    eventually("the core is given up", || runtime.status().wanted == 1);
    second[0].runs_on(1);
    first.iter().for_each(|task| task.should_end.store(true, SeqCst));
    eventually("all have moved", || second.iter().all(|task| task.seat.load(SeqCst) == 0));
}

#[test]
fn no_task_is_lost_while_cores_come_and_go() {
    let (runtime, dial) = dialled(3);
    let spawner = runtime.spawner().clone();
    let parent = |_| {
        let spawner = spawner.clone();
        runtime.spawner().spawn(async move {
            let mut count = 0;
            for step in 0..30 {
                sleep(Duration::from_micros(step * 100)).await;
                count = spawner.spawn(async move { count + 1 }).unwrap().await.unwrap();
            }
            count
        })
    };
    let parents = Vec::from_iter((0..50).map(parent));
    eventually("all have ended", || {
        dial.store(fastrand::usize(0..=3), SeqCst);
        drop(spawner.spawn_exclusive(sleep(Duration::from_millis(1))));
        runtime.status().tasks <= 2
    });
    assert!(parents.into_iter().all(|task| join(task.unwrap()) == Ok(30)));
    assert!(runtime.status().moved > 0);
}

#[test]
fn the_default_policy_follows_the_load() {
    let runtime = on_cores(2).start().unwrap();
    assert_eq!(runtime.status().wanted, 1);
    let spinners = Spinner::start(&runtime, 8);
    eventually("a second core is in use", || Spinner::any_on(&spinners, 1));
    assert_eq!(runtime.status().wanted, 2);
    spinners.iter().for_each(|task| task.should_end.store(true, SeqCst));
    eventually("it is given back", || runtime.status().wanted == 1);
}

/// Wants all cores, and answers for both classes with a function.
struct Choice(fn(&[Core]) -> Vec<Core>);

impl CorePolicy for Choice {
    fn cores_wanted(&mut self, _: &Load) -> usize {
        usize::MAX
    }

    fn cores_for(&mut self, _: Class, offered: &[Core]) -> Vec<Core> {
        self.0(offered)
    }
}

#[test]
fn a_policy_chooses_the_cores_and_a_bad_one_strands_no_task() {
    for (policy, normal, exclusive) in [
        (Choice(|offered| offered.last().copied().into_iter().collect()), 2, Ok(2)),
        (Choice(|_| vec![]), 0, Err(SpawnError::NoSpareCore)),
        (Choice(|_| vec![Core { seat: 99, cpu: None }]), 0, Err(SpawnError::NoSpareCore)),
        (Choice(|_| panic!("a bug in the policy")), 0, Err(SpawnError::NoSpareCore)),
    ] {
        let runtime = on_cores(3).policy(policy).start().unwrap();
        assert_eq!([(); 5].map(|()| seat_of_next_task(&runtime)), [normal; 5]);
        let task = runtime.spawner().spawn_exclusive(async { this_seat() });
        assert_eq!(task.map(|task| join(task).unwrap()), exclusive);
    }
}
