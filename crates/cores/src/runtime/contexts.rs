//! The tasks that live on one core, and the order in which they run.
//!
//! Wakers belong to contexts, so starting a task makes none. A task that moves is polled on
//! arrival, and so learns its new waker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{self, Waker};

use super::bell::Bell;
use super::inbox::Receiver;
use super::task::{Task, contain};
use super::{Class, TASKS_PER_CORE};

struct Context {
    task: Option<Task>,
    waker: Waker,
    is_in_round: bool,
}

pub(super) struct Contexts {
    receiver: Receiver,
    bell: Arc<Bell>,
    contexts: Vec<Context>,
    /// The most recently used is last, and likely still cached.
    vacant: Vec<usize>,
    round: VecDeque<usize>,
    normal_tasks: usize,
}

impl Contexts {
    pub fn new(receiver: Receiver, bell: Arc<Bell>) -> Self {
        let context = |index| Context { task: None, waker: bell.waker(index), is_in_round: false };
        Self {
            contexts: (0..TASKS_PER_CORE).map(context).collect(),
            vacant: (0..TASKS_PER_CORE).rev().collect(),
            round: VecDeque::with_capacity(TASKS_PER_CORE),
            normal_tasks: 0,
            receiver,
            bell,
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
        while let Some(parcel) = self.receiver.take() {
            let index = self.vacant.pop().expect("the inbox admits one task per context");
            let task = parcel.unpack();
            self.normal_tasks += usize::from(task.class == Class::Normal);
            self.contexts[index].task = Some(task);
            self.contexts[index].is_in_round = true;
            self.round.push_back(index);
        }
        self.bell.take_woken(|index| {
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
        let Context { task, waker, is_in_round } = &mut self.contexts[index];
        *is_in_round = false;
        let Some(Task { future, class }) = task else { return };
        let poll = contain(|| future.as_mut().poll(&mut task::Context::from_waker(waker)));
        if poll.is_none_or(|poll| poll.is_ready()) {
            let class = *class;
            let ended = task.take();
            self.vacate(index, class);
            contain(|| drop(ended));
        }
    }

    /// Offers each task of `class` to `send`, until it hands one back. Returns how many it took.
    pub fn send_away(
        &mut self,
        class: Class,
        mut send: impl FnMut(Task) -> Result<(), Task>,
    ) -> u64 {
        let mut sent = 0;
        for index in 0..TASKS_PER_CORE {
            let home = &mut self.contexts[index].task;
            let Some(task) = home.take_if(|task| task.class == class) else { continue };
            if let Err(task) = send(task) {
                *home = Some(task);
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
        self.receiver.close(|parcel| _ = contain(|| drop(parcel)));
        for class in [Class::Normal, Class::Exclusive] {
            self.send_away(class, |task| {
                contain(|| drop(task));
                Ok(())
            });
        }
    }
}
