//! The process itself: its user, its limits and its signals.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::unistd::{self, Uid, User};

use crate::config::Config;
use crate::failure::Failure;
use crate::logging::VERBOSITY;

pub struct ThisProcess;

impl tessera_reactor::Process for ThisProcess {
    fn id(&self) -> u32 {
        std::process::id()
    }

    fn cpu_time(&self) -> [Duration; 2] {
        let usage = getrusage(UsageWho::RUSAGE_SELF).expect("it fails only for a wrong argument");
        let times = [usage.user_time(), usage.system_time()];
        times.map(|time| Duration::from_micros(time.num_microseconds() as u64))
    }

    fn verbosity(&self) -> u32 {
        VERBOSITY.load(Relaxed)
    }

    fn set_verbosity(&self, level: u32) {
        VERBOSITY.store(level.min(2), Relaxed);
    }
}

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

/// Call before any thread starts, so that all of them leave these signals to the descriptor.
pub fn stop_signals() -> Result<SignalFd, Failure> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1]);
    // There is nothing to reload, but a hook that asks for it must not end the server.
    SigSet::from(Signal::SIGHUP).thread_block().map_err(Failure::system("cannot block SIGHUP"))?;
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let descriptor = signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, flags));
    descriptor.map_err(Failure::system("cannot take over signals"))
}
