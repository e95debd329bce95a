//! The number by which operators know each connection. It stays the same when the connection
//! moves. `watch` prints it on the owner of a request, which knows only the origin's id for it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tessera_steering::ReactorId;

use crate::batch::ConnectionId;

/// Each is twice as long as the one before. None ever moves, so readers need no lock.
type Segments = [OnceLock<Box<[AtomicU32]>>; u32::BITS as usize];

/// By reactor, and then by connection. The ring that carries a request orders the accesses.
pub(crate) struct ClientNumbers(Box<[Segments]>);

impl ClientNumbers {
    pub fn new(reactors: usize) -> Self {
        Self((0..reactors).map(|_| Segments::default()).collect())
    }

    pub fn set(&self, reactor: ReactorId, id: ConnectionId, number: u32) {
        self.cell(reactor, id).store(number, Relaxed);
    }

    pub fn get(&self, reactor: ReactorId, id: ConnectionId) -> u32 {
        self.cell(reactor, id).load(Relaxed)
    }

    fn cell(&self, reactor: ReactorId, id: ConnectionId) -> &AtomicU32 {
        let place = id.index() + 1;
        let (segment, length) = (place.ilog2() as usize, 1 << place.ilog2());
        let allocate = || (0..length).map(|_| AtomicU32::new(0)).collect();
        &self.0[reactor.index()][segment].get_or_init(allocate)[place - length]
    }
}
