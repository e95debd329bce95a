//! A server whose binary and configuration file can be changed, and that is followed across upgrades.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{BINARY, FORCED_TO_FLASH, LOOPBACK, PATIENT_DISK, Server};

pub struct Upgrading {
    pub server: Server,
    pub folder: TempDir,
}

impl Upgrading {
    pub fn start(flags: &str) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), flags, Server::spawn)
    }

    /// The server starts in `folder`. A busy machine must not be taken for a process that hangs.
    pub fn start_in(folder: TempDir, flags: &str, spawn: impl FnOnce(Command) -> Server) -> Self {
        let [binary, config] = ["tesserad", "config.toml"].map(|name| folder.path().join(name));
        symlink(BINARY, &binary).unwrap();
        fs::write(config, "upgrade.timeout_ms = 60000").unwrap();
        let flash = format!("{PATIENT_DISK} -o ext_path=flash:64m");
        let flash = if flags.contains(FORCED_TO_FLASH) { &flash } else { "" };
        let flags = format!("--config config.toml -P pid {flash} {flags}");
        let mut command = Command::new(binary);
        command.args(LOOPBACK).args(flags.split_whitespace()).current_dir(&folder);
        let upgrading = Self { server: spawn(command), folder };
        super::eventually("it has a pid file", || upgrading.path("pid").exists());
        upgrading
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(fs::read_to_string(self.path("pid")).unwrap().trim().parse().unwrap())
    }

    pub fn configure(&self, toml: &str) {
        let patience = if toml.contains("upgrade.") { "" } else { "upgrade.timeout_ms = 60000\n" };
        fs::write(self.path("config.toml"), format!("{patience}{toml}")).unwrap();
    }

    /// Gives what `tesserad upgrade` prints.
    pub fn upgrade(&self) -> Result<String, String> {
        let output =
            Command::new(BINARY).args(["upgrade", &self.pid().to_string()]).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// Each number gives another count of reactors, or another partition mode.
    pub fn upgrade_to_shape(&self, number: usize) {
        let mode = ["shared-nothing", "shared-everything", "shared-nothing"][number % 3];
        self.configure(&format!("reactors.count = {}\npartition.mode = {mode:?}", 1 + number % 4));
        self.upgrade().unwrap();
    }
}

impl Drop for Upgrading {
    fn drop(&mut self) {
        // Only the first process is a child of ours.
        let pid = fs::read_to_string(self.path("pid")).ok().and_then(|pid| pid.trim().parse().ok());
        let is_ours = |pid: &i32| {
            let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            command.starts_with(self.path("tesserad").as_os_str().as_encoded_bytes())
        };
        pid.filter(is_ours).inspect(|&pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
    }
}

/// A process that nobody has waited for counts as ended.
pub fn has_ended(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .map_or(true, |status| status.contains("State:\tZ"))
}
