//! What a connection can wait for, and the lists of those that do.

use tessera_steering::{LaneId, Layout, Priority};

use crate::batch::ConnectionId;
use crate::router::Blocked;

/// What keeps a connection's next request from being taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It has not arrived in full.
    #[default]
    Input,
    /// Earlier requests must be answered, or their replies sent.
    Replies,
    /// The batch for its owner is full and cannot leave yet, or earlier batches must be answered.
    Lane(LaneId),
    /// A partition that it needs is changing owner.
    Move,
    /// Too many of this reactor's requests are waiting in backlogs for it to add a value.
    Congestion,
    /// Too many large values are half received or half sent.
    Transit,
    /// Eviction has yet to free the blocks for its value, or sweeping a place for its prefix flush.
    /// The shard says when to try again.
    Memory,
    /// It has had its share of this turn.
    NextTurn,
    /// Its priority has used up its time budget.
    Budget(Priority),
    /// It is moving to another reactor.
    Migration,
    /// Nothing: it stands in the queue to go on.
    Queued,
    /// There will be no further request.
    Forever,
}

impl From<Blocked> for Wait {
    #[inline]
    fn from(blocked: Blocked) -> Self {
        match blocked {
            Blocked::Lane(lane) => Self::Lane(lane),
            Blocked::Move => Self::Move,
            Blocked::Congestion => Self::Congestion,
            Blocked::Origin => Self::Replies,
        }
    }
}

/// Each list is first come, first served.
#[derive(Default)]
pub(super) struct WaitLists {
    pub queued: Vec<ConnectionId>,
    next_turn: Vec<ConnectionId>,
    memory: Vec<ConnectionId>,
    transit: Vec<ConnectionId>,
    moving: Vec<ConnectionId>,
    congestion: Vec<ConnectionId>,
    by_priority: [Vec<ConnectionId>; 2],
    by_lane: Vec<Vec<ConnectionId>>,
}

/// The one match that serves both kinds of reference.
macro_rules! list_for {
    ($lists:expr, $wait:expr, $($borrow:tt)+) => {
        match $wait {
            Wait::Input | Wait::Replies | Wait::Migration | Wait::Forever => None,
            Wait::Queued => Some($($borrow)+ $lists.queued),
            Wait::NextTurn => Some($($borrow)+ $lists.next_turn),
            Wait::Memory => Some($($borrow)+ $lists.memory),
            Wait::Transit => Some($($borrow)+ $lists.transit),
            Wait::Move => Some($($borrow)+ $lists.moving),
            Wait::Congestion => Some($($borrow)+ $lists.congestion),
            Wait::Budget(priority) => Some($($borrow)+ $lists.by_priority[priority as usize]),
            Wait::Lane(lane) => Some($($borrow)+ $lists.by_lane[lane.index()]),
        }
    };
}

impl WaitLists {
    pub fn new(layout: Layout) -> Self {
        Self { by_lane: layout.all().map(|_| Vec::new()).collect(), ..Self::default() }
    }

    /// Empty for a wait that has no list, because the connection's own events end it.
    #[inline(always)]
    pub fn get(&self, wait: Wait) -> &[ConnectionId] {
        list_for!(self, wait, &).map_or(&[], Vec::as_slice)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, wait: Wait) -> Option<&mut Vec<ConnectionId>> {
        list_for!(self, wait, &mut)
    }
}
