use std::future::pending;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;

use tessera_cores::runtime::{Builder, JoinError, JoinHandle, Runtime, ScaleWithLoad, yield_now};
use tessera_host::Cpus;

pub use crate::daemon::{PATIENCE, eventually};

/// Repeats CPUs if there are too few. Tests tell cores apart by their threads.
pub fn on_cores(cores: usize) -> Builder {
    Builder::on_cpus(Cpus::of_this_thread().unwrap().iter().cycle().take(cores))
}

/// Uses all of its cores from the start.
pub fn runtime(cores: usize) -> Runtime {
    on_cores(cores).policy(ScaleWithLoad::default().at_least(cores)).start().unwrap()
}

pub fn this_seat() -> usize {
    thread::current().name().unwrap().strip_prefix("tasks-").unwrap().parse().unwrap()
}

/// Fails, where a plain join would hang.
#[track_caller]
pub fn join<T: Send + 'static>(task: JoinHandle<T>) -> Result<T, JoinError> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(task.join()));
    receiver.recv_timeout(PATIENCE).expect("the task did not end")
}

/// Never ends, and keeps `token` until it is dropped.
pub async fn hold<T>(_token: T) {
    pending().await
}

/// Watches a task that is always runnable.
#[derive(Default)]
pub struct Spinner {
    pub seat: AtomicUsize,
    pub turns: AtomicUsize,
    pub should_end: AtomicBool,
}

impl Spinner {
    pub async fn spin(self: Arc<Self>) {
        while !self.should_end.load(SeqCst) {
            self.seat.store(this_seat(), SeqCst);
            self.turns.fetch_add(1, SeqCst);
            yield_now().await;
        }
    }

    pub fn start(runtime: &Runtime, count: usize) -> Vec<Arc<Self>> {
        let spinners = Vec::from_iter((0..count).map(|_| Arc::<Self>::default()));
        for spinner in &spinners {
            runtime.spawner().spawn_detached(spinner.clone().spin()).unwrap();
        }
        spinners
    }

    pub fn any_on(spinners: &[Arc<Self>], seat: usize) -> bool {
        spinners.iter().any(|spinner| spinner.seat.load(SeqCst) == seat)
    }

    #[track_caller]
    pub fn runs_on(&self, seat: usize) {
        let turns = self.turns.load(SeqCst);
        let has_run = || self.turns.load(SeqCst) > turns && self.seat.load(SeqCst) == seat;
        eventually(&format!("the task runs on seat {seat}"), has_run);
    }
}
