//! SIGHUP. Everything that can fail comes before the first change, so a bad file changes nothing.
//!
//! Only keys that differ from the last reading are applied. A reload for a new certificate thus
//! leaves alone what `cache_memlimit` or `verbosity` has set.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_drivers::Wakers;
use tessera_host::{Failure, Host};
use tessera_reactor::ControlHandle;

use super::reload_reply::Outcome;
use super::stats_settings::ShownSettings;
use crate::auth::{Certificates, Logins, Secrets};
use crate::config::{Config, Size};
use crate::os::files::check_rereadable;
use crate::os::logging::VERBOSITY;
use crate::plan::layout::{Machine, Plan};
use crate::plan::sharing::Sharing;
use crate::plan::{Setup, listeners, memory, restart_file, scheduling, user};
use crate::preflight;

pub struct Reloader {
    pub remote: ControlHandle,
    pub wakers: Wakers,
    pub shown: Arc<ShownSettings>,
}

impl Reloader {
    /// An error if anything was refused. The outcome has been logged too.
    pub fn reload(&self, setup: &mut Setup) -> Outcome {
        let outcome = (self.reload_file(setup))
            .map_err(|failure| format!("keeping the old configuration: {failure}"))
            .inspect(|line| tracing::info!("{line}"))
            .inspect_err(|line| tracing::warn!("{line}"));
        let secrets = setup.secrets.reload();
        outcome.and_then(|line| secrets.map(|()| line))
    }

    fn reload_file(&self, setup: &mut Setup) -> Result<String, Failure> {
        let Some(path) = setup.source.file.as_ref().map(|path| setup.config.path(path)) else {
            return Ok("there is no --config file to reload".into());
        };
        check_rereadable(&path).map_err(Failure::Usage)?;
        let running = &setup.config;
        let mut wanted = Config::load(Some(&path), &setup.source.settings)?;
        wanted.folder.clone_from(&running.folder);
        let can_change = |key: &&str| can_change(key, running, &wanted);
        let (live, fixed): (Vec<_>, Vec<_>) = running.differences(&wanted).partition(can_change);
        if live.iter().chain(&fixed).any(|key| key.starts_with("auth.") || key.starts_with("tls."))
        {
            let files =
                [&wanted.auth_file, &wanted.sasl_file].into_iter().chain(wanted.tls.files());
            let mut paths = files.filter(|file| !file.is_empty()).map(|file| wanted.path(file));
            paths.try_for_each(|path| check_rereadable(&path)).map_err(Failure::Usage)?;
        }
        check(&wanted, &fixed)?;
        let mut next = running.clone();
        let applied = Vec::from_iter(live.iter().map(|key| next.adopt(key, &wanted)));
        let changes = |prefix: &str| live.iter().any(|key| key.starts_with(prefix));
        let is_raised = next.memory.0 > running.memory.0;
        let warnings = is_raised.then(|| memory::check(&next, &setup.plan)).transpose()?;
        changes("memory.limit").then(|| self.check_memory(&next)).transpose()?;
        let logins = changes("auth.").then(|| Logins::load(&next)).transpose()?.flatten();
        let certificates =
            changes("tls.").then(|| Certificates::load(&next)).transpose()?.flatten();

        setup.secrets.replace(Secrets { logins, certificates });
        self.remote.set_eviction(next.eviction);
        if changes("memory.limit") {
            self.remote.set_memory(next.memory.0);
        }
        if changes("log.") {
            VERBOSITY.store(next.verbosity, Relaxed);
        }
        if changes("steering.") {
            self.wakers.wake_any(self.remote.set_steering(next.steering, next.spin_us));
        }
        self.shown.renew(&next);
        warnings.iter().flatten().for_each(|warning| tracing::warn!("{warning}"));
        for (key, flag) in wanted.overruled.iter().filter(|(key, _)| can_change(key)) {
            tracing::warn!("the file's {key} has no effect, because {flag} sets it");
        }
        if !fixed.is_empty() {
            tracing::warn!("a restart is needed for {}", fixed.join(", "));
        }
        setup.config = next;
        let applied = if live.is_empty() { "nothing to apply".into() } else { applied.join(", ") };
        Ok(format!("reloaded {}: {applied}", path.display()))
    }

    fn check_memory(&self, wanted: &Config) -> Result<(), Failure> {
        let range = self.remote.memory_range().expect("a fixed budget cannot change");
        if range.contains(&wanted.memory.0) {
            return Ok(());
        }
        let (size, least, most) = (wanted.memory, Size(*range.start()), Size(*range.end()));
        let problem = format!("is {size}, but without a restart it can be {least} to {most}");
        Err(wanted.objection("memory.limit", problem))
    }
}

/// Switching logins or TLS on or off changes the listeners, and so needs a restart.
fn can_change(key: &str, running: &Config, wanted: &Config) -> bool {
    let in_both = |holds: fn(&Config) -> bool| holds(running) && holds(wanted);
    match key {
        "memory.limit" => !running.features.preallocate,
        "memory.eviction" | "log.verbosity" | "steering.mode" | "steering.spin_us" => true,
        "auth.file" => in_both(|config| !config.auth_file.is_empty()),
        "auth.sasl_file" => in_both(|config| config.sasl),
        "tls.client_certs" => false,
        // Without an authority, listeners that still ask for certificates would refuse everybody.
        "tls.ca_cert" => in_both(|config| config.tls.enabled) && !wanted.tls.ca_cert.is_empty(),
        _ => key.starts_with("tls.") && in_both(|config| config.tls.enabled),
    }
}

/// A file that the next start would refuse is refused now. Secrets are read only if their keys
/// have changed, since we may have given up the right to.
fn check(wanted: &Config, fixed: &[&str]) -> Result<(), Failure> {
    let host = Host::new("/");
    let plan = Plan::new(wanted, &Machine::of_this_process(&host)?)?;
    Sharing::new(wanted, &plan, &host)?;
    scheduling::check_pins(wanted, &plan)?;
    let changes = |prefix: &str| fixed.iter().any(|key| key.starts_with(prefix));
    changes("tls.").then(|| Certificates::load(wanted)).transpose()?;
    let logins = changes("auth.").then(|| Logins::load(wanted)).transpose()?.flatten();
    if ["network.", "listener.", "auth.", "tls.", "metrics."].into_iter().any(changes) {
        listeners::resolve(wanted, logins.as_ref())?;
        listeners::resolve_metrics(wanted)?;
    }
    changes("process.user").then(|| user::check_user(wanted)).transpose()?;
    if ["memory.file", "network.unix_socket", "process.pid_file"].into_iter().any(changes) {
        restart_file::check(wanted)?;
        let doubts = preflight::judge(preflight::files_for_this_user(wanted))?;
        doubts.iter().for_each(|doubt| tracing::warn!("{doubt}"));
    }
    Ok(())
}
