//! Network interfaces: what lies below them, and which interrupts serve their queues.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use crate::Host;

const INTERFACES: &str = "sys/class/net";

/// What stands before the queue's number in the name of its interrupt. Case is ignored.
const QUEUE_MARKS: &[&str] = &[
    "mlx5_comp",
    "-txrx-",  // ixgbe, i40e, ice and many others
    "-tx-rx-", // ena
    "-input.", // virtio
    "-output.",
    "-ntfy-blk", // gve
    "-ntfy-block.",
    "-rx-",
    "-tx-",
];
/// Interrupts that carry no packets, though some are named as if they did.
const NOT_QUEUES: &[&str] = &["fdir", "mgmnt", "-config", "async", "misc"];

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub name: String,
    /// A bond, a VLAN or the like, whose packets come from the devices below it.
    pub is_stacked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueIrq {
    pub number: u32,
    /// Unique within its device. Unlike the number, it outlasts a reset.
    pub name: String,
    pub queue: usize,
}

impl Host {
    pub fn interfaces(&self) -> Vec<String> {
        let mut names = self.list(INTERFACES);
        names.retain(|name| self.path(device_file(name, "")).is_dir());
        names.sort();
        names
    }

    pub fn is_up(&self, interface: &str) -> bool {
        let state = self.read(device_file(interface, "operstate"));
        state.is_some_and(|state| matches!(state.trim(), "up" | "unknown"))
    }

    /// The interface itself, and all that it is stacked on.
    pub(crate) fn devices_of(&self, interface: &str) -> Vec<Device> {
        let (mut devices, mut pending) = (Vec::<Device>::new(), vec![interface.to_string()]);
        while let Some(name) = pending.pop() {
            if devices.iter().any(|device| device.name == name) {
                continue;
            }
            let entries = self.list(device_file(&name, ""));
            let members = self.read(device_file(&name, "bonding/slaves"));
            let lower: BTreeSet<_> = (entries.iter().filter_map(|one| one.strip_prefix("lower_")))
                .chain(members.iter().flat_map(|members| members.split_whitespace()))
                .collect();
            pending.extend(lower.iter().rev().map(|name| name.to_string()));
            let has_hardware = entries.iter().any(|entry| entry == "device");
            let is_stacked = !has_hardware && (members.is_some() || !lower.is_empty());
            devices.push(Device { name, is_stacked });
        }
        devices
    }

    /// Differs for a device that has been created anew under the same name.
    pub(crate) fn device_identity(&self, device: &str) -> Option<u64> {
        Some(self.path(device_file(device, "")).metadata().ok()?.ino())
    }

    pub(crate) fn driver_of(&self, device: &str) -> Option<String> {
        self.link_name(device_file(device, "device/driver"))
    }

    pub(crate) fn node_of_device(&self, device: &str) -> Option<usize> {
        // A virtio device hangs below the PCI device that knows.
        let files = ["device/numa_node", "device/../numa_node"];
        files.iter().find_map(|file| self.read(device_file(device, file)))?.trim().parse().ok()
    }

    /// `direction` is `rx` or `tx`.
    pub(crate) fn queue_count(&self, device: &str, direction: &str) -> usize {
        let queues = self.list(device_file(device, "queues"));
        queues.iter().filter(|name| name.starts_with(direction)).count()
    }

    /// If no name tells a queue, as with a driver that we do not know, each interrupt counts as one.
    pub fn queue_irqs(&self, device: &str) -> Vec<QueueIrq> {
        let mut all = self.device_irqs(device);
        all.retain(|(_, name)| !NOT_QUEUES.iter().any(|word| name.contains(word)));
        let has_marks = all.iter().any(|(_, name)| queue_in(name).is_some());
        let mut irqs = Vec::<QueueIrq>::new();
        for (place, (number, mut name)) in all.into_iter().enumerate() {
            let Some(queue) = (if has_marks { queue_in(&name) } else { Some(place) }) else {
                continue;
            };
            if irqs.iter().any(|irq| irq.name == name) {
                name = format!("{name}#{place}");
            }
            irqs.push(QueueIrq { number, name, queue });
        }
        // gve numbers its blocks through: those that send, then those that receive.
        let half = (irqs.len() / 2).max(1);
        irqs.iter_mut().filter(|irq| irq.name.contains("-ntfy-")).for_each(|irq| irq.queue %= half);
        irqs
    }

    fn device_irqs(&self, device: &str) -> Vec<(u32, String)> {
        let mut numbers = self.list(device_file(device, "device/msi_irqs"));
        if numbers.is_empty() {
            let line = self.read(device_file(device, "device/irq"));
            numbers.extend(line.map(|line| line.trim().into()).filter(|line| line != "0"));
        }
        let virtio = self.link_name(device_file(device, "device"));
        let virtio = virtio.filter(|name| name.starts_with("virtio"));
        let own = self.interrupts().into_iter().filter_map(|mut interrupt| {
            let name = match &virtio {
                Some(virtio) => {
                    interrupt.names.into_iter().find(|name| name.split('-').next() == Some(virtio))
                }
                None if numbers.contains(&interrupt.number.to_string()) => interrupt.names.pop(),
                None => None,
            };
            Some((interrupt.number, name?))
        });
        own.collect()
    }
}

pub(crate) fn device_file(device: &str, file: &str) -> String {
    format!("{INTERFACES}/{device}/{file}")
}

fn queue_in(irq_name: &str) -> Option<usize> {
    let name = irq_name.to_ascii_lowercase();
    QUEUE_MARKS.iter().find_map(|mark| {
        name.rsplit_once(mark)?
            .1
            .split(|letter: char| !letter.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    })
}
