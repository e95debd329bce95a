//! The restart file's place on disk.
//!
//! Invariant: it exists only while no server that was given it is serving. So it is never older
//! than a write that has been acknowledged.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::geteuid;
use rustix::fs::{FlockOperation, flock};
use tessera_host::Failure;

use crate::config::Config;
use crate::os::files::with_suffix;
use crate::plan::restart_file::lock_path;
use crate::run::inherited::Locks;

/// memcached keeps this beside its own file. Beside any other, it makes memcached crash.
const MEMCACHED_METADATA: &str = ".meta";

pub struct RestartFile {
    path: PathBuf,
    /// Held on a separate file, because the restart file is removed once it has been loaded.
    lock: File,
}

impl RestartFile {
    /// Fails now if saving would, as far as that can be known.
    pub fn claim(config: &Config, locks: &mut Locks) -> Result<Self, Failure> {
        let path = config.path(&config.restart_file);
        let (name, lock_path) = (path.display().to_string(), lock_path(&path));
        let unwritable = || {
            Failure::system(format!(
                "-e needs a folder that the server's user can write, for {name}"
            ))
        };
        let lock = create(&lock_path, false).map_err(|cause| match lock_path.exists() {
            true => Failure::system(format_args!(
                "cannot open {name}.lock; give it to the server's user"
            ))(cause),
            false => unwritable()(cause),
        })?;
        let locked =
            locks.acquire(&lock, || Ok(flock(&lock, FlockOperation::NonBlockingLockExclusive)?));
        locked.map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Failure::System(format!(
                "another server has {name}; wait until that has stopped, or give -e another file"
            )),
            _ => Failure::system(format_args!("cannot lock {name}.lock"))(cause),
        })?;
        // A server that was killed while it saved has left one.
        let temporary = with_suffix(&path, ".saving");
        _ = fs::remove_file(&temporary);
        let file = Self { path, lock };
        let tried = create(&temporary, true).and_then(|_| fs::remove_file(&temporary));
        tried.and_then(|()| file.sync_folder()).map_err(unwritable())?;
        Ok(file)
    }

    pub fn open(&self) -> io::Result<Option<File>> {
        match File::open(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            // In a shared folder, anybody could choose what we serve.
            Ok(file) if ![0, geteuid().as_raw()].contains(&file.metadata()?.uid()) => {
                Err(io::Error::other("another user owns it"))
            }
            opened => opened.map(Some),
        }
    }

    pub fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    pub fn remove(&self) -> Result<(), Failure> {
        let removed = fs::remove_file(&self.path).and_then(|()| self.sync_folder());
        removed.map_err(Failure::system(format_args!("cannot remove {self}, which would go stale")))
    }

    /// Gives its new name.
    pub fn set_aside(&self) -> Result<PathBuf, Failure> {
        let mut names = (1..).map(|number| with_suffix(&self.path, &format!(".bad{number}")));
        let aside = names.find(|name| name.symlink_metadata().is_err()).expect("they are endless");
        let [from, to] = [&self.path, &aside].map(|path| with_suffix(path, MEMCACHED_METADATA));
        _ = fs::rename(from, to);
        let renamed = fs::rename(&self.path, &aside).and_then(|()| self.sync_folder());
        renamed.map_err(Failure::system(format_args!("cannot use {self}, nor set it aside")))?;
        Ok(aside)
    }

    /// It appears whole or not at all.
    pub fn replace<T>(&self, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T, Failure> {
        let temporary = with_suffix(&self.path, ".saving");
        let replaced = create(&temporary, true).and_then(|file| {
            let outcome = write(&file)?;
            file.sync_data()?;
            self.check_lock()?;
            _ = fs::remove_file(with_suffix(&self.path, MEMCACHED_METADATA));
            fs::rename(&temporary, &self.path)?;
            self.sync_folder().map(|()| outcome)
        });
        replaced.inspect_err(|_| _ = fs::remove_file(&temporary)).map_err(Failure::system(
            format_args!("the next start will be cold, because {self} cannot be saved"),
        ))
    }

    /// If somebody has removed ours, a second server may have newer values.
    fn check_lock(&self) -> io::Result<()> {
        match lock_path(&self.path).metadata() {
            Ok(present) if present.ino() != self.lock.metadata()?.ino() => {
                Err(io::Error::other("another server has taken it over"))
            }
            _ => Ok(()),
        }
    }

    /// Otherwise a power cut could bring back a file that has been used.
    fn sync_folder(&self) -> io::Result<()> {
        File::open(self.path.parent().unwrap_or(Path::new("/")))?.sync_all()
    }
}

impl fmt::Display for RestartFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

fn create(path: &Path, must_be_new: bool) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).create_new(must_be_new).mode(0o600);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}
