//! What the settings were before isolation. The record lies in `/run`, and so lasts exactly as long
//! as the changes do.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use super::knob::{DeviceState, Knob, Values};
use super::{Error, Row};
use crate::Host;
use crate::files::{Replacement, read_table};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub interface: String,
    /// Those of the last `apply`.
    pub network_cpus: String,
    devices: BTreeMap<String, Original>,
}

#[derive(Serialize, Deserialize)]
struct Original {
    identity: Option<u64>,
    is_stacked: bool,
    values: Vec<(Knob, String)>,
}

pub(super) struct Records<'a> {
    pub host: &'a Host,
    pub folder: &'a Path,
}

impl Record {
    /// Keeps the first value that it sees of each setting.
    pub fn add(&mut self, host: &Host, state: &DeviceState<'_>) {
        let device = &state.device;
        let original = self.devices.entry(device.name.clone()).or_insert_with(|| Original {
            identity: host.device_identity(&device.name),
            is_stacked: device.is_stacked,
            values: Vec::new(),
        });
        let mut values = state.values.clone();
        values.extend(original.values.drain(..));
        original.values.extend(values);
    }

    pub fn covers(&self, device: &str) -> bool {
        self.devices.contains_key(device)
    }

    /// The recorded settings that should be there to read, and are not.
    pub fn unreadable(&self, state: &DeviceState<'_>) -> Vec<Row> {
        let is_lost = |knob: &Knob| match knob {
            // Many drivers give up all their IRQs while the link is down.
            Knob::Irq { .. } => state.irqs.is_empty(),
            // The others come and go with their queues.
            _ => knob.is_structural() && !state.values.contains_key(knob),
        };
        let values = self.devices.get(&state.device.name).into_iter().flat_map(|old| &old.values);
        let row = |(knob, _): &(Knob, String)| Row {
            setting: state.label(knob),
            found: None,
            wanted: "readable".into(),
            problem: Some("cannot be read; try again when the link is up".into()),
        };
        values.filter(|(knob, _)| is_lost(knob)).map(row).collect()
    }

    pub fn originals(&self) -> impl Iterator<Item = (crate::nic::Device, Values)> {
        self.devices.iter().map(|(name, Original { is_stacked, values, .. })| {
            let device = crate::nic::Device { name: name.clone(), is_stacked: *is_stacked };
            (device, values.iter().cloned().collect())
        })
    }
}

impl Records<'_> {
    /// Keeps a second `apply` or `revert` waiting for as long as it is held.
    pub fn lock(&self) -> Result<Flock<File>, Error> {
        let path = self.folder.join("lock");
        let mut options = File::options();
        // Whoever can open the file can hold the lock.
        std::os::unix::fs::OpenOptionsExt::mode(options.create(true).append(true), 0o600);
        let file = std::fs::create_dir_all(self.folder).and_then(|()| options.open(&path));
        let lock = |file| Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, cause)| cause);
        file.and_then(|file| Ok(lock(file)?)).map_err(|cause| Error::Unwritable { path, cause })
    }

    pub fn load(&self, interface: &str) -> Result<Option<Record>, Error> {
        self.read(&self.path(interface))
    }

    /// Those of other interfaces.
    pub fn others(&self, interface: &str) -> impl Iterator<Item = Record> {
        let (own, files) = (self.path(interface), self.folder.read_dir().into_iter().flatten());
        let paths = files.flatten().map(|file| file.path()).filter(move |path| *path != own);
        paths.filter_map(|path| self.read(&path).ok()?)
    }

    pub fn save(&self, record: &Record) -> Result<(), Error> {
        let path = self.path(&record.interface);
        let text = serde_json::to_string(record).expect("a record is plain data");
        let saved = Replacement::durable(&path).and_then(|new| new.commit(&text));
        saved.map_err(|cause| Error::Unwritable { path, cause })
    }

    pub fn remove(&self, interface: &str) -> Result<(), Error> {
        let path = self.path(interface);
        std::fs::remove_file(&path).map_err(|cause| Error::Unwritable { path, cause })
    }

    fn read(&self, path: &Path) -> Result<Option<Record>, Error> {
        let unreadable = |cause| Error::BadRecord { path: path.into(), cause };
        let text = match read_table(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(unreadable)?,
        };
        let mut record: Record =
            serde_json::from_str(&text).map_err(|cause| unreadable(cause.into()))?;
        // A device that was created anew has lost our changes, and may have other defaults.
        // One that was renamed has kept them.
        let names = self.host.interfaces();
        let name_of = |old: &Original| {
            names.iter().find(|name| self.host.device_identity(name) == old.identity).cloned()
        };
        let devices = std::mem::take(&mut record.devices).into_values();
        record.devices.extend(devices.filter_map(|old| Some((name_of(&old)?, old))));
        Ok(Some(record))
    }

    /// Network namespaces may share the folder, and each has its own names.
    fn path(&self, interface: &str) -> PathBuf {
        let namespace = self.host.path("proc/self/ns/net").metadata().map_or(0, |ns| ns.ino());
        self.folder.join(format!("{interface}@{namespace}.json"))
    }
}
