//! The number by which operators know each connection. It stays the same when the connection
//! moves. `watch` prints it on the owner of a request, which knows only the origin's id for it.

use std::sync::{Mutex, MutexGuard};

use crossbeam::utils::CachePadded;
use tessera_steering::ReactorId;

use crate::batch::ConnectionId;

/// By reactor, and then by connection.
pub(crate) struct ClientNumbers(Box<[CachePadded<Mutex<Vec<u32>>>]>);

impl ClientNumbers {
    pub fn new(reactors: usize) -> Self {
        Self((0..reactors).map(|_| CachePadded::default()).collect())
    }

    pub fn set(&self, reactor: ReactorId, id: ConnectionId, number: u32) {
        let mut numbers = self.lock(reactor);
        let length = numbers.len().max(id.index() + 1);
        numbers.resize(length, 0);
        numbers[id.index()] = number;
    }

    pub fn get(&self, reactor: ReactorId, id: ConnectionId) -> u32 {
        self.lock(reactor)[id.index()]
    }

    fn lock(&self, reactor: ReactorId) -> MutexGuard<'_, Vec<u32>> {
        self.0[reactor.index()].lock().expect("a panic ends the process")
    }
}
