//! The process itself: its user, limits, signals and files.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::prctl;
use nix::sys::resource::{RLIM_INFINITY, Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::unistd::{self, Uid, User};

use crate::config::Config;
use crate::failure::Failure;

const STOP_SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1];

/// Who to become. As in memcached, root must say, and anybody else stays who they are.
pub fn user_to_become(config: &Config) -> Result<Option<User>, Failure> {
    let name = &config.user;
    if !Uid::current().is_root() && !Uid::effective().is_root() {
        if !name.is_empty() {
            tracing::info!("-u {name:?} is ignored, because only root can change user");
        }
        return Ok(None);
    }
    if name.is_empty() {
        let message = "will not run as root unless told to: add -u nobody, or -u root to stay root";
        return Err(Failure::Usage(message.into()));
    }
    let user = User::from_name(name).map_err(Failure::system("cannot look up users"))?;
    let problem = format!("is {name:?}, but there is no such user; try -u nobody");
    Ok(Some(user.ok_or_else(|| config.objection("process.user", problem))?))
}

pub fn check_user(config: &Config) -> Result<(), Failure> {
    if config.user.is_empty() { Ok(()) } else { user_to_become(config).map(drop) }
}

pub fn become_user(user: &User) -> Result<(), Failure> {
    // A user namespace may forbid this call, and then no group can be given up.
    if let Err(cause) = unistd::setgroups(&[]) {
        tracing::warn!("cannot drop supplementary groups: {cause}");
    }
    let changed = unistd::setgid(user.gid).and_then(|()| unistd::setuid(user.uid));
    changed.map_err(Failure::system(format_args!("cannot become user {:?}", user.name)))
}

/// Raises the limit on open files as far as `-c` needs, or else as far as we may.
pub fn allow_descriptors(connections: u64, others: u64) -> Result<(), Failure> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)
        .map_err(Failure::system("cannot read the limit on open files"))?;
    let wanted = connections + others;
    if soft < wanted && setrlimit(Resource::RLIMIT_NOFILE, wanted, hard.max(wanted)).is_err() {
        let granted = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        tracing::warn!(
            "-c {connections} needs {wanted} open files and the limit is {granted}, so some \
             clients may have to wait; raise it with `ulimit -n` or LimitNOFILE"
        );
    }
    Ok(())
}

/// Call before becoming another user, who may not raise the limit.
pub fn lock_memory(stays_root: bool) {
    // Under a limit, an allocation beyond it would fail and end the server. Root has none.
    let unlimited = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    let locked = if stays_root { Ok(()) } else { unlimited }.and_then(|()| {
        let as_they_are_used = MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT);
        mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::MCL_FUTURE | as_they_are_used)
    });
    if let Err(cause) = locked {
        tracing::warn!(
            "-k has no effect: memory cannot be locked ({cause}); it needs `ulimit -l unlimited`"
        );
    }
}

/// Call before becoming another user, and again after that, which switches dumps off.
pub fn allow_core_dumps() -> Result<(), Failure> {
    let raised = setrlimit(Resource::RLIMIT_CORE, RLIM_INFINITY, RLIM_INFINITY).or_else(|_| {
        let (_, hard) = getrlimit(Resource::RLIMIT_CORE)?;
        if hard == 0 {
            Err(nix::Error::EPERM)
        } else {
            setrlimit(Resource::RLIMIT_CORE, hard, hard)
        }
    });
    raised
        .and_then(|()| prctl::set_dumpable(true))
        .map_err(Failure::system("-r cannot allow core dumps; see `ulimit -Hc`"))
}

/// Call before any thread starts, so that all of them leave these signals to the descriptor.
pub fn take_signals() -> Result<SignalFd, Failure> {
    let signals = SigSet::from_iter(STOP_SIGNALS) | Signal::SIGHUP;
    // A write beyond `ulimit -f` then fails, as on a full disk, and does not kill.
    let blocked = (signals | Signal::SIGXFSZ).thread_block();
    blocked
        .and_then(|()| signal_file(&signals))
        .map_err(Failure::system("cannot take over signals"))
}

/// After [`take_signals`]: one that has come and is waiting. A SIGHUP goes on waiting.
pub fn take_stop_signal() -> Option<Signal> {
    let received = signal_file(&SigSet::from_iter(STOP_SIGNALS)).ok()?.read_signal().ok()??;
    Signal::try_from(received.ssi_signo as i32).ok()
}

fn signal_file(signals: &SigSet) -> nix::Result<SignalFd> {
    SignalFd::with_flags(signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

/// User time, then system time.
pub fn cpu_time() -> [Duration; 2] {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("it fails only for a wrong argument");
    let times = [usage.user_time(), usage.system_time()];
    times.map(|time| Duration::from_micros(time.num_microseconds() as u64))
}

/// Whoever waits for the file never sees it half written.
pub fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}", std::process::id()));
    let may_replace = path.symlink_metadata().is_err() || is_plain_file(path);
    // The file may be ours though its folder is not.
    let Some(Ok(mut file)) = may_replace.then(|| File::create_new(&draft)) else {
        return std::fs::write(path, text);
    };
    let renamed = file.write_all(text.as_bytes()).and_then(|()| std::fs::rename(&draft, path));
    renamed.inspect_err(|_| _ = std::fs::remove_file(&draft))
}

/// A pipe may serve at the start. Reading it again would block, or find it empty.
pub fn check_rereadable(path: &Path) -> Result<(), String> {
    match path.metadata() {
        Ok(file) if !file.is_file() => Err(format!("{} is not a regular file", path.display())),
        _ => Ok(()),
    }
}

/// False for a link or a device, such as `/dev/null`, which is not ours to replace or remove.
pub fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file())
}
