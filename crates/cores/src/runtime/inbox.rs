//! How tasks reach a core: one word of state, and a ring with a cache line per task.
//!
//! The word is the core's load and the ring's tail at once, so one compare-and-swap admits a task
//! and claims its slot. The receiver polls only the next slot and never writes to the ring. A
//! general queue would move its own tail and a "slot is free" mark between cores as well.
//!
//! Invariant: the count in the word is the tickets issued less the tasks that have left, and only a
//! task that was taken can leave. Tasks are taken in ticket order. So while the count is below the
//! ring's size, the last task in the next ticket's slot has been taken.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam::utils::CachePadded;

use super::packed_task::PackedTask;
use super::{Class, TASKS_PER_CORE};

const COUNT: u64 = 0xffff;
const RESERVED: u64 = 1 << 16;
const CLOSED: u64 = 1 << 17;
/// Tickets are the top half of the word, so they wrap without a carry into the rest.
const TICKET: u64 = 1 << 32;

#[repr(C, align(64))]
struct Slot {
    /// One more than the ticket of the last task written here.
    stamp: AtomicU32,
    packed: UnsafeCell<MaybeUninit<PackedTask>>,
}

const _: () = assert!(size_of::<Slot>() == 64);
const _: () = assert!(TASKS_PER_CORE.is_power_of_two() && TASKS_PER_CORE as u64 <= COUNT);

// SAFETY: a packed task is `Send`, and tickets and stamps give `packed` to one thread at a time.
unsafe impl Sync for Slot {}

pub(super) struct Inbox {
    state: CachePadded<AtomicU64>,
    slots: [Slot; TASKS_PER_CORE],
}

pub(super) struct Receiver {
    inbox: Arc<Inbox>,
    next_ticket: u32,
    /// Tasks that were taken and have not left.
    resident: usize,
}

pub(super) fn inbox() -> (Arc<Inbox>, Receiver) {
    starting_at(0)
}

fn starting_at(ticket: u32) -> (Arc<Inbox>, Receiver) {
    let slot = |_| Slot { stamp: ticket.into(), packed: MaybeUninit::uninit().into() };
    let state = AtomicU64::new(u64::from(ticket) * TICKET).into();
    let inbox = Arc::new(Inbox { state, slots: std::array::from_fn(slot) });
    (inbox.clone(), Receiver { inbox, next_ticket: ticket, resident: 0 })
}

impl Inbox {
    /// Tasks on this core or on their way to it.
    pub fn tasks(&self) -> usize {
        (self.state.load(Relaxed) & COUNT) as usize
    }

    /// Hands the task back if the core is full, closed, or reserved and the class is normal.
    pub fn push(&self, class: Class, packed: PackedTask) -> Result<(), PackedTask> {
        let barred = if class == Class::Normal { CLOSED | RESERVED } else { CLOSED };
        let admit = |state: u64| {
            let has_room = state & COUNT < TASKS_PER_CORE as u64;
            (has_room && state & barred == 0).then(|| state.wrapping_add(TICKET + 1))
        };
        // `SeqCst` is for `Notifier::notify`, which follows.
        let Ok(state) = self.state.fetch_update(SeqCst, Acquire, admit) else { return Err(packed) };
        let ticket = (state / TICKET) as u32;
        let slot = self.slot(ticket);
        // SAFETY: only we hold this ticket. By the invariant the slot's last task was read before
        // a `leave`, whose Release our swap has acquired. The receiver waits for the stamp.
        unsafe { slot.packed.get().write(MaybeUninit::new(packed)) };
        slot.stamp.store(ticket.wrapping_add(1), Release);
        Ok(())
    }

    /// Bars normal tasks, or admits them again.
    pub fn set_reserved(&self, is_reserved: bool) {
        if is_reserved {
            self.state.fetch_or(RESERVED, SeqCst);
        } else {
            self.state.fetch_and(!RESERVED, SeqCst);
        }
    }

    fn slot(&self, ticket: u32) -> &Slot {
        &self.slots[ticket as usize % TASKS_PER_CORE]
    }
}

impl Receiver {
    /// The task goes on counting against the core until `leave`.
    pub fn take(&mut self) -> Option<PackedTask> {
        let slot = self.inbox.slot(self.next_ticket);
        let stamp = self.next_ticket.wrapping_add(1);
        if slot.stamp.load(Acquire) != stamp {
            return None;
        }
        self.next_ticket = stamp;
        self.resident += 1;
        // SAFETY: the stamp shows that this ticket's task is written. There is one receiver and
        // it has moved on, so the task is read once. No sender gets the slot before a `leave`.
        Some(unsafe { slot.packed.get().read().assume_init() })
    }

    pub fn leave(&mut self) {
        self.resident = self.resident.checked_sub(1).expect("only a task that was taken can leave");
        self.inbox.state.fetch_sub(1, Release);
    }

    /// Whether a task was admitted and not yet taken. Its sender may still be writing it.
    pub fn expects_more(&self) -> bool {
        (self.inbox.state.load(SeqCst) / TICKET) as u32 != self.next_ticket
    }

    /// Admits no more, and passes on all that were admitted and not yet taken.
    pub fn close(&mut self, mut each: impl FnMut(PackedTask)) {
        self.inbox.state.fetch_or(CLOSED, SeqCst);
        while self.expects_more() {
            match self.take() {
                Some(packed) => {
                    self.leave();
                    each(packed);
                }
                None => std::thread::yield_now(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures_lite::future::block_on;

    use super::*;
    use crate::runtime::task::Task;

    fn idle() -> PackedTask {
        Task::new(Class::Normal, async {}).into()
    }

    #[test]
    fn a_task_counts_until_it_leaves() {
        let (inbox, mut receiver) = inbox();
        let fill = || (0..).take_while(|_| inbox.push(Class::Normal, idle()).is_ok()).count();
        assert_eq!((fill(), inbox.tasks()), (TASKS_PER_CORE, TASKS_PER_CORE));
        assert!(receiver.take().is_some());
        assert_eq!(fill(), 0);
        receiver.leave();
        assert_eq!(fill(), 1);

        let mut left_over = 0;
        receiver.close(|_| left_over += 1);
        assert_eq!((left_over, fill(), inbox.tasks()), (TASKS_PER_CORE, 0, 0));
    }

    #[test]
    fn a_reserved_core_bars_only_normal_tasks() {
        let (inbox, mut receiver) = inbox();
        let admits = |class| inbox.push(class, idle()).is_ok();
        inbox.set_reserved(true);
        assert_eq!((admits(Class::Normal), admits(Class::Exclusive)), (false, true));
        inbox.set_reserved(false);
        assert!(admits(Class::Normal));
        receiver.close(drop);
    }

    #[test]
    fn each_senders_tasks_arrive_once_and_in_order_while_tickets_wrap() {
        const EACH: usize = if cfg!(miri) { 300 } else { 5_000 };
        let (inbox, mut receiver) = starting_at(u32::MAX - 100);
        let seen = Arc::new(Mutex::new([0; 2]));
        let send = |sender: usize| {
            for number in 0..EACH {
                let seen = seen.clone();
                let future = async move {
                    let next = &mut seen.lock().unwrap()[sender];
                    *next += usize::from(*next == number);
                };
                let mut packed = PackedTask::new(move || Task::new(Class::Normal, future));
                while let Err(refused) = inbox.push(Class::Normal, packed) {
                    packed = refused;
                    std::thread::yield_now();
                }
            }
        };
        std::thread::scope(|threads| {
            threads.spawn(|| send(0));
            threads.spawn(|| send(1));
            for _ in 0..2 * EACH {
                let packed = loop {
                    match receiver.take() {
                        Some(packed) => break packed,
                        None => std::thread::yield_now(),
                    }
                };
                receiver.leave();
                block_on(packed.unpack().future);
            }
        });
        assert_eq!((*seen.lock().unwrap(), receiver.expects_more()), ([EACH; 2], false));
    }
}
