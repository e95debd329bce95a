//! Runs very short tasks on cores that the arbiter grants, or on a fixed list of CPUs.
//!
//! The design follows Arachne (Qin et al., OSDI 2018), with futures in place of its stacks.
//! `docs/tasks.md` is the manual.
//!
//! ```
//! use tessera_cores::runtime::{Builder, yield_now};
//!
//! # let cpus = tessera_host::Cpus::of_this_thread()?.first(2);
//! let runtime = Builder::on_cpus(cpus.iter()).start()?;
//! let task = runtime.spawner().spawn(async {
//!     yield_now().await;
//!     6 * 7
//! })?;
//! assert_eq!(task.join()?, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod contexts;
mod control;
mod core_source;
mod dispatcher;
#[allow(unsafe_code)]
mod inbox;
mod join;
mod meter;
mod notifier;
#[allow(unsafe_code)]
mod packed_task;
mod policy;
#[cfg(test)]
mod recall_tests;
mod spawner;
mod supervisor;
mod task;
mod time;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::{Builder, Runtime, StartError};
pub use control::Status;
pub use join::{JoinError, JoinHandle};
pub use policy::{Core, CorePolicy, Load, ScaleWithLoad};
pub use spawner::{SpawnError, Spawner};
pub use task::Class;
pub use time::{sleep, yield_now};

/// The most tasks that one core holds, whether they run, wait or have yet to start.
pub const TASKS_PER_CORE: usize = 256;

/// A set of seats is one word, so that a spawn reads it in one load.
const MAX_SEATS: usize = u64::BITS as usize;

/// The positions of the ones in `word`, lowest first.
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}

/// Ignores poison, which would spread one task's panic to others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
