//! Under the real arbiter, which sets only affinity and so needs no rights.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tessera_cores::runtime::{Builder, Runtime, ScaleWithLoad};
use tessera_cores::{Client, Priority};
use tessera_host::Cpus;

use crate::support::{PATIENCE, Spinner, eventually, hold, join};

/// Has one CPU to grant.
struct Arbiter {
    process: Child,
    socket: PathBuf,
    cpu: usize,
    _folder: TempDir,
}

impl Arbiter {
    fn start() -> Option<Self> {
        let Some(cpu) = Cpus::of_this_thread().unwrap().iter().nth(1) else {
            // The harness would swallow `eprintln!`.
            _ = writeln!(io::stderr(), "NOT TESTED: the arbiter needs two CPUs");
            return None;
        };
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        Some(Self { process: Self::launch(&socket, cpu), socket, cpu, _folder: folder })
    }

    /// The grace outlasts the test, so a core changes hands only if it is released.
    fn launch(socket: &Path, cpu: usize) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tessera-arbiter"));
        command.arg("--socket").arg(socket).args([
            "--grace-ms",
            "600000",
            "--cpus",
            &cpu.to_string(),
        ]);
        let process = command.stderr(Stdio::null()).spawn().unwrap();
        eventually("the arbiter listens", || Client::connect(socket, 1, || {}).is_ok());
        process
    }

    fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }

    fn builder(&self, priority: u8) -> Builder {
        Builder::under_arbiter(&self.socket, 2, Priority::new(priority).unwrap())
    }

    #[track_caller]
    fn grants_to(&self, runtime: &Runtime) {
        eventually("the core is granted", || runtime.status().cpus == [self.cpu]);
    }
}

impl Drop for Arbiter {
    fn drop(&mut self) {
        self.kill();
    }
}

fn cpus_of_next_task(runtime: &Runtime) -> Vec<usize> {
    let task = runtime.spawner().spawn(async { Cpus::of_this_thread().unwrap() });
    join(task.unwrap()).unwrap().iter().collect()
}

#[test]
fn a_busy_or_sleeping_core_is_released_on_recall_and_used_again_later() {
    let Some(arbiter) = Arbiter::start() else { return };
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
    let Some(arbiter) = Arbiter::start() else { return };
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
    let Some(mut arbiter) = Arbiter::start() else { return };
    let runtime = arbiter.builder(3).policy(ScaleWithLoad::default().at_least(2)).start().unwrap();
    arbiter.grants_to(&runtime);
    let spinners = Spinner::start(&runtime, 4);

    arbiter.kill();
    eventually("both threads are in use", || Spinner::any_on(&spinners, 1));
    assert!(runtime.status().cpus.is_empty());

    arbiter.process = Arbiter::launch(&arbiter.socket, arbiter.cpu);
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
