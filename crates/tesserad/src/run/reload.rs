//! SIGHUP. Everything that can fail comes before the first change, so a bad file changes nothing.
//!
//! Only keys that differ from the last reading are applied. A reload for a new certificate thus
//! leaves alone what `cache_memlimit` or `verbosity` has set.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_drivers::Wakers;
use tessera_host::{Failure, Host};
use tessera_reactor::ControlHandle;

use super::requester::Outcome;
use super::stats_settings::StatsSettings;
use crate::auth::{Certificates, Logins, Replaced, Secrets};
use crate::config::{Config, Size};
use crate::os::files::check_rereadable;
use crate::os::logging::VERBOSITY;
use crate::plan::layout::{AvailableCpus, Layout};
use crate::plan::sharing::Sharing;
use crate::plan::{Plan, flash, listeners, memory, restart_file, scheduling, user};
use crate::preflight;

pub struct Reloader {
    pub control: ControlHandle,
    pub wakers: Wakers,
    pub settings: Arc<StatsSettings>,
}

struct Reloaded {
    summary: String,
    warnings: Vec<String>,
    /// The secrets that have been read because their keys changed.
    replaced: Replaced,
}

impl Reloaded {
    /// Gives the same in one line, for whoever has asked.
    fn log(self) -> String {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("{}", self.summary);
        Vec::from_iter([self.summary].into_iter().chain(self.warnings)).join("; ")
    }
}

impl Reloader {
    /// An error if anything was refused. The outcome has been logged too.
    pub fn reload(&self, plan: &mut Plan) -> Outcome {
        let reloaded = self.reload_file(plan);
        let replaced = reloaded.as_ref().map_or(Replaced::default(), |one| one.replaced);
        let outcome = (reloaded.map(Reloaded::log))
            .map_err(|failure| format!("keeping the old configuration: {failure}"))
            .inspect_err(|line| tracing::warn!("{line}"));
        let secrets = plan.secrets.reload(replaced);
        outcome.and_then(|line| match secrets {
            Ok(()) => Ok(line),
            Err(refusal) => Err(format!("{line}; {refusal}")),
        })
    }

    fn reload_file(&self, plan: &mut Plan) -> Result<Reloaded, Failure> {
        let Some(path) = plan.command_line.file.as_ref().map(|path| plan.config.path(path)) else {
            let summary = "there is no --config file to reload".into();
            return Ok(Reloaded { summary, warnings: Vec::new(), replaced: Replaced::default() });
        };
        check_rereadable(&path).map_err(Failure::Usage)?;
        let running = &plan.config;
        let mut wanted = Config::load(Some(&path), &plan.command_line.settings)?;
        wanted.folder.clone_from(&running.folder);
        let can_change = |key: &&str| can_change(key, running, &wanted);
        let (reloadable, fixed): (Vec<_>, Vec<_>) =
            running.differences(&wanted).partition(can_change);
        if reloadable
            .iter()
            .chain(&fixed)
            .any(|key| key.starts_with("auth.") || key.starts_with("tls."))
        {
            let files =
                [&wanted.auth_file, &wanted.sasl_file].into_iter().chain(wanted.tls.files());
            let mut paths = files.filter(|file| !file.is_empty()).map(|file| wanted.path(file));
            paths.try_for_each(|path| check_rereadable(&path)).map_err(Failure::Usage)?;
        }
        check(&wanted, &fixed)?;
        let mut next = running.clone();
        let single = reloadable.iter().filter(|key| !key.starts_with("namespace."));
        let mut applied = Vec::from_iter(single.map(|key| next.copy_key(key, &wanted)));
        let changes = |prefix: &str| reloadable.iter().any(|key| key.starts_with(prefix));
        if changes("namespace.") {
            next.namespaces.clone_from(&wanted.namespaces);
            applied.push(format!("namespaces ({} in all)", next.namespaces.len()));
            let is_resized = changes("memory.limit");
            next.check_namespaces(if is_resized {
                next.memory
            } else {
                Size(self.control.memory_bytes())
            })?;
        }
        let is_raised = next.memory.0 > running.memory.0;
        let warnings = is_raised.then(|| memory::check(&next, &plan.layout)).transpose()?;
        changes("memory.limit").then(|| self.check_memory(&next)).transpose()?;
        let logins = changes("auth.").then(|| Logins::load(&next)).transpose()?.flatten();
        let certificates =
            changes("tls.").then(|| Certificates::load(&next)).transpose()?.flatten();

        let replaced = plan.secrets.replace(Secrets { logins, certificates });
        self.control.set_eviction(next.eviction);
        if changes("memory.limit") {
            self.control.set_memory(next.memory.0);
        }
        if changes("namespace.") {
            self.wakers.wake_any(self.control.set_namespaces(&next.store_namespaces()));
        }
        if changes("flash.") {
            self.control.set_flash_tuning(next.flash.tuning);
        }
        if changes("log.") {
            VERBOSITY.store(next.verbosity, Relaxed);
        }
        if changes("steering.") {
            self.wakers.wake_any(self.control.set_steering(next.steering, next.spin_us));
        }
        self.settings.update(&next);
        let mut warnings = Vec::from_iter(warnings.iter().flatten().map(ToString::to_string));
        for (key, flag) in wanted.overridden.iter().filter(|(key, _)| can_change(key)) {
            warnings.push(format!("the file's {key} has no effect, because {flag} sets it"));
        }
        if !fixed.is_empty() {
            warnings.push(format!("an upgrade or a restart is needed for {}", fixed.join(", ")));
        }
        plan.config = next;
        let applied =
            if reloadable.is_empty() { "nothing to apply".into() } else { applied.join(", ") };
        let summary = format!("reloaded {}: {applied}", path.display());
        Ok(Reloaded { summary, warnings, replaced })
    }

    fn check_memory(&self, wanted: &Config) -> Result<(), Failure> {
        let range = self.control.memory_range().expect("a fixed budget cannot change");
        if range.contains(&wanted.memory.0) {
            return Ok(());
        }
        let (size, least, most) = (wanted.memory, Size(*range.start()), Size(*range.end()));
        let problem = format!("is {size}, but without a restart it can be {least} to {most}");
        Err(wanted.key_error("memory.limit", problem))
    }
}

/// Switching logins or TLS on or off changes the listeners, and so needs a restart.
fn can_change(key: &str, running: &Config, wanted: &Config) -> bool {
    let in_both = |holds: fn(&Config) -> bool| holds(running) && holds(wanted);
    match key {
        "memory.limit" => !running.features.preallocate,
        "memory.eviction" | "log.verbosity" | "steering.mode" | "steering.spin_us" => true,
        "upgrade.timeout_ms" | "namespace.prefix" | "namespace.reserve" => true,
        "flash.item_size" | "flash.item_age" | "flash.recache" | "flash.compact_below" => true,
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
    let layout = Layout::new(wanted, &AvailableCpus::of_this_process(&host)?)?;
    Sharing::new(wanted, &layout, &host)?;
    scheduling::check_pins(wanted, &layout)?;
    let changes = |prefix: &str| fixed.iter().any(|key| key.starts_with(prefix));
    changes("tls.").then(|| Certificates::load(wanted)).transpose()?;
    let logins = changes("auth.").then(|| Logins::load(wanted)).transpose()?.flatten();
    if ["network.", "listener.", "auth.", "tls.", "metrics."].into_iter().any(changes) {
        listeners::resolve(wanted, logins.as_ref())?;
        listeners::resolve_metrics(wanted)?;
    }
    changes("process.user").then(|| user::check_user(wanted)).transpose()?;
    flash::resolve(wanted, &mut Vec::new())?;
    if ["memory.file", flash::KEY, "network.unix_socket", "process.pid_file"]
        .into_iter()
        .any(changes)
    {
        restart_file::check(wanted)?;
        let obstacles = preflight::fail_if_certain(preflight::files_for_this_user(wanted))?;
        obstacles.iter().for_each(|obstacle| tracing::warn!("{obstacle}"));
    }
    Ok(())
}
