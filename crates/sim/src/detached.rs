use tessera_reactor::Work;

use crate::node::Node;
use crate::wire::{Wire, WireId};

/// One reactor and its connections, for a benchmark that runs reactors on real threads. Nobody
/// wakes it, so its thread has to keep turning it.
pub struct Detached {
    node: Node,
    pub wires: Vec<Wire>,
    pub now_ns: u64,
}

impl Detached {
    pub(crate) fn new(mut node: Node, all_wires: &mut [Wire], now_ns: u64) -> Self {
        let take = |(place, id): (usize, &mut WireId)| {
            std::mem::take(&mut all_wires[std::mem::replace(id, WireId(place)).0])
        };
        let wires = node.wire_ids().enumerate().map(take).collect();
        Self { node, wires, now_ns }
    }

    /// One turn, over a perfect network.
    pub fn turn(&mut self) {
        self.node.work(&mut self.wires, self.now_ns, |bytes| bytes);
        self.node.rest(self.now_ns);
        self.node.woken.clear();
    }

    pub fn work(&self) -> Work {
        self.node.reactor.work()
    }

    pub fn is_runnable(&self) -> bool {
        self.node.is_runnable(&self.wires, self.now_ns)
    }
}
