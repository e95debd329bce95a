//! Keeps irqbalance from undoing the isolation.

use super::knob::DeviceState;
use super::{CpuSplit, Isolation, Row};
use crate::files::Replacement;
use crate::irqbalance::Ban;

const NO_BAN: &str = "none";
const IN_FORCE: &str = "has the bans";

/// `None` for devices without interrupts, which irqbalance leaves alone.
pub(super) fn ban<'a>(
    split: &CpuSplit,
    states: impl Iterator<Item = &'a DeviceState<'a>>,
) -> Option<Ban> {
    let irqs = states.flat_map(|state| &state.irqs).map(|irq| irq.number).collect();
    Some(Ban { cpus: split.reactors.clone(), irqs }).filter(|ban| !ban.irqs.is_empty())
}

impl Isolation<'_> {
    pub(super) fn ban_rows(&self, wanted: Option<&Ban>) -> Vec<Row> {
        [self.settings_row(wanted), self.daemon_row(wanted)].into_iter().flatten().collect()
    }

    pub(super) fn set_ban(&self, wanted: Option<&Ban>) -> Vec<Row> {
        let (mut settings_row, mut has_written) = (self.settings_row(wanted), false);
        if let (Some(settings), Some(row)) = (self.host.irqbalance_settings(), &mut settings_row)
            && let Some(text) = settings.with(self.interface, wanted)
        {
            let written = Replacement::durable(&settings.path).and_then(|new| new.commit(&text));
            row.problem = written.err().map(|e| format!("refused: {e}"));
            has_written = row.problem.is_none();
        }
        let mut daemon_row = self.daemon_row(wanted);
        let is_behind = daemon_row.as_ref().is_some_and(Row::differs);
        if self.host.irqbalance().is_some() && (has_written || is_behind) {
            let problem = self.restart_irqbalance(wanted).err();
            if let Some(row) = daemon_row.as_mut().or(settings_row.as_mut()) {
                row.problem = problem;
            }
        }
        [settings_row, daemon_row].into_iter().flatten().collect()
    }

    fn restart_irqbalance(&self, wanted: Option<&Ban>) -> Result<(), String> {
        if self.host.irqbalance_settings().is_none() {
            return Err("it has no settings file in /etc; stop it, or create that file".into());
        }
        let restarted = self.kernel.run("systemctl", &["try-restart", "irqbalance.service"]);
        restarted.map_err(|cause| format!("restart irqbalance yourself (systemctl: {cause})"))?;
        match self.daemon_row(wanted) {
            Some(row) if row.differs() => {
                Err("restart irqbalance yourself, with $IRQBALANCE_ARGS from its settings".into())
            }
            _ => Ok(()),
        }
    }

    fn settings_row(&self, wanted: Option<&Ban>) -> Option<Row> {
        let settings = self.host.irqbalance_settings()?;
        let found = settings.ban_of(self.interface);
        let describe = |ban: Option<&Ban>| ban.map_or(NO_BAN.into(), Ban::to_string);
        let is_edited = found == wanted && settings.with(self.interface, wanted).is_some();
        (found.is_some() || wanted.is_some()).then(|| Row {
            setting: "irqbalance bans".into(),
            found: Some(if is_edited { "overridden by an edit".into() } else { describe(found) }),
            wanted: describe(wanted),
            problem: None,
        })
    }

    fn daemon_row(&self, wanted: Option<&Ban>) -> Option<Row> {
        let (wanted, daemon) = (wanted?, self.host.irqbalance()?);
        let is_behind = wanted.irqs.iter().any(|&irq| daemon.may_move(irq));
        Some(Row {
            setting: "running irqbalance".into(),
            found: Some(if is_behind { "may move the IRQs" } else { IN_FORCE }.into()),
            wanted: IN_FORCE.into(),
            problem: None,
        })
    }
}
