//! The loop of one seat's thread. A turn polls one task, and a round gives each runnable task a turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use crossbeam::sync::Parker;

use super::Class;
use super::contexts::Contexts;
use super::control::Control;
use super::meter::LoadMeter;
use super::packed_task::PackedTask;
use super::task::Task;
use super::time::Timers;
use crate::SeatState;

/// How often a thread that should be empty looks for room elsewhere, if its tasks all wait.
const RETRY_MOVES: Duration = Duration::from_millis(10);

pub(super) struct Worker {
    pub seat: usize,
    pub control: Arc<Control>,
    pub contexts: Contexts,
    pub meter: Arc<LoadMeter>,
    pub parker: Parker,
    pub spin: Duration,
}

impl Worker {
    pub fn run(mut self) {
        let timers = Timers::of_this_thread();
        let mut revision = 0;
        let mut now = Instant::now();
        let mut last_busy = now;
        while !self.control.dispatcher.is_stopping() {
            timers.wake_due(now);
            let runnable = self.contexts.begin_round();
            // `now` is from before the tasks came, so that none waits for the clock to be read.
            self.meter.record(runnable, now);
            // After `begin_round`: the plan that makes room for an exclusive task precedes it.
            let has_core = self.follow_plan(&mut revision);
            if runnable > 0 {
                self.contexts.run_next();
                while !self.contexts.is_round_over() && !self.control.dispatcher.is_stopping() {
                    self.follow_plan(&mut revision);
                    self.contexts.run_next();
                }
                now = Instant::now();
                last_busy = now;
            } else {
                if !has_core || now - last_busy >= self.spin {
                    self.sleep(timers.next_due());
                }
                now = Instant::now();
            }
        }
    }

    /// Moves the tasks that should not be here, and answers a recall. True if we have a core to use.
    fn follow_plan(&mut self, seen_revision: &mut u64) -> bool {
        let state = self.control.core_source.state(self.seat);
        let is_granted = matches!(state, SeatState::Granted { .. });
        let is_recalled = matches!(state, SeatState::Recalled { .. });
        if is_recalled {
            self.control.replan();
        }
        let revision = self.control.revision.load(Acquire);
        let has_changed = std::mem::replace(seen_revision, revision) != revision;
        if !is_granted && (has_changed || is_recalled) {
            self.move_exclusive_task();
        }
        if self.has_misplaced_tasks() {
            self.move_misplaced_tasks();
        } else if has_changed {
            self.even_out();
        }
        if is_recalled {
            self.control.core_source.release(self.seat);
        }
        is_granted && (self.is_in_pool() || self.contexts.has(Class::Exclusive))
    }

    fn is_in_pool(&self) -> bool {
        self.control.dispatcher.pool.load(Acquire) >> self.seat & 1 == 1
    }

    fn has_misplaced_tasks(&self) -> bool {
        self.contexts.has(Class::Normal) && !self.is_in_pool()
    }

    /// Those for which the pool has no room stay, and go on running here.
    fn move_misplaced_tasks(&mut self) {
        self.move_tasks(Class::Normal, |control, packed| control.dispatcher.place(packed));
    }

    /// Without this, a core that was added would not relieve the others of their lasting tasks.
    fn even_out(&mut self) {
        let seat = self.seat;
        self.move_tasks(Class::Normal, |control, packed| {
            match control.dispatcher.emptier_than(seat) {
                Some(worker) => worker.send(Class::Normal, packed),
                None => Err(packed),
            }
        });
    }

    fn move_exclusive_task(&mut self) {
        let seat = self.seat;
        self.move_tasks(Class::Exclusive, |control, packed| control.move_exclusive(seat, packed));
    }

    fn move_tasks(
        &mut self,
        class: Class,
        send: impl Fn(&Control, PackedTask) -> Result<(), PackedTask>,
    ) {
        let send = |task: Task| send(&self.control, task.into()).map_err(PackedTask::unpack);
        let moved = self.contexts.move_tasks(class, send);
        if moved > 0 {
            self.control.moved.fetch_add(moved, Relaxed);
        }
    }

    fn sleep(&self, next_timer: Option<Instant>) {
        let retry = self.has_misplaced_tasks().then(|| Instant::now() + RETRY_MOVES);
        let until = next_timer.into_iter().chain(retry).min();
        let notifier = &self.control.dispatcher.workers[self.seat].notifier;
        notifier.sleep(&self.parker, until, || self.contexts.expects_more());
    }
}
