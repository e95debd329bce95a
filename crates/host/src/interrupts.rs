//! The kernel's table of interrupts.

use crate::{Cpus, Host};

#[derive(Clone, Debug)]
pub(crate) struct Interrupt {
    pub number: u32,
    /// More than one if devices share the line.
    pub names: Vec<String>,
    /// Times that it has fired, on all CPUs together.
    pub count: u64,
}

impl Host {
    pub(crate) fn interrupts(&self) -> Vec<Interrupt> {
        let table = self.read("proc/interrupts").unwrap_or_default();
        let mut lines = table.lines();
        let cpus = lines.next().map_or(0, |header| header.split_whitespace().count());
        lines.filter_map(|line| parse(line, cpus)).collect()
    }

    /// Where the interrupt may be delivered.
    pub fn irq_affinity(&self, irq: u32) -> Option<Cpus> {
        Cpus::parse(&self.read(affinity_file(irq))?)
    }

    /// Where it is delivered now. Not every kernel says.
    pub(crate) fn effective_irq_affinity(&self, irq: u32) -> Option<Cpus> {
        Cpus::parse(&self.read(format!("proc/irq/{irq}/effective_affinity_list"))?)
    }
}

pub(crate) fn affinity_file(irq: u32) -> String {
    format!("proc/irq/{irq}/smp_affinity_list")
}

/// The number of columns between the counts and the names depends on the interrupt controller.
fn parse(line: &str, cpus: usize) -> Option<Interrupt> {
    let (number, rest) = line.split_once(':')?;
    let words: Vec<_> = rest.split_whitespace().collect();
    let (counts, description) = words.split_at_checked(cpus)?;
    let (last, before) = description.split_last()?;
    let sharers = before.iter().filter_map(|word| word.strip_suffix(','));
    Some(Interrupt {
        number: number.trim().parse().ok()?,
        names: sharers.chain([*last]).map(String::from).collect(),
        count: counts.iter().filter_map(|count| count.parse::<u64>().ok()).sum(),
    })
}
