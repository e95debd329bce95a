//! The tasks that live on one core, and the order in which they run.
//!
//! Wakers belong to contexts, so starting a task makes none. A task that moves is polled on
//! arrival, and so learns its new waker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{self, Waker};

use super::inbox::Receiver;
use super::notifier::Notifier;
use super::task::{Task, catch_panic};
use super::{Class, TASKS_PER_CORE};

struct TaskContext {
    task: Option<Task>,
    waker: Waker,
    is_in_round: bool,
}

pub(super) struct Contexts {
    receiver: Receiver,
    notifier: Arc<Notifier>,
    contexts: Vec<TaskContext>,
    /// The most recently used is last, and likely still cached.
    vacant: Vec<usize>,
    round: VecDeque<usize>,
    normal_tasks: usize,
}

impl Contexts {
    pub fn new(receiver: Receiver, notifier: Arc<Notifier>) -> Self {
        let context =
            |index| TaskContext { task: None, waker: notifier.waker(index), is_in_round: false };
        Self {
            contexts: (0..TASKS_PER_CORE).map(context).collect(),
            vacant: (0..TASKS_PER_CORE).rev().collect(),
            round: VecDeque::with_capacity(TASKS_PER_CORE),
            normal_tasks: 0,
            receiver,
            notifier,
        }
    }

    pub fn has(&self, class: Class) -> bool {
        match class {
            Class::Normal => self.normal_tasks > 0,
            Class::Exclusive => self.normal_tasks + self.vacant.len() < TASKS_PER_CORE,
        }
    }

    pub fn expects_more(&self) -> bool {
        self.receiver.expects_more()
    }

    pub fn is_round_over(&self) -> bool {
        self.round.is_empty()
    }

    /// Lines up the new tasks and then the woken ones, to run once each. Returns their number.
    pub fn begin_round(&mut self) -> usize {
        while let Some(packed) = self.receiver.take() {
            let index = self.vacant.pop().expect("the inbox admits one task per context");
            let task = packed.unpack();
            self.normal_tasks += usize::from(task.class == Class::Normal);
            self.contexts[index].task = Some(task);
            self.contexts[index].is_in_round = true;
            self.round.push_back(index);
        }
        self.notifier.take_woken(|index| {
            let context = &mut self.contexts[index];
            if context.task.is_some() && !std::mem::replace(&mut context.is_in_round, true) {
                self.round.push_back(index);
            }
        });
        self.round.len()
    }

    /// Polls the round's next task, unless that has moved away.
    pub fn run_next(&mut self) {
        let Some(index) = self.round.pop_front() else { return };
        let TaskContext { task, waker, is_in_round } = &mut self.contexts[index];
        *is_in_round = false;
        let Some(Task { future, class }) = task else { return };
        let poll = catch_panic(|| future.as_mut().poll(&mut task::Context::from_waker(waker)));
        if poll.is_none_or(|poll| poll.is_ready()) {
            let class = *class;
            let ended = task.take();
            self.vacate(index, class);
            catch_panic(|| drop(ended));
        }
    }

    /// Offers each task of `class` to `send`, until it hands one back. Returns how many it took.
    pub fn move_tasks(
        &mut self,
        class: Class,
        mut send: impl FnMut(Task) -> Result<(), Task>,
    ) -> u64 {
        let mut sent = 0;
        for index in 0..TASKS_PER_CORE {
            let slot = &mut self.contexts[index].task;
            let Some(task) = slot.take_if(|task| task.class == class) else { continue };
            if let Err(task) = send(task) {
                *slot = Some(task);
                break;
            }
            self.vacate(index, class);
            sent += 1;
        }
        sent
    }

    fn vacate(&mut self, index: usize, class: Class) {
        self.normal_tasks -= usize::from(class == Class::Normal);
        self.vacant.push(index);
        self.receiver.leave();
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        self.receiver.close(|packed| _ = catch_panic(|| drop(packed)));
        for class in [Class::Normal, Class::Exclusive] {
            self.move_tasks(class, |task| {
                catch_panic(|| drop(task));
                Ok(())
            });
        }
    }
}
