//! Gives connections away after a resize, a few in each turn.
//!
//! It goes through the busy ones first, then through the quiet, and gives an even share of each.

use tessera_steering::ReactorId;

use crate::batch::ConnectionId;
use crate::frontend::{Arrival, Mover};
use crate::shared::Shared;
use crate::turn::{Due, Turn};

const IDS_PER_TURN: usize = 512;
const MIGRATIONS_AT_ONCE: usize = 32;
/// A connection that has been read from within so many windows is busy.
const BUSY_WINDOWS: u32 = 5;

pub(super) struct Handoff {
    /// `None` for all, however many the others have.
    share: Option<f64>,
    /// A connection leaves whenever this reaches one.
    owed: f64,
    is_at_busy: bool,
    next_index: usize,
    awaits_migrations: bool,
}

impl Handoff {
    pub fn of_all() -> Self {
        Self { share: None, owed: 0.5, is_at_busy: true, next_index: 0, awaits_migrations: false }
    }

    /// What a reactor has beyond the mean.
    pub fn of_surplus(shared: &Shared, reactor: ReactorId) -> Self {
        let (active, count) = (shared.active_set.len(), |one| shared.load_table.connections(one));
        let mean = (0..active).map(ReactorId).map(count).sum::<u32>() / u32::from(active);
        let own = count(reactor);
        let share = f64::from(own.saturating_sub(mean)) / f64::from(own.max(1));
        Self { share: Some(share), ..Self::of_all() }
    }

    /// False once it is through.
    pub fn advance(&mut self, shared: &Shared, connections: &mut Mover<'_>, turn: &Turn) -> bool {
        if !shared.options.scheduling.can_move {
            return false;
        }
        for _ in 0..IDS_PER_TURN {
            self.awaits_migrations = connections.migrations_under_way() >= MIGRATIONS_AT_ONCE;
            if self.awaits_migrations {
                break;
            }
            if self.next_index >= connections.id_limit() {
                self.next_index = 0;
                if !std::mem::take(&mut self.is_at_busy) {
                    return false;
                }
            }
            self.offer(ConnectionId(self.next_index as u32), shared, connections, turn);
            self.next_index += 1;
        }
        true
    }

    /// The end of each migration brings a turn by itself.
    pub fn next_turn(&self) -> Due {
        Due::now_if(!self.awaits_migrations)
    }

    fn offer(
        &mut self,
        id: ConnectionId,
        shared: &Shared,
        connections: &mut Mover<'_>,
        turn: &Turn,
    ) {
        if !connections.can_move(id) {
            return;
        }
        let is_busy = connections.windows_since_read(id) < BUSY_WINDOWS;
        // One that wakes up between the two passes must not be left behind.
        let is_due = is_busy == self.is_at_busy || (is_busy && self.share.is_none());
        if !is_due {
            return;
        }
        self.owed += self.share.unwrap_or(1.0);
        if self.owed >= 1.0 {
            self.owed -= 1.0;
            let table = &shared.load_table;
            let to = table.emptiest(0..shared.active_set.len());
            let evens_out = table.connections(to) + 1 < table.connections(turn.id());
            if to != turn.id() && (evens_out || self.share.is_none()) {
                connections.migrate(id, to, Arrival::Moved, turn);
            }
        }
    }
}
