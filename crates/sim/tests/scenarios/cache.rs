//! A simulated server with one client.

use std::num::NonZeroU16;
use std::time::Duration;

use tessera_reactor::Options;
use tessera_sim::{Simulation, WireId};

pub const MIB: usize = 1 << 20;

pub struct Cache {
    pub simulation: Simulation,
    pub wire: WireId,
}

impl Cache {
    pub fn new(reactors: u16, memory_bytes: usize, evictions: bool) -> Self {
        let partitions = NonZeroU16::new(2 * reactors).unwrap();
        let defaults = tessera_sim::options(reactors);
        Self::with(Options { partitions, memory_bytes, evictions, ..defaults })
    }

    pub fn with(options: Options) -> Self {
        let mut simulation = Simulation::new(options);
        Self { wire: simulation.connect(), simulation }
    }

    /// The replies that come within a moment.
    pub fn ask(&mut self, requests: &str) -> String {
        self.simulation.wire(self.wire).send(requests.as_bytes());
        self.wait(Duration::from_micros(1))
    }

    pub fn wait(&mut self, time: Duration) -> String {
        self.simulation.pass(time);
        String::from_utf8(std::mem::take(&mut self.simulation.wire(self.wire).replies)).unwrap()
    }

    /// Gives how many were stored.
    pub fn fill(&mut self, prefix: &str, count: usize, bytes: usize, exptime: u32) -> usize {
        let sets = (0..count).map(|number| set(&format!("{prefix}{number}"), bytes, exptime));
        self.ask(&sets.collect::<String>()).matches("STORED").count()
    }

    pub fn hits(&mut self, prefix: &str, count: usize) -> usize {
        let gets: String = (0..count).map(|number| format!("get {prefix}{number}\r\n")).collect();
        self.ask(&gets).matches("VALUE").count()
    }

    pub fn stat(&mut self, group: &str, name: &str) -> usize {
        let stats = self.ask(&format!("stats {group}\r\n"));
        let value = stats.lines().find_map(|line| line.strip_prefix(&format!("STAT {name} ")));
        value.unwrap_or_else(|| panic!("no {name} in {stats}")).parse().unwrap()
    }

    pub fn by_reactor(&mut self, name: &str) -> Vec<usize> {
        let (stats, name) = (self.ask("stats reactors\r\n"), format!("_{name} "));
        stats.lines().filter_map(|line| line.split_once(&name)?.1.parse().ok()).collect()
    }

    /// A client that sends this and then neither sends nor reads.
    pub fn stall(&mut self, requests: &[u8]) -> WireId {
        let id = self.simulation.connect();
        self.simulation.wire(id).window_bytes = Some(1000);
        self.simulation.wire(id).send(requests);
        self.simulation.settle();
        id
    }
}

pub fn set(key: &str, bytes: usize, exptime: u32) -> String {
    format!("set {key} 0 {exptime} {bytes}\r\n{}\r\n", "v".repeat(bytes))
}
