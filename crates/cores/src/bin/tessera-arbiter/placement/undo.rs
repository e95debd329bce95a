//! How to undo what the arbiter does to cgroups. It is saved before each change, so a clean exit
//! and the start after a kill do the same.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{Pid, Uid};
use serde::{Deserialize, Serialize};
use tessera_host::Failure;
use tessera_host::files::read_table;

use super::cgroup::{self, Cgroup, explain};
use crate::limited_log;
use crate::process::Process;

#[derive(Serialize, Deserialize)]
pub struct UndoLog {
    #[serde(skip)]
    path: PathBuf,
    boot: String,
    cgroup: PathBuf,
    pub has_enabled_cpusets: bool,
    /// By process id.
    pub origins: BTreeMap<i32, Origin>,
    pub confined: Vec<Confined>,
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub start_time: Option<u64>,
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Confined {
    pub folder: PathBuf,
    pub setting: String,
    pub effective: String,
}

impl UndoLog {
    pub fn new(path: PathBuf, cgroup: &Cgroup) -> Self {
        let (cgroup, origins) = (cgroup.folder.clone(), BTreeMap::new());
        Self { path, boot: boot(), cgroup, has_enabled_cpusets: false, origins, confined: vec![] }
    }

    pub fn save(&self) -> io::Result<()> {
        let mut draft = self.path.clone().into_os_string();
        draft.push(".new");
        _ = fs::remove_file(&draft);
        let save = || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            fs::rename(&draft, &self.path)
        };
        save().map_err(|cause| explain("write", &self.path, &cause))
    }

    pub fn undo_earlier(path: &Path) -> Result<(), Failure> {
        let undo = || {
            let file = File::open(path)?;
            // Whoever writes it could have any process moved.
            if file.metadata()?.uid() != Uid::effective().as_raw() {
                return Err(io::Error::other("it belongs to another user"));
            }
            let undo_log = Self { path: path.into(), ..serde_json::from_reader(file)? };
            if undo_log.boot != boot() {
                return fs::remove_file(path);
            }
            tracing::warn!("the last arbiter did not exit cleanly; undoing its changes");
            let cgroup = Cgroup::open(&undo_log.cgroup).ok();
            let _lock = cgroup.as_ref().map(Cgroup::lock).transpose()?;
            undo_log.undo(cgroup.as_ref())
        };
        match undo() {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Failure::System(format!(
                "cannot undo what {} records: {cause}; mend that, or remove the file",
                path.display()
            ))),
            _ => Ok(()),
        }
    }

    /// The cgroup may be gone: systemd removes one that is empty.
    pub fn undo(&self, cgroup: Option<&Cgroup>) -> io::Result<()> {
        self.confined.iter().for_each(Confined::restore);
        if let Some(cgroup) = cgroup {
            self.origins.iter().for_each(|(&process, origin)| origin.restore(process, cgroup));
            cgroup.remove_children()?;
            if self.has_enabled_cpusets {
                cgroup::write(&cgroup.folder.join("cgroup.subtree_control"), "-cpuset")?;
            }
        }
        fs::remove_file(&self.path)
    }
}

impl Origin {
    /// Unless the process has ended, or someone has moved it elsewhere.
    pub fn restore(&self, process: i32, cgroup: &Cgroup) {
        let Ok(process) = Process::open(Pid::from_raw(process), 0) else { return };
        let is_ours = process.start_time() == self.start_time
            && cgroup.folder_of(&process).is_some_and(|now| now.starts_with(&cgroup.folder));
        if is_ours
            && let Err(cause) = cgroup::move_process(process.id, &self.folder)
            && process.is_alive()
        {
            limited_log::warn(format_args!("process {} stays in {cgroup}: {cause}", process.id));
        }
    }
}

impl Confined {
    pub fn restore(&self) {
        // Some kernels will not empty the setting of a cgroup that has processes.
        let restored = cgroup::set_cpus(&self.folder, &self.setting)
            .or_else(|_| cgroup::set_cpus(&self.folder, &self.effective));
        if let Err(cause) = restored {
            limited_log::warn(format_args!("{cause}; it should be {}", self.effective));
        }
    }
}

/// Process ids and start times mean nothing after a reboot.
fn boot() -> String {
    read_table("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
