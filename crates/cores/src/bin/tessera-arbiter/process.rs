//! A client's process and threads, as the kernel knows them.

use std::fs::{File, ReadDir};
use std::io;
use std::rc::Rc;

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::Pid;

pub struct Process {
    pub id: Pid,
    /// From the socket's credentials.
    pub user: u32,
    /// In `/proc`. It turns empty when the process ends, even if another gets its id.
    folder: File,
}

#[derive(Clone)]
pub struct Thread {
    pub process: Rc<Process>,
    id: Pid,
}

impl Process {
    pub fn open(id: Pid, user: u32) -> io::Result<Rc<Self>> {
        let process = Rc::new(Self { id, user, folder: File::open(format!("/proc/{id}"))? });
        process.owns(id).then_some(process).ok_or(io::Error::other("it belongs to another user"))
    }

    /// Root may have become another user since it connected; nobody else may.
    fn owns(&self, thread: Pid) -> bool {
        let found = fstatat(&self.folder, format!("task/{thread}").as_str(), AtFlags::empty());
        found.is_ok_and(|found| self.user == 0 || found.st_uid == self.user)
    }

    /// False also for a zombie, whose socket may live on in its child.
    pub fn is_alive(&self) -> bool {
        let is_zombie = self.stat(3).is_none_or(|state| state == "Z");
        let has_more_threads = || self.stat(20).is_some_and(|threads| threads != "1");
        self.owns(self.id) && (!is_zombie || has_more_threads())
    }

    /// Escaped, since the process chooses it.
    pub fn name(&self) -> String {
        let name = self.read("comm").unwrap_or_default();
        name.strip_suffix('\n').unwrap_or("?").escape_default().to_string()
    }

    /// With its id, this tells the process from any other since boot.
    pub fn start_time(&self) -> Option<u64> {
        self.stat(22)?.parse().ok()
    }

    /// Numbered as in proc(5).
    fn stat(&self, field: usize) -> Option<String> {
        let stat = self.read("stat").ok()?;
        Some(stat.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.into())
    }

    pub fn read(&self, file: &str) -> io::Result<String> {
        let file = openat(&self.folder, file, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let bytes = tessera_host::files::read_within(File::from(file), 1)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Whether it numbers its threads differently than we do.
    pub fn is_in_inner_namespace(&self) -> bool {
        self.read("status").is_ok_and(|status| ids_by_namespace(&status).count() > 1)
    }

    /// `None` unless the thread is this process's.
    pub fn thread(self: &Rc<Self>, id: u32) -> Option<Thread> {
        let id = Pid::from_raw(id.try_into().ok()?);
        self.owns(id).then(|| Thread { process: self.clone(), id })
    }

    pub fn scan_threads(self: &Rc<Self>) -> Option<ThreadScan> {
        let entries = std::fs::read_dir(format!("/proc/{}/task", self.id)).ok()?;
        Some(ThreadScan { process: self.clone(), entries })
    }
}

impl Thread {
    /// Ask just before each use: a thread that has ended passes its id on.
    pub fn checked_id(&self) -> io::Result<Pid> {
        if self.process.owns(self.id) { Ok(self.id) } else { Err(nix::Error::ESRCH.into()) }
    }

    pub fn key(&self) -> (Pid, Pid) {
        (self.process.id, self.id)
    }
}

/// A process's threads, each with the id that it has in its own namespace.
pub struct ThreadScan {
    process: Rc<Process>,
    entries: ReadDir,
}

impl Iterator for ThreadScan {
    type Item = (u32, Thread);

    fn next(&mut self) -> Option<Self::Item> {
        self.entries.by_ref().map_while(Result::ok).find_map(|entry| {
            let thread = self.process.thread(entry.file_name().to_str()?.parse().ok()?)?;
            let status = self.process.read(&format!("task/{}/status", thread.id)).ok()?;
            Some((ids_by_namespace(&status).last()?.parse().ok()?, thread))
        })
    }
}

fn ids_by_namespace(status: &str) -> impl Iterator<Item = &str> {
    status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or("").split_whitespace()
}
