//! Two SPSC rings for each lane from one reactor to another: one takes batches out, one brings
//! them back.
//!
//! A reactor has at most a ring's worth of batches out on a lane. So the ring back is never
//! full, an owner never waits to answer, and two reactors with full rings cannot deadlock.
//!
//! A reactor looks only at the lanes that are in use, so a turn costs no more among many reactors
//! than among few. A lane gets its rings with its first batch.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use crossbeam::utils::CachePadded;
use rtrb::{Consumer, Producer, RingBuffer};

use crate::arrivals::Arrivals;
use crate::doorbell::Doorbell;
use crate::layout::{LaneId, Layout, Priority};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReactorId(pub u16);

impl ReactorId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for ReactorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Connects the endpoints, which exchange batches of type `B`.
pub fn mesh<B>(layout: Layout, ring_slots: usize) -> (Doorbells, Vec<Endpoint<B>>) {
    let reactors = layout.reactors();
    let doorbells = Doorbells((0..reactors).map(|_| CachePadded::default()).collect());
    let arrivals: Arc<[_]> = (0..reactors).map(|_| Arrivals::new(layout.all().count())).collect();
    let new_lanes: Arc<[_]> = (0..reactors).map(|_| SegQueue::new()).collect();
    let endpoints = (0..reactors)
        .map(|id| Endpoint {
            id: ReactorId(id),
            ring_slots,
            layout,
            outgoing: layout.all().map(|_| None).collect(),
            incoming: layout.all().map(|_| None).collect(),
            new_lanes: Arc::clone(&new_lanes),
            awaiting: Vec::new(),
            to_serve: Default::default(),
            arrivals: Arc::clone(&arrivals),
            doorbells: doorbells.clone(),
            to_ring: Vec::new(),
            is_to_ring: vec![false; reactors.into()],
        })
        .collect();
    (doorbells, endpoints)
}

/// Every reactor's doorbell, which any thread may ring.
#[derive(Clone)]
pub struct Doorbells(Arc<[CachePadded<Doorbell>]>);

impl Doorbells {
    /// Call after publishing something for the reactor. True if the caller must now wake it.
    #[must_use]
    pub fn ring(&self, reactor: ReactorId) -> bool {
        self.0[reactor.index()].ring()
    }

    /// Only a hint.
    pub fn is_asleep(&self, reactor: ReactorId) -> bool {
        self.0[reactor.index()].is_asleep()
    }
}

/// The sender's ends of a lane's two rings.
struct Outgoing<B> {
    batches: Producer<B>,
    answers: Consumer<B>,
    batches_out: usize,
}

/// The receiver's ends.
struct Incoming<B> {
    batches: Consumer<B>,
    answers: Producer<B>,
    /// How many batches had come at the last poll, and are not yet received.
    batches_in: usize,
}

/// Lanes that their receiver has yet to learn of.
type NewLanes<B> = SegQueue<(LaneId, Box<Incoming<B>>)>;

/// One reactor's ends of all its rings.
pub struct Endpoint<B> {
    id: ReactorId,
    ring_slots: usize,
    layout: Layout,
    /// By lane; `None` until it has had a batch.
    outgoing: Vec<Option<Box<Outgoing<B>>>>,
    incoming: Vec<Option<Box<Incoming<B>>>>,
    /// By reactor.
    new_lanes: Arc<[NewLanes<B>]>,
    /// The lanes that have batches out.
    awaiting: Vec<LaneId>,
    /// By priority: the lanes that have batches in.
    to_serve: [VecDeque<LaneId>; 2],
    /// By reactor.
    arrivals: Arc<[Arrivals]>,
    doorbells: Doorbells,
    to_ring: Vec<ReactorId>,
    /// By reactor: whether it is in that list.
    is_to_ring: Vec<bool>,
}

impl<B> Endpoint<B> {
    pub fn id(&self) -> ReactorId {
        self.id
    }

    pub fn has_free_slot(&self, to: LaneId) -> bool {
        self.outgoing[to.index()].as_ref().is_none_or(|ends| ends.batches_out < self.ring_slots)
    }

    /// Whether any batch of ours is with a peer.
    #[inline]
    pub fn awaits_answer(&self) -> bool {
        !self.awaiting.is_empty()
    }

    /// Sends a batch of ours, or hands it back if the ring is full.
    pub fn send(&mut self, to: LaneId, batch: B) -> Result<(), B> {
        if !self.has_free_slot(to) {
            return Err(batch);
        }
        let (peer, reverse) = (self.layout.reactor(to), self.layout.reverse(to, self.id));
        let ends = self.outgoing[to.index()].get_or_insert_with(|| {
            let [there, back] = [(); 2].map(|()| RingBuffer::new(self.ring_slots));
            let incoming = Incoming { batches: there.1, answers: back.0, batches_in: 0 };
            // Before the announcement, so the peer finds it when it hears of the batch.
            self.new_lanes[peer.index()].push((reverse, incoming.into()));
            Outgoing { batches: there.0, answers: back.1, batches_out: 0 }.into()
        });
        ends.batches_out += 1;
        assert!(ends.batches.push(batch).is_ok(), "a ring holds every batch that may be out");
        if ends.batches_out == 1 {
            self.awaiting.push(to);
        }
        self.arrivals[peer.index()].announce(reverse.index());
        self.published_to(peer);
        Ok(())
    }

    /// Looks for batches from peers. [`Self::receive`] gives only those that a poll has found, so a
    /// peer that refills its ring as fast as we answer cannot keep us from our own clients.
    #[inline]
    pub fn poll(&mut self) {
        let Self { id, layout, incoming, new_lanes, to_serve, arrivals, .. } = self;
        arrivals[id.index()].take(|index| {
            while incoming[index].is_none() {
                let (lane, ends) = new_lanes[id.index()].pop().expect(HAS_RINGS);
                incoming[lane.index()] = Some(ends);
            }
            let (lane, ends) = (LaneId::at(index), incoming[index].as_mut().expect(HAS_RINGS));
            let known = std::mem::replace(&mut ends.batches_in, ends.batches.slots());
            if known == 0 && ends.batches_in > 0 {
                to_serve[layout.priority(lane) as usize].push_back(lane);
            }
        });
    }

    /// A peer's next batch, which must go back through [`Self::answer`]. Peers take turns. Without
    /// priorities, all batches are normal.
    #[inline]
    pub fn receive(&mut self, priority: Priority) -> Option<(LaneId, B)> {
        let lane = self.to_serve[priority as usize].pop_front()?;
        let ends = self.incoming[lane.index()].as_mut().expect(HAS_RINGS);
        let batch = ends.batches.pop().expect("the poll has counted it");
        ends.batches_in -= 1;
        if ends.batches_in > 0 {
            self.to_serve[priority as usize].push_back(lane);
        }
        Some((lane, batch))
    }

    /// Whether a poll has found batches that are not yet received.
    #[inline]
    pub fn has_batches_in(&self) -> bool {
        self.to_serve.iter().any(|lanes| !lanes.is_empty())
    }

    pub fn answer(&mut self, to: LaneId, batch: B) {
        let pushed = self.incoming[to.index()].as_mut().expect(HAS_RINGS).answers.push(batch);
        assert!(pushed.is_ok(), "a ring holds every batch that may be out");
        self.published_to(self.layout.reactor(to));
    }

    /// Takes the batches of ours that peers have answered. Those of one lane keep their order.
    #[inline]
    pub fn collect(&mut self, mut take: impl FnMut(LaneId, B)) {
        self.awaiting.retain(|&lane| {
            let ends = self.outgoing[lane.index()].as_mut().expect(HAS_RINGS);
            while ends.batches_out > 0
                && let Ok(batch) = ends.answers.pop()
            {
                ends.batches_out -= 1;
                take(lane, batch);
            }
            ends.batches_out > 0
        });
    }

    /// Has the next [`Self::ring_peers`] ring this peer's doorbell.
    pub fn published_to(&mut self, peer: ReactorId) {
        if !std::mem::replace(&mut self.is_to_ring[peer.index()], true) {
            self.to_ring.push(peer);
        }
    }

    /// Call once per turn. Names the peers that were sent something and are asleep.
    pub fn ring_peers(&mut self, mut wake: impl FnMut(ReactorId)) {
        while let Some(peer) = self.to_ring.pop() {
            self.is_to_ring[peer.index()] = false;
            if self.doorbells.ring(peer) {
                wake(peer);
            }
        }
    }

    /// True if this reactor may block until it is woken.
    #[inline]
    pub fn try_sleep(&self, has_message: impl FnOnce() -> bool) -> bool {
        let is_answered = |lane: &LaneId| {
            self.outgoing[lane.index()].as_ref().is_some_and(|ends| !ends.answers.is_empty())
        };
        self.doorbell().try_sleep(|| {
            has_message()
                || self.arrivals[self.id.index()].any()
                || self.awaiting.iter().any(is_answered)
        })
    }

    /// Tells peers that they need not wake this reactor.
    pub fn woke(&self) {
        self.doorbell().woke();
    }

    fn doorbell(&self) -> &Doorbell {
        &self.doorbells.0[self.id.index()]
    }
}

const HAS_RINGS: &str = "a lane gets its rings before its first batch";

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: ReactorId = ReactorId(1);

    /// With the lanes to the first and to the second.
    fn pair(priority: Priority) -> ([Endpoint<u32>; 2], [LaneId; 2]) {
        let layout = Layout::new(2, true);
        let lanes = [0, 1].map(|to| layout.lane(ReactorId(to), priority));
        (mesh(layout, 2).1.try_into().ok().unwrap(), lanes)
    }

    fn wakeups(endpoint: &mut Endpoint<u32>) -> Vec<ReactorId> {
        let mut woken = Vec::new();
        endpoint.ring_peers(|peer| woken.push(peer));
        woken
    }

    fn received(endpoint: &mut Endpoint<u32>, priority: Priority) -> Vec<(LaneId, u32)> {
        endpoint.poll();
        std::iter::from_fn(|| endpoint.receive(priority)).collect()
    }

    #[test]
    fn full_rings_in_both_directions_still_drain() {
        let ([mut a, mut b], [to_a, to_b]) = pair(Priority::Normal);
        for (sender, to) in [(&mut a, to_b), (&mut b, to_a)] {
            assert_eq!([1, 2, 3].map(|batch| sender.send(to, batch)), [Ok(()), Ok(()), Err(3)]);
        }
        for owner in [&mut a, &mut b] {
            for (from, batch) in received(owner, Priority::Normal) {
                owner.answer(from, batch * 10);
            }
        }
        assert_eq!(a.send(to_b, 3), Err(3), "a slot is free only once its batch is back");
        let mut answers = Vec::new();
        a.collect(|lane, batch| answers.push((lane, batch)));
        assert_eq!(answers, [(to_b, 10), (to_b, 20)]);
        assert!(!a.awaits_answer());
        assert_eq!(a.send(to_b, 3), Ok(()));
    }

    #[test]
    fn high_priority_passes_a_full_ring() {
        let (([mut a, mut b], [_, normal]), (_, [back, high])) =
            (pair(Priority::Normal), pair(Priority::High));
        assert_eq!([1, 2, 3].map(|batch| a.send(normal, batch)), [Ok(()), Ok(()), Err(3)]);
        a.send(high, 4).unwrap();
        assert_eq!(received(&mut b, Priority::High), [(back, 4)]);
    }

    #[test]
    fn peers_take_turns_however_many_there_are() {
        let layout = Layout::new(130, false);
        let (mut all, lane) =
            (mesh(layout, 2).1, |to| layout.lane(ReactorId(to), Priority::Normal));
        for (from, batch) in [(1, 1), (1, 2), (64, 3), (129, 4), (129, 5)] {
            all[from].send(lane(0), batch).unwrap();
        }
        let expected = [(1, 1), (64, 3), (129, 4), (1, 2), (129, 5)];
        assert_eq!(received(&mut all[0], Priority::Normal), expected.map(|(by, n)| (lane(by), n)));
    }

    #[test]
    fn only_a_sleeper_is_woken_and_only_once() {
        let ([mut a, mut b], [_, to_b]) = pair(Priority::Normal);
        a.send(to_b, 1).unwrap();
        assert_eq!(wakeups(&mut a), []);
        assert!(!b.try_sleep(|| false), "a batch is waiting");
        assert_eq!(received(&mut b, Priority::Normal).len(), 1);

        assert!(b.try_sleep(|| false));
        a.send(to_b, 2).unwrap();
        a.published_to(PEER);
        assert_eq!(wakeups(&mut a), [PEER]);
        a.published_to(PEER);
        assert_eq!(wakeups(&mut a), []);
    }
}
