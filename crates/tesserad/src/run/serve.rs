//! The server's life: it starts, and then waits for the signals that reload, upgrade or end it.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use tessera_host::Failure;

use super::inherited::{Locks, Sockets};
use super::requester::{Request, Requester};
use super::start::{Started, start, write_or_warn};
use super::upgrade::{HandedOver, Predecessor};
use super::warm::{self, Shipper};
use crate::cli::CommandLine;
use crate::config::Config;
use crate::os::daemon::Daemon;
use crate::os::systemd::Systemd;
use crate::os::{files, logging, malloc, signals};
use crate::plan::memory::MappingLimit;
use crate::plan::{Plan, memory};

const UNDER_WAY: &str = "another upgrade is under way";
const REFUSE_EVERY: Duration = Duration::from_millis(20);

pub fn serve(command_line: CommandLine) -> Result<(), Failure> {
    let (mut sockets, mut locks) = (Sockets::from_systemd()?, Locks::default());
    let mut predecessor = Predecessor::find(&mut sockets, &mut locks)?;
    let served =
        Plan::new(command_line).and_then(|plan| run(plan, (sockets, locks), predecessor.as_mut()));
    served.inspect_err(|failure| predecessor.iter().for_each(|one| one.refuse(failure)))
}

fn run(
    mut plan: Plan,
    inherited: (Sockets, Locks),
    mut predecessor: Option<&mut Predecessor>,
) -> Result<(), Failure> {
    let config = &plan.config;
    logging::start(config.verbosity, config.logs_json);
    plan.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    memory::check(config, &plan.layout)?.iter().for_each(|warning| tracing::warn!("{warning}"));
    MappingLimit::of_this_process().is_some().then(malloc::use_one_arena);
    let leave_terminal = if predecessor.is_some() { Daemon::succeed } else { Daemon::fork };
    let daemon = config
        .is_daemon
        .then(leave_terminal)
        .transpose()
        .map_err(Failure::system("cannot fork"))?;
    let signals = signals::take_over()?;
    let systemd = Systemd::connect();
    let started = start(&plan, &systemd, inherited, predecessor.as_deref_mut())?;
    let (listeners, server) = (&started.upgrader.listeners, &started.server);

    let shipper = Shipper::new(&server.control, &server.wakers);
    let (is_starting, has_started) = crossbeam::channel::bounded(0);
    let is_receiving = match (predecessor, plan.source.clone().filter(|_| shipper.is_running())) {
        (Some(predecessor), _) => predecessor.receive(listeners.clone(), shipper, has_started),
        (None, source) => {
            source.map_or(Ok(()), |source| warm::start(source, shipper)).map(|()| <_>::default())
        }
    };
    let is_receiving = is_receiving.map_err(Failure::system("cannot start a thread"))?;
    let pid_file = write_pid_file(config);
    let detached = daemon.map(|daemon| daemon.detach(config.verbosity > 0, config.core_dumps));
    detached.transpose().map_err(Failure::system("cannot go into the background"))?;
    listeners.open().map_err(Failure::system("cannot watch the listening sockets"))?;
    systemd.ready(&plan.layout.to_string());
    drop(is_starting);
    let signal = loop {
        match signals.wait().map_err(Failure::system("cannot wait for a signal"))? {
            Signal::SIGHUP => {
                systemd.reloading();
                let requester = Requester::find(Request::Reload);
                let outcome = started.reloader.reload(&mut plan);
                systemd.ready(outcome.as_ref().unwrap_or_else(|refusal| refusal));
                requester.tell(&outcome);
            }
            Signal::SIGUSR2 => {
                let requester = Requester::find(Request::Upgrade);
                match upgrade(&started, &plan, &systemd, &is_receiving) {
                    Ok(handed_over) => return leave(handed_over, requester),
                    Err(cause) => refuse(Request::Upgrade, requester, &cause),
                }
            }
            signal => break signal,
        }
    };
    tracing::info!("stopping on {signal}");
    systemd.stopping();
    // systemd keeps its sockets, and their clients wait there for the next start.
    if started.upgrader.sockets.has_activated() {
        listeners.leave()
    } else {
        listeners.close()
    }
    let stopped = started.server.stop(signal, &plan.layout, &systemd);
    // Its folder may not be ours, and a stale file does no harm.
    let _ = pid_file.filter(|path| files::is_regular_file(path)).map(std::fs::remove_file);
    stopped
}

/// Meanwhile, other requests are refused, and a signal to stop stays pending.
fn upgrade(
    started: &Started,
    plan: &Plan,
    systemd: &Systemd,
    is_receiving: &AtomicBool,
) -> Result<HandedOver, String> {
    if is_receiving.load(SeqCst) {
        return Err(UNDER_WAY.into());
    }
    if started.server.control.warming().progress().is_running() {
        return Err("the cache is still warming".into());
    }
    let (is_upgrading, has_ended) = crossbeam::channel::bounded::<()>(0);
    let refuse_others = move || {
        while has_ended.recv_timeout(REFUSE_EVERY).is_err_and(|why| why.is_timeout()) {
            for (signal, request) in
                [(Signal::SIGUSR2, Request::Upgrade), (Signal::SIGHUP, Request::Reload)]
            {
                signals::pending(&[signal])
                    .inspect(|_| refuse(request, Requester::find(request), UNDER_WAY));
            }
        }
    };
    std::thread::scope(|threads| {
        let refuser = std::thread::Builder::new().spawn_scoped(threads, refuse_others);
        refuser.map_err(|cause| format!("cannot start a thread: {cause}"))?;
        let _is_upgrading = is_upgrading;
        started.upgrader.upgrade(&started.server, plan, systemd)
    })
}

fn refuse(request: Request, requester: Requester, cause: &str) {
    let line = format!("no {}, and the server goes on: {cause}", request.name());
    tracing::warn!("{line}");
    requester.tell(&Err(line));
}

/// The pid file is the successor's now.
fn leave(
    HandedOver { successor, outcome }: HandedOver,
    requester: Requester,
) -> Result<(), Failure> {
    // It was meant for the server, whichever process that is.
    signals::pending_stop().inspect(|&signal| _ = kill(successor, signal));
    _ = outcome.as_ref().inspect(|line| tracing::info!("{line}"));
    requester.tell(&outcome);
    outcome.map(drop).map_err(Failure::System)
}

/// Gives the file, if it was written.
fn write_pid_file(config: &Config) -> Option<PathBuf> {
    // An empty path has no absolute form.
    let path = std::path::absolute(&config.pid_file).ok()?;
    write_or_warn(&path, &format!("{}\n", std::process::id())).then_some(path)
}
