//! Starting tasks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::control::{Control, ExclusiveId};
use super::dispatcher::Dispatcher;
use super::join::outcome;
use super::packed_task::PackedTask;
use super::task::Task;
use super::{Class, JoinHandle, TASKS_PER_CORE};

/// Why a task was not started. Its future has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// No core that the task may use has room.
    #[error(
        "each core for this task already holds {TASKS_PER_CORE}; let some end, then spawn again"
    )]
    Full,
    /// The last core is kept for normal tasks, or the policy refused.
    #[error(
        "no core is left for an exclusive task, since one stays for normal tasks; start the runtime \
         with more cores, or with a policy that offers one"
    )]
    NoSpareCore,
    /// The runtime was dropped.
    #[error("the runtime has stopped; keep it for as long as tasks are spawned")]
    Stopped,
}

/// Starts tasks, from any thread or task. It does not keep the runtime running.
#[derive(Clone)]
pub struct Spawner {
    pub(super) dispatcher: Arc<Dispatcher>,
    /// Weak, so that dropping the runtime hangs up on the arbiter.
    pub(super) control: Weak<Control>,
}

impl Spawner {
    /// Starts a normal task on the less loaded of two cores.
    pub fn spawn<F>(&self, future: F) -> Result<JoinHandle<F::Output>, SpawnError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (result, handle) = JoinHandle::new();
        self.place(PackedTask::new(move || {
            Task::new(Class::Normal, async move { _ = result.send(outcome(future).await) })
        }))?;
        Ok(handle)
    }

    /// Like [`spawn`](Self::spawn), but saves the allocation that would bring back a result.
    pub fn spawn_detached<F>(&self, future: F) -> Result<(), SpawnError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.place(PackedTask::new(move || Task::new(Class::Normal, future)))
    }

    /// Starts a task on a core of its own, from which normal tasks move away first.
    pub fn spawn_exclusive<F>(&self, future: F) -> Result<JoinHandle<F::Output>, SpawnError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let control = self.control.upgrade().ok_or(SpawnError::Stopped)?;
        let exclusive_id = control.new_exclusive_id();
        let guard = ExclusiveGuard { control: self.control.clone(), exclusive_id };
        let (result, handle) = JoinHandle::new();
        let task = Task::new(Class::Exclusive, async move {
            let outcome = outcome(future).await;
            // First, so that whoever joins this task can have its core for the next.
            drop(guard);
            _ = result.send(outcome);
        });
        control
            .start_exclusive(exclusive_id, task.into())
            .map_err(|(error, _)| self.refusal(error))?;
        Ok(handle)
    }

    fn place(&self, packed: PackedTask) -> Result<(), SpawnError> {
        self.dispatcher.place(packed).map_err(|_| self.refusal(SpawnError::Full))
    }

    #[cold]
    fn refusal(&self, error: SpawnError) -> SpawnError {
        if self.dispatcher.is_stopping() {
            return SpawnError::Stopped;
        }
        self.dispatcher.refused.fetch_add(u64::from(error == SpawnError::Full), Relaxed);
        error
    }
}

/// Frees an exclusive task's core, however the task ends.
struct ExclusiveGuard {
    control: Weak<Control>,
    exclusive_id: ExclusiveId,
}

impl Drop for ExclusiveGuard {
    fn drop(&mut self) {
        if let Some(control) = self.control.upgrade() {
            control.end_exclusive(self.exclusive_id);
        }
    }
}
