//! A task's life: spawn, join, yield, sleep, wake, panic and shutdown.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use tessera_cores::runtime::{Builder, JoinError, SpawnError, sleep, yield_now};
use tessera_host::Cpus;

use crate::support::{Spinner, eventually, hold, join, on_cores, runtime};

#[test]
fn tasks_of_any_size_spawn_and_join_others() {
    let runtime = runtime(2);
    let spawner = runtime.spawner().clone();
    let parent = runtime.spawner().spawn(async move {
        let large = [3_u64; 100];
        let large = spawner.spawn(async move { large.iter().sum::<u64>() }).unwrap();
        let small = spawner.spawn(async { 7 }).unwrap();
        large.await.unwrap() + small.await.unwrap()
    });
    assert_eq!(join(parent.unwrap()), Ok(307));
}

#[test]
fn a_task_goes_on_without_its_handle() {
    let runtime = runtime(1);
    let spinner = Arc::<Spinner>::default();
    drop(runtime.spawner().spawn(spinner.clone().spin()).unwrap());
    spinner.runs_on(0);
}

#[test]
fn tasks_that_yield_take_turns() {
    let runtime = runtime(1);
    let (spawner, log) = (runtime.spawner().clone(), Arc::new(Mutex::new(String::new())));
    let writer = |letter| {
        let log = log.clone();
        async move {
            for _ in 0..3 {
                log.lock().unwrap().push(letter);
                yield_now().await;
            }
        }
    };
    let writers = ['a', 'b'].map(writer);
    let both = runtime.spawner().spawn(async move {
        for task in writers.map(|writer| spawner.spawn(writer).unwrap()) {
            task.await.unwrap();
        }
    });
    join(both.unwrap()).unwrap();
    assert_eq!(*log.lock().unwrap(), "ababab");
}

#[test]
fn a_sleep_ends_no_sooner_than_asked_and_holds_up_nobody() {
    for spinners in [0, 2] {
        let runtime = runtime(1);
        Spinner::start(&runtime, spinners);
        let nap = |duration| async move {
            let began = Instant::now();
            sleep(duration).await;
            began.elapsed() >= duration
        };
        let durations = [3_600_000, 30, 0, 5, 5].map(Duration::from_millis);
        let endless = runtime.spawner().spawn(nap(Duration::MAX)).unwrap();
        let [long, short @ ..] = durations.map(|time| runtime.spawner().spawn(nap(time)).unwrap());
        assert_eq!(short.map(join), [const { Ok(true) }; 4]);
        drop(runtime);
        assert_eq!([long, endless].map(join), [const { Err(JoinError::Stopped) }; 2]);
    }
}

#[test]
fn no_wakeup_is_lost_on_cores_that_sleep_at_once() {
    let [near, far] = [(); 2].map(|()| on_cores(1).spin(Duration::ZERO).start().unwrap());
    let (far, trips) = (far.spawner().clone(), if cfg!(miri) { 20 } else { 1000 });
    let counter = near.spawner().spawn(async move {
        let mut count = 0;
        for _ in 0..trips {
            count = far.spawn(async move { count + 1 }).unwrap().await.unwrap();
        }
        count
    });
    assert_eq!(join(counter.unwrap()), Ok(trips));
}

#[test]
fn each_task_of_many_spawners_runs_once() {
    let each = if cfg!(miri) { 30 } else { 10_000 };
    let runtime = runtime(3);
    let runs = Arc::new(Vec::from_iter((0..3 * each).map(|_| AtomicUsize::new(0))));
    let spawn = |index: usize| {
        let runs = runs.clone();
        runtime.spawner().spawn_detached(async move { _ = runs[index].fetch_add(1, SeqCst) })
    };
    thread::scope(|threads| {
        for first in [0, each, 2 * each] {
            threads.spawn(move || {
                (first..first + each)
                    .for_each(|index| eventually("there is room", || spawn(index).is_ok()));
            });
        }
    });
    eventually("all have ended", || Arc::strong_count(&runs) == 1);
    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
}

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

#[test]
fn a_panic_ends_only_its_own_task() {
    let runtime = runtime(2);
    let spawner = runtime.spawner();
    let (wake, woken) = oneshot::channel();
    let bystander = spawner.spawn(woken).unwrap();
    for _ in 0..3 {
        spawner.spawn_detached(async { panic!("unheard") }).unwrap();
        spawner.spawn_detached(async { std::panic::panic_any(PanicsWhenDropped) }).unwrap();
        let normal = join(spawner.spawn(async { panic!("number {}", 1) }).unwrap());
        assert_eq!(normal, Err::<(), _>(JoinError::Panicked("number 1".into())));
        let exclusive = join(spawner.spawn_exclusive(async { panic!("alone") }).unwrap());
        assert_eq!(exclusive, Err::<(), _>(JoinError::Panicked("alone".into())));
    }
    wake.send(5).unwrap();
    assert_eq!(join(bystander), Ok(Ok(5)));
    eventually("no task is left", || runtime.status().tasks == 0);
}

#[test]
fn a_panic_in_a_destructor_is_not_taken_for_a_shutdown() {
    let runtime = runtime(1);
    let cargo = PanicsWhenDropped;
    let ends_badly = runtime.spawner().spawn(std::future::poll_fn(move |_| {
        let _kept = &cargo;
        std::task::Poll::Ready(())
    }));
    assert_eq!(join(ends_badly.unwrap()), Err(JoinError::Panicked("in a destructor".into())));
    let bad_payload = runtime.spawner().spawn(async { std::panic::panic_any(PanicsWhenDropped) });
    assert!(matches!(join::<()>(bad_payload.unwrap()), Err(JoinError::Panicked(_))));
}

#[test]
fn shutdown_drops_what_is_left() {
    let runtime = runtime(2);
    let (spawner, token) = (runtime.spawner().clone(), Arc::new(()));
    spawner.spawn_detached(hold(PanicsWhenDropped)).unwrap();
    let exclusive = spawner.spawn_exclusive(hold(token.clone())).unwrap();
    let spinners = Spinner::start(&runtime, 2);
    let waiting = [(); 20].map(|()| spawner.spawn(hold((token.clone(), spawner.clone()))).unwrap());
    drop(runtime);

    assert_eq!((Arc::strong_count(&token), Arc::strong_count(&spinners[0])), (1, 1));
    assert!(
        waiting.into_iter().chain([exclusive]).all(|task| task.join() == Err(JoinError::Stopped))
    );
    assert_eq!(spawner.spawn_detached(hold(token.clone())), Err(SpawnError::Stopped));
    assert_eq!(spawner.spawn_exclusive(hold(token.clone())).err(), Some(SpawnError::Stopped));
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_spawn_that_races_with_shutdown_leaks_nothing() {
    for _ in 0..if cfg!(miri) { 1 } else { 20 } {
        let runtime = runtime(2);
        let (spawner, token) = (runtime.spawner().clone(), Arc::new(()));
        thread::scope(|threads| {
            threads.spawn(|| {
                while spawner.spawn_detached(hold(token.clone())) != Err(SpawnError::Stopped) {}
            });
            drop(runtime);
        });
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[test]
fn a_task_may_drop_its_own_runtime() {
    let runtime = runtime(2);
    let spawner = runtime.spawner().clone();
    let other = spawner.spawn(hold(())).unwrap();
    assert_eq!(join(spawner.spawn(async move { drop(runtime) }).unwrap()), Ok(()));
    assert_eq!(join(other), Err(JoinError::Stopped));
}

#[test]
fn a_bad_list_of_cpus_is_explained() {
    let usable = Cpus::of_this_thread().unwrap().iter().next().unwrap();
    for (cpus, cause, remedy) in [
        (vec![], "cannot have 0 cores", "give it 1 to 64"),
        (vec![usable; 65], "cannot have 65 cores", "give it 1 to 64"),
        (vec![usable, 100_000], "cannot run on CPU 100000", "list only CPUs that are online"),
    ] {
        let message = Builder::on_cpus(cpus).start().err().unwrap().to_string();
        assert!(message.contains(cause) && message.contains(remedy), "{message}");
    }
}
