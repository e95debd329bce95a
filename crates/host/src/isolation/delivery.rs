//! Whether interrupts arrive where their affinity says.
//!
//! Many move only when they next fire, so an idle one that is still in its old place is no fault.
//! One that goes on firing there is.

use std::time::Duration;

use super::knob::{Knob, State};
use super::{Isolation, Report};
use crate::Cpus;

const WATCH_FOR: Duration = Duration::from_millis(300);

impl Isolation<'_> {
    pub(super) fn check_delivery<'a>(
        &self,
        states: impl Iterator<Item = &'a State<'a>>,
        report: &mut Report,
    ) {
        let mut strays = Vec::new();
        for (state, irq) in states.flat_map(|state| state.irqs.iter().map(move |irq| (state, irq)))
        {
            let label = state.label(&Knob::Irq { queue: irq.queue, name: irq.name.clone() });
            strays.extend(self.strayed_to(irq.number).map(|_| (irq.number, label)));
        }
        if strays.is_empty() {
            return;
        }
        let before = self.host.interrupts();
        self.kernel.wait(WATCH_FOR);
        let (after, mut idle) = (self.host.interrupts(), Vec::new());
        for (irq, label) in strays {
            let Some(cpus) = self.strayed_to(irq) else { continue };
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
            report.notes.push(format!("idle IRQs move when they next fire: {}", idle.join(", ")));
        }
    }

    fn strayed_to(&self, irq: u32) -> Option<Cpus> {
        self.host.effective_irq_affinity(irq)?.without(&self.host.irq_affinity(irq)?)
    }
}
