//! The files of a cpuset hierarchy, in either version.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Pid;
use tessera_host::Cpus;
use tessera_host::files::read_table;

use crate::process::Process;

const V2_MOUNT: &str = "/sys/fs/cgroup";

pub struct Cgroup {
    pub folder: PathBuf,
    pub is_v2: bool,
    /// Those that it had when it was opened.
    pub cpus: Cpus,
}

impl Cgroup {
    pub fn open(folder: &Path) -> Result<Self, String> {
        let shown = folder.display();
        let folder = folder.canonicalize().map_err(|cause| {
            format!("cannot open the cgroup {shown}: {cause}; create it, or correct the path")
        })?;
        let (is_v2, cpus, remedy) = match statfs(&folder).map(|found| found.filesystem_type()) {
            Ok(CGROUP2_SUPER_MAGIC) => {
                (true, "cpuset.cpus.effective", "write +cpuset to its parent's subtree_control")
            }
            Ok(CGROUP_SUPER_MAGIC) => {
                (false, "cpuset.effective_cpus", "use the cpuset hierarchy, and set cpus and mems")
            }
            _ => return Err(format!("{shown} is not a cgroup; name one below /sys/fs/cgroup")),
        };
        let has = |file| folder.join(file).exists();
        if if is_v2 { !has("cgroup.type") } else { has("release_agent") } {
            return Err(format!("{shown} is the root cgroup; create one below it, and name that"));
        }
        let read = |file| read_table(folder.join(file)).unwrap_or_default();
        let has_memory = is_v2 || !read("cpuset.mems").trim().is_empty();
        let cpus = Cpus::parse(&read(cpus)).filter(|_| has_memory);
        let cpus = cpus.ok_or_else(|| format!("{shown} has no cpuset; {remedy}"))?;
        Ok(Self { folder, is_v2, cpus })
    }

    pub fn delegated() -> Result<Self, String> {
        let memberships = read_table("/proc/self/cgroup").unwrap_or_default();
        let is_unified = statfs(V2_MOUNT).is_ok_and(|x| x.filesystem_type() == CGROUP2_SUPER_MAGIC);
        let path = membership(&memberships, true).filter(|_| is_unified);
        let path = path.ok_or("systemd delegates cpusets only on cgroup v2; use --cgroup")?;
        Self::open(&Path::new(V2_MOUNT).join(path))
            .map_err(|cause| format!("the unit needs Delegate=cpuset, as {cause}"))
    }

    /// Another cgroup, whose CPUs can be narrowed without narrowing ours.
    pub fn neighbour(&self, folder: &Path) -> Result<Self, String> {
        let other = Self::open(folder)?;
        if self.folder.starts_with(&other.folder) || other.folder.starts_with(&self.folder) {
            return Err(format!(
                "cannot confine {other}, which overlaps {self}; name one beside it"
            ));
        }
        let mut entries = other.folder.read_dir().into_iter().flatten().flatten();
        if !other.is_v2 && entries.any(|entry| entry.path().is_dir()) {
            return Err(format!(
                "cannot confine {other}: cgroup v1 does not narrow a cpuset that has others below \
                 it; name those"
            ));
        }
        Ok(other)
    }

    /// Keeps a second arbiter out.
    pub fn lock(&self) -> io::Result<Flock<File>> {
        Flock::lock(File::open(&self.folder)?, FlockArg::LockExclusiveNonblock)
            .map_err(|_| io::Error::other(format!("another arbiter has {self}")))
    }

    pub fn unmanaged(&self) -> PathBuf {
        self.folder.join("unmanaged")
    }

    pub fn core(&self, cpu: usize) -> PathBuf {
        self.folder.join(format!("cpu{cpu}"))
    }

    /// Whether it is a folder such as arbiters make here.
    pub fn is_child(&self, folder: &Path) -> bool {
        let cpu = || folder.file_name()?.to_str()?.strip_prefix("cpu")?.parse().ok();
        folder == self.unmanaged() || cpu().is_some_and(|cpu| folder == self.core(cpu))
    }

    pub fn create_child(&self, child: &Path) -> io::Result<()> {
        fs::create_dir(child).map_err(|cause| explain("create", child, &cause))?;
        if self.is_v2 {
            // Only within a threaded subtree can the threads of a process part.
            write(&child.join("cgroup.type"), "threaded")
        } else {
            write(&child.join("cpuset.mems"), read_table(self.folder.join("cpuset.mems"))?)
        }
    }

    /// Their threads come up into this cgroup.
    pub fn remove_children(&self) -> io::Result<()> {
        let entries = self.folder.read_dir()?.flatten().map(|entry| entry.path());
        for child in entries.filter(|entry| self.is_child(entry)) {
            // Threads may be starting or ending meanwhile.
            for attempts_left in (0..100).rev() {
                for thread in self.threads_in(&child) {
                    _ = self.move_thread(thread, &self.folder);
                }
                match fs::remove_dir(&child) {
                    Err(cause) if cause.kind() == ErrorKind::ResourceBusy && attempts_left > 0 => {
                        std::thread::sleep(std::time::Duration::from_millis(10));
                    }
                    Err(cause) => return Err(explain("remove", &child, &cause)),
                    Ok(()) => break,
                }
            }
        }
        Ok(())
    }

    pub fn threads_in(&self, folder: &Path) -> Vec<Pid> {
        let list = read_table(folder.join(self.threads_file())).unwrap_or_default();
        // A thread of another pid namespace shows as 0, which in a write would mean ourselves.
        list.lines()
            .filter_map(|id| id.parse().ok().filter(|&id| id > 0))
            .map(Pid::from_raw)
            .collect()
    }

    pub fn move_thread(&self, thread: Pid, folder: &Path) -> io::Result<()> {
        write_plainly(&folder.join(self.threads_file()), thread)
    }

    fn threads_file(&self) -> &'static str {
        if self.is_v2 { "cgroup.threads" } else { "tasks" }
    }

    /// The cgroup of the process's first thread. `None` if it is beyond what we see.
    pub fn folder_of(&self, process: &Process) -> Option<PathBuf> {
        let device = |folder: &Path| Some(folder.metadata().ok()?.dev());
        let within = self.folder.ancestors().take_while(|one| device(one) == device(&self.folder));
        let memberships = process.read("cgroup").ok()?;
        Some(within.last()?.join(membership(&memberships, self.is_v2)?)).filter(|x| x.is_dir())
    }
}

impl Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.display().fmt(f)
    }
}

/// Relative to the hierarchy's root.
fn membership(memberships: &str, is_v2: bool) -> Option<&str> {
    let wanted = if is_v2 { "" } else { "cpuset" };
    let mut lines = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let (_, path) = lines.find(|(names, _)| names.split(',').any(|name| name == wanted))?;
    path.split('/').all(|part| part != "..").then_some(path)
}

pub fn move_process(process: Pid, folder: &Path) -> io::Result<()> {
    write(&folder.join("cgroup.procs"), process)
}

pub fn set_cpus(folder: &Path, cpus: impl Display) -> io::Result<()> {
    write(&folder.join("cpuset.cpus"), cpus)
}

pub fn write(file: &Path, value: impl Display) -> io::Result<()> {
    write_plainly(file, value).map_err(|cause| explain("write", file, &cause))
}

fn write_plainly(file: &Path, value: impl Display) -> io::Result<()> {
    // The kernel takes each write as a whole value, and does not see an empty one.
    File::options().write(true).open(file)?.write_all(format!("{value}\n").as_bytes())
}

pub fn explain(verb: &str, path: &Path, cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {verb} {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_right_hierarchy_is_picked() {
        let hybrid = "4:name=systemd:/x\n3:cpu,cpuset:/a:/b\n0::/c.slice\n";
        for (memberships, is_v2, expected) in [
            (hybrid, false, Some("a:/b")),
            (hybrid, true, Some("c.slice")),
            ("0::/\n", true, Some("")),
            ("0::/\n", false, None),
            ("0::/../outside\n", true, None),
        ] {
            assert_eq!(membership(memberships, is_v2), expected, "{memberships:?}");
        }
    }
}
