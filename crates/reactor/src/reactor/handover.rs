//! Giving connections away after a resize, a few in each turn.
//!
//! It goes through the lively ones first, then through the quiet, and gives an even share of each.

use tessera_steering::ReactorId;

use super::{Arrival, Reactor};
use crate::connection::ConnectionId;
use crate::server::Server;

const IDS_PER_TURN: usize = 512;
const DEPARTURES_AT_ONCE: usize = 32;
/// A connection that has been read from within so many windows is lively.
const LIVELY_WINDOWS: u32 = 5;

pub(super) struct Handover {
    /// `None` for all, however many the others have.
    share: Option<f64>,
    /// A connection leaves whenever this reaches one.
    owed: f64,
    is_at_lively: bool,
    next_index: usize,
}

impl Handover {
    pub fn of_all() -> Self {
        Self { share: None, owed: 0.5, is_at_lively: true, next_index: 0 }
    }

    /// What a reactor has beyond the mean.
    pub fn of_surplus(server: &Server, reactor: ReactorId) -> Self {
        let (active, count) = (server.crew.active(), |one| server.roster.connections(one));
        let mean = (0..active).map(ReactorId).map(count).sum::<u32>() / u32::from(active);
        let own = count(reactor);
        let share = f64::from(own.saturating_sub(mean)) / f64::from(own.max(1));
        Self { share: Some(share), ..Self::of_all() }
    }
}

impl Reactor {
    /// False once it is through.
    pub(super) fn hand_over_connections(&mut self, handover: &mut Handover) -> bool {
        if !self.server.options.scheduling.can_move {
            return false;
        }
        for _ in 0..IDS_PER_TURN {
            if self.departures.len() >= DEPARTURES_AT_ONCE {
                // The end of each departure brings a turn.
                return true;
            }
            if handover.next_index >= self.connections.id_limit() {
                handover.next_index = 0;
                if !std::mem::take(&mut handover.is_at_lively) {
                    return false;
                }
            }
            self.offer(handover);
            handover.next_index += 1;
        }
        self.must_go_on = true;
        true
    }

    fn offer(&mut self, handover: &mut Handover) {
        let id = ConnectionId(handover.next_index as u32);
        let Some((_, connection)) = self.connections.within(id.index()..id.index() + 1).next()
        else {
            return;
        };
        let is_lively = connection.usage.windows_since_read(self.meter.epoch) < LIVELY_WINDOWS;
        // One that wakes up between the two passes must not be left behind.
        let is_due = is_lively == handover.is_at_lively || (is_lively && handover.share.is_none());
        let (server, roster) = (&*self.server, &self.server.roster);
        if !is_due || !connection.can_move() || connection.is_pinned(&server.options) {
            return;
        }
        handover.owed += handover.share.unwrap_or(1.0);
        if handover.owed >= 1.0 {
            handover.owed -= 1.0;
            let to = roster.emptiest(0..server.crew.active());
            let evens_out = roster.connections(to) + 1 < roster.connections(self.id());
            if to != self.id() && (evens_out || handover.share.is_none()) {
                self.depart(id, to, Arrival::Moved);
            }
        }
    }
}
