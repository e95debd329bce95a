//! How the lanes between reactors are numbered.

use crate::ReactorId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    High,
    #[default]
    Normal,
}

/// The rings to one reactor at one priority. Lanes of high priority have the lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneId(u32);

/// Without priorities there is one lane to each reactor, which both priorities name.
#[derive(Clone, Copy)]
pub struct Layout {
    reactors: u32,
    first_normal: u32,
}

impl Priority {
    pub const BOTH: [Self; 2] = [Self::High, Self::Normal];
}

impl LaneId {
    #[inline]
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Layout {
    pub fn new(reactors: u16, has_priorities: bool) -> Self {
        let reactors = reactors.into();
        Self { reactors, first_normal: if has_priorities { reactors } else { 0 } }
    }

    /// A reactor that does not exist gives a lane that does not.
    #[inline(always)]
    pub fn lane(self, to: ReactorId, priority: Priority) -> LaneId {
        LaneId(u32::from(to.0) + self.first_normal * priority as u32)
    }

    #[inline]
    pub fn reactor(self, lane: LaneId) -> ReactorId {
        ReactorId(lane.0.checked_sub(self.reactors).unwrap_or(lane.0) as u16)
    }

    #[inline]
    pub fn priority(self, lane: LaneId) -> Priority {
        if lane.0 < self.first_normal { Priority::High } else { Priority::Normal }
    }

    /// The id by which the reactor at the other end knows this lane of `near`.
    #[inline]
    pub fn reverse(self, lane: LaneId, near: ReactorId) -> LaneId {
        self.lane(near, self.priority(lane))
    }

    #[inline]
    pub fn lanes_to(self, to: ReactorId) -> impl Iterator<Item = LaneId> {
        let [high, normal] = Priority::BOTH.map(|priority| self.lane(to, priority));
        (high != normal).then_some(high).into_iter().chain([normal])
    }

    /// High priority first.
    #[inline]
    pub fn all(self) -> impl Iterator<Item = LaneId> {
        (0..self.first_normal + self.reactors).map(LaneId)
    }

    pub(crate) fn reactors(self) -> u16 {
        self.reactors as u16
    }
}
