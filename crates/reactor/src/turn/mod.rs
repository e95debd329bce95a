//! What every part of a reactor is handed while it works: the clock, the counters, and the ways to
//! reach the driver and the other reactors.

mod action;
mod budget;
mod clock;
mod counters;
mod histogram;
mod stopwatch;

use tessera_flash::Io;
use tessera_protocol::EventKinds;
use tessera_steering::{Activity, Mailboxes, Priority, ReactorId};

pub(crate) use self::action::DiskPurpose;
pub use self::action::{Action, DiskOperation, Socket};
pub(crate) use self::budget::Budgets;
pub(crate) use self::clock::Clock;
pub(crate) use self::counters::{Counter, Counters};
pub use self::histogram::Histogram;
pub use self::stopwatch::Durations;
use self::stopwatch::Stopwatch;
use crate::batch::ConnectionId;
use crate::shared::{Options, Watchers};

/// When a part needs its next turn, even if no socket and no peer has anything for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due(u64);

impl Due {
    pub const NOW: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn at(time_ns: u64) -> Self {
        Self(time_ns)
    }

    #[inline]
    pub fn now_if(has_work: bool) -> Self {
        if has_work { Self::NOW } else { Self::NEVER }
    }

    #[inline]
    pub fn ns(self) -> u64 {
        self.0
    }
}

pub(crate) struct Turn {
    pub clock: Clock,
    pub counters: Counters,
    /// `None` if no listener has high priority.
    pub budgets: Option<Box<Budgets>>,
    /// `None` unless the metrics need histograms of durations.
    pub stopwatch: Option<Box<Stopwatch>>,
    id: ReactorId,
    reactors: u16,
    activity: Activity,
    actions: Vec<Action>,
    /// The peers that have been sent a control message, and may have to be woken for it.
    posted_to: Vec<ReactorId>,
    /// For messages whose whole purpose is that their receiver takes a turn.
    wakeups: Mailboxes<()>,
    /// The driver has more input, or this reactor has woken itself.
    needs_another: bool,
}

impl Turn {
    pub fn new(options: &Options, id: ReactorId, wakeups: Mailboxes<()>) -> Self {
        Self {
            clock: Clock::new(options.started),
            counters: Counters::default(),
            budgets: options.has_priorities().then(|| Budgets::new(options, id).into()),
            stopwatch: options.is_timed.then(Box::default),
            id,
            reactors: options.reactors(),
            activity: Activity::None,
            actions: Vec::new(),
            posted_to: Vec::new(),
            wakeups,
            needs_another: false,
        }
    }

    /// If a new second has begun, gives the second of the last turn.
    #[inline(always)]
    pub fn begin(&mut self, now_ns: u64) -> Option<u32> {
        (self.activity, self.needs_another) = (Activity::None, false);
        self.clock.advance(now_ns)
    }

    #[inline(always)]
    pub fn end(&mut self, now_ns: u64) {
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.end_turn(self.clock.ns..now_ns, self.activity != Activity::None);
        }
    }

    /// The id of this reactor.
    #[inline(always)]
    pub fn id(&self) -> ReactorId {
        self.id
    }

    #[inline(always)]
    pub fn activity(&self) -> Activity {
        self.activity
    }

    #[inline(always)]
    pub fn record_activity(&mut self, activity: Activity) {
        self.activity = self.activity.max(activity);
    }

    /// Only for code that runs because there are priorities.
    pub fn budgets(&mut self) -> &mut Budgets {
        self.budgets.as_mut().expect("only a reactor with priorities gets here")
    }

    /// Asks the driver to do something once the turn's work is done.
    #[inline(always)]
    pub fn ask_driver(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn ask_disk(&mut self, io: Io, purpose: DiskPurpose) {
        self.ask_driver(Action::Disk(Box::new(DiskOperation { io, purpose })));
    }

    /// Sends a control message. A reactor may send one to itself.
    pub fn post<M>(&mut self, mailboxes: &Mailboxes<M>, to: ReactorId, message: M) {
        mailboxes.deliver(to, message);
        self.posted_to.extend((to != self.id).then_some(to));
    }

    /// This reactor gets one too.
    pub fn post_to_all<M>(&mut self, mailboxes: &Mailboxes<M>, message: impl Fn() -> M) {
        (0..self.reactors).for_each(|to| self.post(mailboxes, ReactorId(to), message()));
    }

    /// Makes a reactor take another turn.
    pub fn wake(&mut self, reactor: ReactorId) {
        if reactor == self.id {
            self.needs_another = true;
        } else {
            self.wakeups.deliver(reactor, ());
            self.posted_to.push(reactor);
        }
    }

    /// Passes lines to the watchers that want them, whichever reactors serve those.
    pub fn publish_events<'a>(
        &mut self,
        watchers: &Watchers,
        events: impl Iterator<Item = (EventKinds, &'a [u8])>,
    ) {
        let time = (self.clock.unix_seconds, self.clock.microseconds());
        watchers.publish(events, time, |reactor| self.wake(reactor));
    }

    /// Takes the time that the pending sends will cost out of their priorities' budgets.
    #[inline]
    pub fn charge_for_sends(&mut self, priority_of: impl Fn(ConnectionId) -> Priority) {
        let Some(budgets) = &mut self.budgets else { return };
        for action in &self.actions {
            if let Action::Send { id, outbound, .. } = action {
                budgets.charge_send(priority_of(*id), outbound.unsent_bytes());
            }
        }
    }

    #[inline]
    pub fn take_posted_to(&mut self) -> Option<ReactorId> {
        self.posted_to.pop()
    }

    #[inline]
    pub fn hand_out(&mut self, actions: &mut Vec<Action>) {
        actions.append(&mut self.actions);
    }

    /// The driver knows of input that it has not reported yet.
    #[inline]
    pub fn expect_input(&mut self) {
        self.needs_another = true;
    }

    /// At the latest, that is when the next second begins.
    #[inline]
    pub fn next_turn(&self) -> Due {
        // The driver's reports of finished actions can lead to further actions and messages.
        let has_work = self.needs_another
            || !self.actions.is_empty()
            || !self.posted_to.is_empty()
            || self.budgets.as_ref().is_some_and(|budgets| budgets.has_skipped_a_pass());
        if has_work { Due::NOW } else { Due::at(self.clock.next_second_ns) }
    }
}
