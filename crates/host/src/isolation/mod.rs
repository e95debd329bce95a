//! Keeps an interface's interrupts and packet processing off the reactors' CPUs.

mod bans;
mod change;
mod delivery;
mod ethtool;
mod goal;
mod kernel;
mod knob;
mod record;
mod report;
mod split;

use std::path::Path;

use self::change::Change;
use self::goal::{Goal, has_custom_table};
pub use self::kernel::{Kernel, ThisKernel};
use self::knob::{DeviceState, Knob, Values};
use self::record::{Record, Records};
pub use self::report::{Error, Report, Row};
pub use self::split::CpuSplit;
use crate::nic::device_file;
use crate::{Cpus, Host};

const CAP_NET_ADMIN: u32 = 12;

pub struct Isolation<'a> {
    pub host: &'a Host,
    pub kernel: &'a dyn Kernel,
    pub interface: &'a str,
    /// `None` for those of the last `apply`, or else a proposal.
    pub network_cpus: Option<&'a Cpus>,
    /// Where the old settings are kept.
    pub records: &'a Path,
}

/// What a command works from.
struct Inspection<'a> {
    goal: Goal<'a>,
    states: Vec<DeviceState<'a>>,
    /// Empty before the first `apply`.
    record: Record,
}

impl<'a> Isolation<'a> {
    pub fn plan(&self) -> Result<Report, Error> {
        let Inspection { goal, states, .. } = self.inspect()?;
        let mut report = self.compare(&goal, &states, |state| goal.predicted_values(state));
        let is_resized = |state: &&DeviceState<'_>| {
            goal.values(state).get(&Knob::Queues).is_some_and(|n| *n != state.values[&Knob::Queues])
        };
        report.notices.extend(states.iter().filter(is_resized).map(|state| {
            let name = &state.device.name;
            format!(
                "{name} may lose its link for a moment, and get other IRQs, as its queues change"
            )
        }));
        Ok(report)
    }

    pub fn check(&self) -> Result<Report, Error> {
        let Inspection { goal, states, record } = self.inspect()?;
        let mut report = self.compare(&goal, &states, |state| goal.values(state));
        report.rows.extend(states.iter().flat_map(|state| record.unreadable(state)));
        self.check_delivery(states.iter(), &mut report);
        Ok(report)
    }

    pub fn apply(&self) -> Result<Report, Error> {
        // Bad input must not create the lock file. The machine may change while we wait for the
        // lock, so it is inspected again afterwards.
        self.inspect()?;
        self.check_rights()?;
        let (records, _lock) = (self.records(), self.records().lock()?);
        let Inspection { goal, states, mut record } = self.inspect()?;
        states.iter().try_for_each(|state| self.check_files(state, &goal.values(state)))?;
        states
            .iter()
            .try_for_each(|state| self.check_not_isolated_elsewhere(&state.device.name))?;
        (record.interface, record.network_cpus) =
            (self.interface.into(), goal.split.network.to_string());
        let save = |changes: &[Change<'_>], record: &mut Record| {
            changes.iter().for_each(|change| record.add(self.host, &change.state));
            records.save(record)
        };

        let mut report = self.start_report(&goal, &states);
        let mut changes = Vec::from_iter(states.into_iter().map(Change::new));
        save(&changes, &mut record)?;
        changes.iter_mut().for_each(|change| change.restructure(|state| goal.values(state)));
        // New queues have brought new settings.
        save(&changes, &mut record)?;
        // Before the IRQs move, or irqbalance might move them back.
        let ban = bans::ban(&goal.split, changes.iter().map(|change| &change.state));
        let ban_rows = self.set_ban(ban.as_ref());
        for change in &mut changes {
            let wanted = goal.values(&change.state);
            change.finish(&wanted);
            report.rows.extend(change.rows(&wanted).chain(record.unreadable(&change.state)));
        }
        report.rows.extend(ban_rows);
        self.check_delivery(changes.iter().map(|change| &change.state), &mut report);
        Ok(report)
    }

    /// The record stays until all is restored, so that another `revert` can try again.
    pub fn revert(&self) -> Result<Report, Error> {
        let records = self.records();
        // The bans outlast a reboot, and the record the interface, so either is enough.
        if !self.is_applied()? && self.ban_rows(None).is_empty() {
            self.check_interface()?;
            self.check_not_isolated_elsewhere(self.interface)?;
            let notice = format!("{} is not isolated, so there is nothing to do", self.interface);
            return Ok(Report { notices: vec![notice], ..Report::default() });
        }
        self.check_ethtool()?;
        self.check_rights()?;
        let _lock = records.lock()?;
        let record = records.load(self.interface)?;
        let mut changes = Vec::new();
        for (device, mut originals) in record.iter().flat_map(Record::originals) {
            originals.retain(|_, value| value != ethtool::CUSTOM_TABLE);
            let state = DeviceState::read(self.host, self.kernel, device);
            self.check_files(&state, &originals)?;
            changes.push((Change::new(state), originals));
        }
        let mut report = Report::default();
        for (mut change, originals) in changes {
            change.restructure(|_| originals.clone());
            change.finish(&originals);
            report.rows.extend(change.rows(&originals));
            report.rows.extend(record.iter().flat_map(|record| record.unreadable(&change.state)));
        }
        report.rows.extend(self.set_ban(None));
        if record.is_some() && report.problems() == 0 {
            records.remove(self.interface)?;
        }
        Ok(report)
    }

    /// Whether there has been an `apply`, and no `revert` since.
    pub fn is_applied(&self) -> Result<bool, Error> {
        Ok(!self.interface.contains('/') && self.records().load(self.interface)?.is_some())
    }

    /// Changes whenever a link has flapped, a driver was reloaded or a bond has other members.
    pub fn link_history(&self) -> String {
        let of_device = |name: &str| {
            let read = |file| self.host.read(device_file(name, file)).unwrap_or_default();
            let identity = self.host.device_identity(name);
            format!("{name} {identity:?} {} {}", read("carrier_changes"), read("flags"))
        };
        self.host.devices_of(self.interface).iter().map(|device| of_device(&device.name)).collect()
    }

    /// Finds all that can be wrong with the command, and changes nothing.
    fn inspect(&self) -> Result<Inspection<'a>, Error> {
        self.check_interface()?;
        let devices = self.host.devices_of(self.interface);
        if devices.iter().all(|device| device.is_stacked) {
            return Err(Error::NoMembers(self.interface.into()));
        }
        let nodes =
            Vec::from_iter(devices.iter().filter_map(|d| self.host.node_of_device(&d.name)));
        let record = self.records().load(self.interface)?.unwrap_or_default();
        let recorded = Cpus::parse(&record.network_cpus);
        let split = CpuSplit::new(self.host, self.network_cpus.or(recorded.as_ref()), &nodes)?;
        self.check_ethtool()?;
        let states =
            devices.into_iter().map(|device| DeviceState::read(self.host, self.kernel, device));
        let goal = Goal { host: self.host, split, nodes };
        Ok(Inspection { goal, states: states.collect(), record })
    }

    fn compare(
        &self,
        goal: &Goal<'_>,
        states: &[DeviceState<'_>],
        wanted: impl Fn(&DeviceState<'_>) -> Values,
    ) -> Report {
        let mut report = self.start_report(goal, states);
        for state in states {
            report.rows.extend(wanted(state).into_iter().map(|(knob, wanted)| {
                let found = state.values.get(&knob).cloned();
                Row { setting: state.label(&knob), found, wanted, problem: None }
            }));
        }
        report.rows.extend(self.ban_rows(bans::ban(&goal.split, states.iter()).as_ref()));
        report
    }

    fn start_report(&self, goal: &Goal<'_>, states: &[DeviceState<'_>]) -> Report {
        let mut notices = Vec::new();
        for state in states.iter().filter(|state| !state.device.is_stacked) {
            let name = &state.device.name;
            if !self.host.is_up(name) {
                notices.push(format!("{name} is down; apply again when it is up"));
            } else if state.irqs.is_empty() {
                notices.push(format!("{name} has no IRQs of its own, so RPS does the steering"));
            }
            if state.channels.is_none() {
                notices
                    .push(format!("{name} keeps its queues, as `ethtool -l` does not show them"));
            }
            if has_custom_table(state) {
                notices.push(format!(
                    "{name} keeps its queues and its RSS table, which ethtool could not restore"
                ));
            }
        }
        Report { split: Some(goal.split.clone()), rows: Vec::new(), notices }
    }

    fn check_interface(&self) -> Result<(), Error> {
        let known = self.host.interfaces();
        if known.iter().any(|name| name == self.interface) {
            return Ok(());
        }
        Err(Error::UnknownInterface { interface: self.interface.into(), known })
    }

    fn check_not_isolated_elsewhere(&self, device: &str) -> Result<(), Error> {
        match self.records().others(self.interface).find(|other| other.covers(device)) {
            Some(Record { interface, .. }) => {
                Err(Error::AlreadyIsolated { device: device.into(), interface })
            }
            None => Ok(()),
        }
    }

    fn check_ethtool(&self) -> Result<(), Error> {
        self.kernel.run("ethtool", &["--version"]).map(drop).map_err(Error::NoEthtool)
    }

    fn check_rights(&self) -> Result<(), Error> {
        if self.host.has_capability(CAP_NET_ADMIN) { Ok(()) } else { Err(Error::NoRights) }
    }

    fn check_files(&self, state: &DeviceState<'_>, wanted: &Values) -> Result<(), Error> {
        let present = wanted.keys().filter(|&knob| state.values.contains_key(knob));
        let settings = self.host.irqbalance_settings().filter(|_| !state.irqs.is_empty());
        let mut files = present.filter_map(|knob| state.file(knob)).chain(settings.map(|s| s.path));
        files.try_for_each(|path| {
            self.kernel.may_write(&path).map_err(|cause| Error::Unwritable { path, cause })
        })
    }

    fn records(&self) -> Records<'a> {
        Records { host: self.host, folder: self.records }
    }
}
