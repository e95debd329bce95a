//! A reactor taken out of its simulation.

use tessera_reactor::Work;

use crate::driver::SimDriver;
use crate::wire::{Wire, WireId};

/// One reactor and its connections, for a benchmark that runs reactors on real threads. Nobody
/// wakes it, so its thread has to keep turning it.
pub struct StandaloneReactor {
    driver: SimDriver,
    pub wires: Vec<Wire>,
    pub now_ns: u64,
}

impl StandaloneReactor {
    pub(crate) fn new(mut driver: SimDriver, all_wires: &mut [Wire], now_ns: u64) -> Self {
        let take = |(index, id): (usize, &mut WireId)| {
            std::mem::take(&mut all_wires[std::mem::replace(id, WireId(index)).0])
        };
        let wires = driver.wire_ids().enumerate().map(take).collect();
        Self { driver, wires, now_ns }
    }

    /// One turn, over a perfect network.
    pub fn turn(&mut self) {
        self.driver.work(&mut self.wires, self.now_ns, |bytes| bytes);
        self.driver.rest(self.now_ns);
        self.driver.woken.clear();
    }

    pub fn work(&self) -> Work {
        self.driver.reactor.work()
    }

    pub fn is_runnable(&self) -> bool {
        self.driver.is_runnable(&self.wires, self.now_ns)
    }
}
