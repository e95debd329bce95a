//! What a reactor does when a turn leaves it with nothing to do.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Spin briefly while that pays, then sleep.
    Adaptive,
    Eventfd,
    BusyPoll,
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

/// Spinning goes on until this many pauses in a row have outlasted it.
const FULL_CONFIDENCE: u8 = 4;

pub struct Idler {
    mode: Mode,
    spin_ns: u64,
    /// There are more reactors than CPUs, so a spinner may keep out the very peer it waits for.
    crowded: bool,
    /// When the latest turn with work ended, if that work was steered.
    steered_at_ns: Option<u64>,
    confidence: u8,
}

impl Idler {
    pub fn new(mode: Mode, spin_us: u32, crowded: bool) -> Self {
        let spin_ns = u64::from(spin_us) * 1000;
        Self { mode, spin_ns, crowded, steered_at_ns: None, confidence: FULL_CONFIDENCE }
    }

    pub fn after_turn(&mut self, activity: Activity, began_ns: u64, ended_ns: u64) -> Idle {
        match self.mode {
            Mode::BusyPoll if self.crowded => Idle::Yield,
            Mode::BusyPoll => Idle::Spin,
            Mode::Adaptive if !self.crowded => self.adapt(activity, began_ns, ended_ns),
            Mode::Adaptive | Mode::Eventfd => Idle::Sleep,
        }
    }

    /// Spins only after steered work, since the wakeup that it saves is a peer's.
    fn adapt(&mut self, activity: Activity, began_ns: u64, ended_ns: u64) -> Idle {
        if activity != Activity::None {
            // Pauses are judged while sleeping too, which is how spinning comes back.
            if let Some(steered_at_ns) = self.steered_at_ns {
                let paid = began_ns.saturating_sub(steered_at_ns) <= self.spin_ns;
                let confidence =
                    if paid { self.confidence + 1 } else { self.confidence.max(1) - 1 };
                self.confidence = confidence.min(FULL_CONFIDENCE);
            }
            self.steered_at_ns = (activity == Activity::Steered).then_some(ended_ns);
        }
        match self.steered_at_ns {
            Some(since) if self.confidence > 0 && ended_ns < since + self.spin_ns => Idle::Spin,
            _ => Idle::Sleep,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(idler: &mut Idler, activity: Activity, us: u64) -> Idle {
        idler.after_turn(activity, us * 1000, us * 1000)
    }

    #[test]
    fn each_mode_after_steered_work() {
        for (mode, crowded, expected) in [
            (Mode::Adaptive, false, Idle::Spin),
            (Mode::Adaptive, true, Idle::Sleep),
            (Mode::Eventfd, false, Idle::Sleep),
            (Mode::BusyPoll, false, Idle::Spin),
            (Mode::BusyPoll, true, Idle::Yield),
        ] {
            let mut idler = Idler::new(mode, 50, crowded);
            assert_eq!(at(&mut idler, Activity::Steered, 0), expected, "{mode:?}, {crowded}");
        }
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
}
