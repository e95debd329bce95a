//! The process itself: its user, limits and CPU time.

use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::prctl;
use nix::sys::resource::{RLIM_INFINITY, Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;
use nix::unistd::{self, User};
use tessera_host::Failure;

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
    grow_descriptor_table(wanted);
    Ok(())
}

/// Each time that the table doubles in a process with threads, the kernel waits for all CPUs. That
/// would stall the reactor that accepts for milliseconds, so it is done now.
fn grow_descriptor_table(wanted: u64) {
    const MOST: u64 = 1 << 16;
    let allowed = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    let last = wanted.min(allowed).min(MOST).saturating_sub(1) as i32;
    // If this fails, the table still grows when it has to.
    _ = fcntl(std::io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(last)).and_then(unistd::close);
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

/// User time, then system time.
pub fn cpu_time() -> [Duration; 2] {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("it fails only for a wrong argument");
    let times = [usage.user_time(), usage.system_time()];
    times.map(|time| Duration::from_micros(time.num_microseconds() as u64))
}
