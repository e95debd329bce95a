//! What each of a device's settings should be.

use super::ethtool::{CUSTOM_TABLE, count_in};
use super::knob::{DeviceState, Knob, NO_CPUS, Values};
use super::split::CpuSplit;
use crate::{Cpus, Host};

/// Drivers whose RSS covers fewer queues than they can have.
const RSS_LIMITS: &[(&str, usize)] = &[("ixgbe", 16), ("ixgbevf", 4), ("i40e", 64), ("iavf", 16)];

pub(super) struct Goal<'a> {
    pub host: &'a Host,
    pub split: CpuSplit,
    /// Those that the devices are attached to.
    pub nodes: Vec<usize>,
}

impl Goal<'_> {
    /// For the queues that the device has now.
    pub fn values(&self, state: &DeviceState<'_>) -> Values {
        let queues = ["rx", "tx"].map(|one| self.host.queue_count(&state.device.name, one));
        let mut values = self.with_queues(state, queues);
        values.retain(|knob, _| state.values.contains_key(knob));
        values
    }

    /// For the queues that it will have.
    pub fn predicted_values(&self, state: &DeviceState<'_>) -> Values {
        let values = self.values(state);
        let changed = values.get(&Knob::Queues).filter(|&new| *new != state.values[&Knob::Queues]);
        match changed.map(|channels| ["rx", "tx"].map(|one| count_in(channels, one))) {
            Some([Some(rx), Some(tx)]) => self.with_queues(state, [rx, tx]),
            _ => values,
        }
    }

    fn with_queues(&self, state: &DeviceState<'_>, [rx, tx]: [usize; 2]) -> Values {
        let (host, device) = (self.host, &state.device);
        let cpus = self.split.cpus_for(host, host.node_of_device(&device.name), &self.nodes);
        let driver = host.driver_of(&device.name);
        let limit = RSS_LIMITS.iter().find(|(name, _)| driver.as_deref() == Some(name));
        let useful_queues = cpus.count().min(limit.map_or(usize::MAX, |&(_, most)| most));

        let mut values = Values::new();
        if !has_custom_table(state) {
            let channels = state.channels.as_ref().map(|all| all.nearest_to(useful_queues));
            values.extend(channels.map(|channels| (Knob::Queues, channels)));
            if state.values.contains_key(&Knob::Rss) {
                values.insert(Knob::Rss, format!("equal {}", useful_queues.min(rx)));
            }
        }
        let order = self.cores_first(&cpus);
        for knob in state.values.keys() {
            if let Knob::Irq { queue, .. } = knob {
                values.insert(knob.clone(), order[queue % order.len()].to_string());
            }
        }
        // RPS costs an interrupt between CPUs, so it only does what the NIC's own cannot.
        let reached_cpus = useful_queues.min(rx).min(state.irqs.len());
        let steers = !device.is_stacked && reached_cpus < cpus.count();
        for queue in 0..rx {
            values.insert(Knob::Rps(queue), if steers { cpus.to_string() } else { NO_CPUS.into() });
            // RFS would bring the work back to the CPU that reads the socket.
            values.insert(Knob::Rfs(queue), "0".into());
        }
        if !device.is_stacked && tx > 1 {
            values.extend((0..tx).map(|queue| (Knob::Xps(queue), self.senders(&order, queue, tx))));
        }
        values
    }

    /// A network CPU sends on the queue whose interrupt it takes. Reactors are dealt out evenly.
    fn senders(&self, network: &[usize], queue: usize, queues: usize) -> String {
        let reactors = self.split.reactors.iter().skip(queue).step_by(queues);
        let own = network.iter().copied().skip(queue).step_by(queues);
        Cpus::of(own.chain(reactors)).map_or(NO_CPUS.into(), |cpus| cpus.to_string())
    }

    /// So that a few queues get a core each, and not two threads of one.
    fn cores_first(&self, cpus: &Cpus) -> Vec<usize> {
        let mut order = Vec::from_iter(cpus.iter());
        order.sort_by_key(|&cpu| self.host.siblings(cpu).iter().position(|one| one == cpu));
        order
    }
}

pub(super) fn has_custom_table(state: &DeviceState<'_>) -> bool {
    state.values.get(&Knob::Rss).is_some_and(|table| table == CUSTOM_TABLE)
}
