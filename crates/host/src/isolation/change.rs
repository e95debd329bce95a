//! Brings one device to given values, and reads back what came of it.

use std::collections::BTreeMap;

use super::knob::{DeviceState, Knob, Values};
use super::report::Row;

pub(super) struct Change<'a> {
    pub state: DeviceState<'a>,
    found: Values,
    refusals: BTreeMap<Knob, String>,
}

impl<'a> Change<'a> {
    pub fn new(state: DeviceState<'a>) -> Self {
        Self { found: state.values.clone(), state, refusals: BTreeMap::new() }
    }

    /// The queue count and the RSS table, after which the rest must be looked up again.
    pub fn restructure(&mut self, wanted: impl Fn(&DeviceState<'_>) -> Values) {
        for knob in [Knob::Queues, Knob::Rss] {
            if wanted(&self.state).get(&knob).is_some_and(|value| self.write(&knob, value)) {
                self.state.read_again();
            }
        }
    }

    /// Writes the rest. A refusal does not keep the other settings from being written.
    pub fn finish(&mut self, wanted: &Values) {
        for (knob, value) in wanted.iter().filter(|(knob, _)| !knob.is_structural()) {
            self.write(knob, value);
        }
        self.state.read_again();
    }

    /// Leaves out what no longer exists, such as the settings of a queue that has gone.
    pub fn rows(&self, wanted: &Values) -> impl Iterator<Item = Row> {
        wanted.iter().filter_map(|(knob, wanted)| {
            let now = self.state.values.get(knob)?;
            let problem = (now != wanted).then(|| match self.refusals.get(knob) {
                Some(cause) => format!("refused: {cause}"),
                None => format!("had no effect: it reads {now}"),
            });
            let (setting, found) = (self.state.label(knob), self.found.get(knob).cloned());
            Some(Row { setting, found, wanted: wanted.clone(), problem })
        })
    }

    /// True if it had to be written. `ethtool -L` resets the link even if it changes nothing.
    fn write(&mut self, knob: &Knob, value: &str) -> bool {
        let differs = self.state.values.get(knob).is_some_and(|now| now != value);
        if let Some(Err(cause)) = differs.then(|| self.state.write(knob, value)) {
            self.refusals.insert(knob.clone(), explain(knob, &cause));
        }
        differs
    }
}

fn explain(knob: &Knob, cause: &std::io::Error) -> String {
    use nix::errno::Errno::{self, EACCES, EINVAL, EIO, ENOSPC, EPERM};
    let hint = match (knob, cause.raw_os_error().map(Errno::from_raw)) {
        (Knob::Irq { .. }, Some(EIO | EPERM | EACCES)) => "; the kernel manages this IRQ itself",
        (Knob::Irq { .. }, Some(ENOSPC)) => "; that CPU has no free vector, so name more CPUs",
        (Knob::Rps(_), Some(EINVAL)) => "; RPS cannot use isolated CPUs",
        _ => "",
    };
    format!("{cause}{hint}")
}
