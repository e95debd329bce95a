//! A turn in two parts, for a server that has a listener of high priority.
//!
//! The driver calls [`Reactor::begin_part`] for high priority, reports from those sockets, and does
//! the actions of [`Reactor::finish_high_part`]. Then it begins the normal part, reports from the
//! other sockets, and finishes the turn as usual.

use tessera_policy::Demand;
use tessera_steering::{Priority, ReactorId};

use super::{Action, Reactor};
use crate::connection::{ConnectionId, Wait};
use crate::schedule::{Ration, Rations};

/// A socket takes about this much at once, and its client may never read the rest.
const MAX_SEND_BYTES: usize = 512 << 10;

impl Reactor {
    pub fn has_priorities(&self) -> bool {
        self.rations.is_some()
    }

    pub fn priority(&self, id: ConnectionId) -> Priority {
        self.connections[id].priority
    }

    /// Does the work of this priority that has been waiting. Gives how many reads may follow.
    pub fn begin_part(&mut self, priority: Priority) -> usize {
        self.rations().grant(priority);
        if !self.ration(priority).has_some_left() {
            self.must_go_on = true;
            return 0;
        }
        let half_ns = self.ration(priority).left_ns / 2.0;
        self.serve_peers_down_to(priority, half_ns);
        // One that is turned away again goes to the back.
        for _ in 0..self.ration(priority).waiters.len() {
            if !self.ration(priority).has_some_left() {
                break;
            }
            let id = self.ration(priority).waiters.remove(0);
            self.resume(id);
        }
        self.ration(priority).reads_left()
    }

    /// Appends what the driver is to do. That may concern connections of either priority.
    pub fn finish_high_part(&mut self, actions: &mut Vec<Action>) {
        self.publish_batches();
        self.serve_peers_down_to(Priority::High, 0.0);
        self.work_off();
        self.settle_connections();
        self.hand_out(actions);
    }

    #[inline(never)]
    pub(super) fn take_rationed(&mut self, id: ConnectionId, input: &[u8]) -> usize {
        let priority = self.priority(id);
        // Its socket costs once a turn, in however many buffers its bytes have come.
        let reads = f64::from(!self.connections.has_begun(id));
        if !self.ration(priority).may_overdraw() {
            self.ration(priority).waiters.push(id);
            self.connections[id].wait = Wait::Ration(priority);
            return 0;
        }
        let before = self.connections[id].replies.requests();
        let taken_bytes = self.take_freely(id, input);
        let keys_parsed = f64::from(self.connections[id].replies.requests().wrapping_sub(before));
        let keys_executed = keys_parsed * self.rations().own_share;
        let work = Demand { reads, bytes: taken_bytes as f64, keys_parsed, keys_executed };
        self.rations().charge_read(priority, work);
        taken_bytes
    }

    #[inline(never)]
    pub(super) fn serve_peers_rationed(&mut self) {
        Priority::BOTH.into_iter().for_each(|priority| self.serve_peers_down_to(priority, 0.0));
    }

    /// Call before the reactor's actions are handed out.
    #[inline(never)]
    pub(super) fn charge_for_sends(&mut self) {
        let rations = self.rations.as_mut().expect(HAS_PRIORITIES);
        for action in &self.actions {
            if let Action::Send { id, outbound, .. } = action {
                let bytes = outbound.unsent_bytes().min(MAX_SEND_BYTES);
                rations.charge_bytes(self.connections[*id].priority, bytes);
            }
        }
        self.must_go_on |= rations.by_priority.iter().any(|ration| !ration.waiters.is_empty());
    }

    pub(super) fn ration(&mut self, priority: Priority) -> &mut Ration {
        &mut self.rations().by_priority[priority as usize]
    }

    fn serve_peers_down_to(&mut self, priority: Priority, floor_ns: f64) {
        let (reactors, mut passed_over) = (self.server.reactors() as u16, 0);
        while passed_over < reactors && self.ration(priority).left_ns > floor_ns {
            let next_peer = &mut self.ration(priority).next_peer;
            let peer = ReactorId(std::mem::replace(next_peer, (*next_peer + 1) % reactors));
            let lane = self.lanes.layout.lane(peer, priority);
            passed_over += 1;
            if let Some(requests) = (peer != self.id()).then(|| self.serve_batch(lane)).flatten() {
                let work = Demand { keys_executed: requests as f64, ..Demand::default() };
                self.rations().charge(priority, work);
                passed_over = 0;
            }
        }
        // Among those not looked at may be a batch that waits for room, which keeps nobody awake.
        self.must_go_on |= passed_over < reactors;
    }

    fn rations(&mut self) -> &mut Rations {
        self.rations.as_mut().expect(HAS_PRIORITIES)
    }
}

const HAS_PRIORITIES: &str = "only a reactor with priorities gets here";
