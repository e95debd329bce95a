//! Under the real arbiter, which sets only affinity and so needs no rights.

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tessera_cores::Priority;
use tessera_cores::runtime::{Builder, Runtime, ScaleWithLoad};
use tessera_host::Cpus;

use crate::daemon::Arbiter;
use crate::support::{PATIENCE, Spinner, eventually, hold, join};

/// So a core changes hands only if it is released.
const NEVER_FORCE: &str = "--grace-ms=600000";

impl Arbiter {
    fn builder(&self, priority: u8) -> Builder {
        Builder::under_arbiter(&self.socket, 2, Priority::new(priority).unwrap())
    }

    #[track_caller]
    fn grants_to(&self, runtime: &Runtime) {
        eventually("the core is granted", || runtime.status().cpus == [self.cpu]);
    }
}

fn cpus_of_next_task(runtime: &Runtime) -> Vec<usize> {
    let task = runtime.spawner().spawn(async { Cpus::of_this_thread().unwrap() });
    join(task.unwrap()).unwrap().iter().collect()
}

#[test]
fn a_busy_or_sleeping_core_is_released_on_recall_and_used_again_later() {
    let Some(arbiter) = Arbiter::start(&[NEVER_FORCE]) else { return };
    for busy_tasks in [6, 0] {
        let batch = arbiter.builder(0).start().unwrap();
        arbiter.grants_to(&batch);
        let spinners = Spinner::start(&batch, busy_tasks);
        for _ in 0..3 {
            assert_eq!(cpus_of_next_task(&batch), [arbiter.cpu]);

            let server = arbiter.builder(7).start().unwrap();
            arbiter.grants_to(&server);
            assert_eq!(cpus_of_next_task(&server), [arbiter.cpu]);
            assert!(batch.status().cpus.is_empty());
            eventually("tasks keep off the core", || {
                !cpus_of_next_task(&batch).contains(&arbiter.cpu)
            });
            spinners.iter().for_each(|spinner| spinner.runs_on(0));

            drop(server);
            arbiter.grants_to(&batch);
        }
    }
}

#[test]
fn an_exclusive_task_takes_the_only_core_and_normal_tasks_run_without() {
    let Some(arbiter) = Arbiter::start(&[NEVER_FORCE]) else { return };
    let runtime = arbiter.builder(3).start().unwrap();
    arbiter.grants_to(&runtime);
    let spinners = Spinner::start(&runtime, 2);
    let (report, mask) = std::sync::mpsc::channel();
    let exclusive = async move { hold(report.send(Cpus::of_this_thread().ok())).await };
    runtime.spawner().spawn_exclusive(exclusive).unwrap();

    assert_eq!(mask.recv_timeout(PATIENCE), Ok(Cpus::of([arbiter.cpu])));
    spinners.iter().for_each(|spinner| spinner.runs_on(1));
    eventually("they keep off the core", || !cpus_of_next_task(&runtime).contains(&arbiter.cpu));
}

#[test]
fn tasks_outlive_the_arbiter_and_leave_the_threads_that_its_successor_gives_no_core() {
    let Some(mut arbiter) = Arbiter::start(&[NEVER_FORCE]) else { return };
    let runtime = arbiter.builder(3).policy(ScaleWithLoad::default().at_least(2)).start().unwrap();
    arbiter.grants_to(&runtime);
    let spinners = Spinner::start(&runtime, 4);

    arbiter.end(Signal::SIGKILL);
    eventually("both threads are in use", || Spinner::any_on(&spinners, 1));
    assert!(runtime.status().cpus.is_empty());

    arbiter.start_again();
    arbiter.grants_to(&runtime);
    spinners.iter().for_each(|spinner| spinner.runs_on(0));
}

#[test]
fn an_absent_arbiter_is_explained() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("nobody-here");
    let error = Builder::under_arbiter(socket, 2, Priority::new(0).unwrap()).start().err().unwrap();
    let message = error.to_string();
    assert!(
        message.contains("nobody-here") && message.contains("start tessera-arbiter"),
        "{message}"
    );
}
