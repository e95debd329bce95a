//! The only ways in which isolation changes the machine, so that tests can stand in for it.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::unistd::{AccessFlags, Uid, eaccess};

pub trait Kernel {
    /// To a file of sysfs or procfs.
    fn write(&self, path: &Path, text: &str) -> io::Result<()>;
    fn may_write(&self, path: &Path) -> io::Result<()>;
    /// Gives what it printed. The error is `NotFound` only if there is no such program.
    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<String>;
    fn wait(&self, time: Duration);
}

pub struct ThisKernel;

impl Kernel for ThisKernel {
    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        std::fs::File::options().write(true).truncate(true).open(path)?.write_all(text.as_bytes())
    }

    fn may_write(&self, path: &Path) -> io::Result<()> {
        Ok(eaccess(path, AccessFlags::W_OK)?)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<String> {
        let mut command = Command::new(program);
        if !Uid::effective().is_root() {
            // An ordinary user's path seldom has these, and `plan` is for ordinary users.
            let mut path = std::env::var_os("PATH").unwrap_or("/usr/bin".into());
            path.push(":/usr/sbin:/sbin");
            command.env("PATH", path);
        }
        let output = command.args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).output()?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let message = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
        let command = arguments.join(" ");
        Err(io::Error::other(format!("`{program} {command}` failed: {message}")))
    }

    fn wait(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
