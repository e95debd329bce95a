//! Whether interrupts arrive where their affinity says.
//!
//! Many move only when they next fire, so an idle one that is still in its old place is no fault.
//! One that goes on firing there is.

use std::time::Duration;

use super::knob::{DeviceState, Knob};
use super::{Isolation, Report};
use crate::Cpus;

const WATCH_FOR: Duration = Duration::from_millis(300);

impl Isolation<'_> {
    pub(super) fn check_delivery<'a>(
        &self,
        states: impl Iterator<Item = &'a DeviceState<'a>>,
        report: &mut Report,
    ) {
        let mut misplaced = Vec::new();
        for (state, irq) in states.flat_map(|state| state.irqs.iter().map(move |irq| (state, irq)))
        {
            let label = state.label(&Knob::Irq { queue: irq.queue, name: irq.name.clone() });
            misplaced.extend(self.cpus_outside_affinity(irq.number).map(|_| (irq.number, label)));
        }
        if misplaced.is_empty() {
            return;
        }
        let before = self.host.interrupts();
        self.kernel.wait(WATCH_FOR);
        let (after, mut idle) = (self.host.interrupts(), Vec::new());
        for (irq, label) in misplaced {
            let Some(cpus) = self.cpus_outside_affinity(irq) else { continue };
            let [before, after] = [&before, &after]
                .map(|all| all.iter().find(|one| one.number == irq).map_or(0, |one| one.count));
            match report.rows.iter_mut().find(|row| row.setting == label) {
                Some(row) if after > before + 1 => {
                    row.problem.get_or_insert(format!("had no effect: it fires on CPU {cpus}"));
                }
                _ => idle.push(irq.to_string()),
            }
        }
        if !idle.is_empty() {
            report.notices.push(format!("idle IRQs move when they next fire: {}", idle.join(", ")));
        }
    }

    fn cpus_outside_affinity(&self, irq: u32) -> Option<Cpus> {
        self.host.effective_irq_affinity(irq)?.without(&self.host.irq_affinity(irq)?)
    }
}
