//! Settings that need more than an ordinary process may do.

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Uid, User};

use super::Severity::{Likely, Possible};
use super::{Obstacle, has_service};
use crate::config::Config;
use crate::os::realtime;

pub fn rights(config: &Config) -> Vec<Obstacle> {
    let (mut obstacles, is_root) = (Vec::new(), Uid::effective().is_root());
    if is_root && config.user.is_empty() && !has_service() {
        let remedy = "start it as another user, or add -u nobody";
        obstacles.push(Possible.because("the server will not start as root without -u", remedy));
    }
    // Charts give a number, which works because the server is not root there.
    let is_name = !config.user.is_empty() && config.user.parse::<u32>().is_err();
    if is_name && matches!(User::from_name(&config.user), Ok(None)) {
        let detail =
            format!("-u is {:?}, but there is no such user for root to become", config.user);
        obstacles.push(Possible.because(detail, "create that user, or name another"));
    }
    if config.sched_fifo {
        let probe = std::thread::Builder::new().spawn(|| realtime::enter(realtime::MAIN_PRIORITY));
        if let Err(cause) = probe.and_then(|thread| thread.join().expect("a probe does not panic"))
        {
            obstacles.push(Likely.because(
                format!("reactors.sched_fifo is refused: {cause}"),
                "give the server CAP_SYS_NICE or an RLIMIT_RTPRIO of 2, and a cgroup with \
                 real-time runtime",
            ));
        }
    }
    let forbids_dumps = getrlimit(Resource::RLIMIT_CORE).is_ok_and(|(_, hard)| hard == 0);
    if config.core_dumps && forbids_dumps && !is_root {
        let remedy = "raise `ulimit -Hc` or LimitCORE, or leave out -r";
        obstacles.push(Likely.because("-r is given, but the limit on core dumps is 0", remedy));
    }
    obstacles
}
