//! What a reactor does when a turn leaves it with nothing to do.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Spin briefly while that pays, then sleep.
    Adaptive,
    Eventfd,
    BusyPoll,
}

impl Mode {
    pub const NAMED: &[(&str, Self)] =
        &[("adaptive", Self::Adaptive), ("eventfd", Self::Eventfd), ("busy-poll", Self::BusyPoll)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    Spin,
    /// Spin, but offer the CPU to other threads first.
    Yield,
    Sleep,
}

/// What a turn did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    None,
    Local,
    /// A batch went to a peer or came from one.
    Steered,
}

/// What ends an idle period after steered work. The two are judged apart: an answer is sure to
/// come, and comes soon even when requests are rare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Answer,
    Request,
}

/// Spinning goes on until this many idle periods in a row have outlasted it.
const FULL_CONFIDENCE: u8 = 4;

pub struct Idler {
    /// The mode that applies now.
    mode: Mode,
    mode_unless_parked: Mode,
    is_parked: bool,
    spin_ns: u64,
    /// There are more reactors than CPUs, so a spinner may keep out the very peer it waits for.
    oversubscribed: bool,
    /// Another thread wants this reactor's CPU, so spinning would only use up its share.
    shares_cpu: bool,
    /// When the latest turn with work ended, if the next work depends on a peer.
    idle_since: Option<(u64, Awaited)>,
    /// Indexed by [`Awaited`].
    confidence: [u8; 2],
}

impl Idler {
    pub fn new(mode: Mode, spin_us: u32, oversubscribed: bool) -> Self {
        let spin_ns = u64::from(spin_us) * 1000;
        let (idle_since, confidence) = (None, [FULL_CONFIDENCE; 2]);
        Self {
            mode,
            mode_unless_parked: mode,
            is_parked: false,
            spin_ns,
            oversubscribed,
            shares_cpu: false,
            idle_since,
            confidence,
        }
    }

    pub fn set_mode(&mut self, mode: Mode, spin_us: u32) {
        let Self { is_parked, shares_cpu, oversubscribed, .. } = *self;
        *self = Self { shares_cpu, ..Self::new(mode, spin_us, oversubscribed) };
        self.set_parked(is_parked);
    }

    pub fn set_cpu_shared(&mut self, shares_cpu: bool) {
        self.shares_cpu = shares_cpu;
    }

    /// A parked reactor has no core to spin on.
    pub fn set_parked(&mut self, is_parked: bool) {
        self.is_parked = is_parked;
        self.mode = if is_parked { Mode::Eventfd } else { self.mode_unless_parked };
    }

    #[inline]
    pub fn after_turn(
        &mut self,
        activity: Activity,
        awaited: Awaited,
        turn_ns: Range<u64>,
    ) -> Idle {
        match self.mode {
            Mode::BusyPoll if self.oversubscribed => Idle::Yield,
            Mode::BusyPoll => Idle::Spin,
            Mode::Adaptive if !(self.oversubscribed || self.shares_cpu) => {
                self.adapt(activity, awaited, turn_ns)
            }
            Mode::Adaptive | Mode::Eventfd => Idle::Sleep,
        }
    }

    /// Spins only around steered work, since the wakeup that it saves is a peer's.
    fn adapt(&mut self, activity: Activity, awaited: Awaited, turn_ns: Range<u64>) -> Idle {
        if activity != Activity::None {
            // Idle periods are judged while sleeping too, which is how spinning comes back.
            if let Some((since_ns, awaited)) = self.idle_since {
                let paid = turn_ns.start.saturating_sub(since_ns) <= self.spin_ns;
                let confidence = &mut self.confidence[awaited as usize];
                *confidence = if paid {
                    FULL_CONFIDENCE.min(*confidence + 1)
                } else {
                    confidence.saturating_sub(1)
                };
            }
            let has_peer = activity == Activity::Steered || awaited == Awaited::Answer;
            self.idle_since = has_peer.then_some((turn_ns.end, awaited));
        }
        let pays = |(since_ns, awaited): (u64, Awaited)| {
            self.confidence[awaited as usize] > 0 && turn_ns.end < since_ns + self.spin_ns
        };
        if self.idle_since.is_some_and(pays) { Idle::Spin } else { Idle::Sleep }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(idler: &mut Idler, activity: Activity, us: u64) -> Idle {
        idler.after_turn(activity, Awaited::Request, us * 1000..us * 1000)
    }

    #[test]
    fn each_mode_after_steered_work() {
        for (mode, oversubscribed, expected) in [
            (Mode::Adaptive, false, Idle::Spin),
            (Mode::Adaptive, true, Idle::Sleep),
            (Mode::Eventfd, false, Idle::Sleep),
            (Mode::BusyPoll, false, Idle::Spin),
            (Mode::BusyPoll, true, Idle::Yield),
        ] {
            let mut idler = Idler::new(mode, 50, oversubscribed);
            assert_eq!(
                at(&mut idler, Activity::Steered, 0),
                expected,
                "{mode:?}, {oversubscribed}"
            );
        }
    }

    #[test]
    fn a_parked_reactor_sleeps_in_any_mode() {
        let idler = &mut Idler::new(Mode::Adaptive, 50, false);
        idler.set_parked(true);
        idler.set_mode(Mode::BusyPoll, 50);
        assert_eq!(at(idler, Activity::Steered, 0), Idle::Sleep);
        idler.set_parked(false);
        assert_eq!(at(idler, Activity::None, 1000), Idle::Spin);
    }

    #[test]
    fn adaptive_spins_briefly_and_only_while_it_pays() {
        let idler = &mut Idler::new(Mode::Adaptive, 50, false);
        assert_eq!(at(idler, Activity::Local, 0), Idle::Sleep);
        assert_eq!(at(idler, Activity::Steered, 10), Idle::Spin);
        assert_eq!(at(idler, Activity::None, 59), Idle::Spin);
        assert_eq!(at(idler, Activity::None, 60), Idle::Sleep);

        let sparse = [1000, 2000, 3000, 4000].map(|us| at(idler, Activity::Steered, us));
        assert_eq!(sparse, [Idle::Spin, Idle::Spin, Idle::Spin, Idle::Sleep]);
        assert_eq!(at(idler, Activity::Steered, 4020), Idle::Spin);
    }

    #[test]
    fn with_rare_requests_adaptive_spins_only_for_answers() {
        let idler = &mut Idler::new(Mode::Adaptive, 50, false);
        let request = |us: u64| {
            let sent = idler.after_turn(Activity::Steered, Awaited::Answer, us * 1000..us * 1000);
            [sent, at(idler, Activity::Steered, us + 30)]
        };
        let rests = [0, 1000, 2000, 3000, 4000, 5000].map(request);
        assert_eq!(rests[4..], [[Idle::Spin, Idle::Sleep]; 2]);
    }
}
