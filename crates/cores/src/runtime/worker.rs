//! The loop of one seat's thread. A turn polls one task, and a round gives each runnable task a turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use crossbeam::sync::Parker;

use super::Class;
use super::contexts::Contexts;
use super::control::Control;
use super::meter::Meter;
use super::parcel::Parcel;
use super::task::Task;
use super::time::Timers;
use crate::SeatState;

/// How often a thread that should be empty looks for room elsewhere, if its tasks all wait.
const RETRY_MOVES: Duration = Duration::from_millis(10);

pub(super) struct Worker {
    pub seat: usize,
    pub control: Arc<Control>,
    pub contexts: Contexts,
    pub meter: Arc<Meter>,
    pub parker: Parker,
    pub spin: Duration,
}

impl Worker {
    pub fn run(mut self) {
        let timers = Timers::of_this_thread();
        let mut revision = 0;
        let mut now = Instant::now();
        let mut last_busy = now;
        while !self.control.placement.is_stopping() {
            timers.wake_due(now);
            let runnable = self.contexts.begin_round();
            // `now` is from before the tasks came, so that none waits for the clock to be read.
            self.meter.record(runnable, now);
            // After `begin_round`: the plan that makes room for an exclusive task precedes it.
            let has_core = self.follow_plan(&mut revision);
            if runnable > 0 {
                self.contexts.run_next();
                while !self.contexts.is_round_over() && !self.control.placement.is_stopping() {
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
        let state = self.control.supply.state(self.seat);
        let is_granted = matches!(state, SeatState::Granted { .. });
        let is_recalled = matches!(state, SeatState::Recalled { .. });
        if is_recalled {
            self.control.replan();
        }
        let revision = self.control.revision.load(Acquire);
        let is_news = std::mem::replace(seen_revision, revision) != revision;
        if !is_granted && (is_news || is_recalled) {
            self.move_exclusive_task();
        }
        if self.has_strays() {
            self.move_strays();
        } else if is_news {
            self.even_out();
        }
        if is_recalled {
            self.control.supply.release(self.seat);
        }
        is_granted && (self.is_in_pool() || self.contexts.has(Class::Exclusive))
    }

    fn is_in_pool(&self) -> bool {
        self.control.placement.pool.load(Acquire) >> self.seat & 1 == 1
    }

    fn has_strays(&self) -> bool {
        self.contexts.has(Class::Normal) && !self.is_in_pool()
    }

    /// Those for which the pool has no room stay, and go on running here.
    fn move_strays(&mut self) {
        self.send_away(Class::Normal, |control, parcel| control.placement.place(parcel));
    }

    /// Without this, a core that was added would not relieve the others of their lasting tasks.
    fn even_out(&mut self) {
        let seat = self.seat;
        self.send_away(Class::Normal, |control, parcel| {
            match control.placement.emptier_than(seat) {
                Some(door) => door.send(Class::Normal, parcel),
                None => Err(parcel),
            }
        });
    }

    fn move_exclusive_task(&mut self) {
        let seat = self.seat;
        self.send_away(Class::Exclusive, |control, parcel| control.move_exclusive(seat, parcel));
    }

    fn send_away(&mut self, class: Class, send: impl Fn(&Control, Parcel) -> Result<(), Parcel>) {
        let send = |task: Task| send(&self.control, task.into()).map_err(Parcel::unpack);
        let moved = self.contexts.send_away(class, send);
        if moved > 0 {
            self.control.moved.fetch_add(moved, Relaxed);
        }
    }

    fn sleep(&self, next_timer: Option<Instant>) {
        let retry = self.has_strays().then(|| Instant::now() + RETRY_MOVES);
        let until = next_timer.into_iter().chain(retry).min();
        let bell = &self.control.placement.doors[self.seat].bell;
        bell.sleep(&self.parker, until, || self.contexts.expects_more());
    }
}
