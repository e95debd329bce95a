//! The keys that requests are waiting for, on their way to whoever asks the source.

use crossbeam::channel::{Receiver, Sender, unbounded};

/// Each key is here once at most, and has a request in a backlog. Those are bounded.
pub(crate) struct WantedKeys {
    sender: Sender<Box<[u8]>>,
    pub receiver: Receiver<Box<[u8]>>,
}

impl WantedKeys {
    pub fn new() -> Self {
        let (sender, receiver) = unbounded();
        Self { sender, receiver }
    }

    pub fn add(&self, key: &[u8]) {
        self.sender.send(key.into()).expect("the receiver is right here");
    }
}
