//! Starts the server, and waits for the signals that reload or end it.

use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::signal::Signal;
use tessera_drivers::{AcceptCounters, Acceptor, Backend, DatagramSockets, ListenerSet, Wakers};
use tessera_host::{Cpus, Failure};
use tessera_reactor::{Options, PartitionMode, SteeringMode, VERSION};

use super::arbiter::ArbiterClient;
use super::flash;
use super::listeners::{Listeners, bind_metrics};
use super::options::options;
use super::reactor_cpus::ReactorCpus;
use super::reload::Reloader;
use super::reload_reply::Requester;
use super::restart::{self, Environment, RestartFile};
use super::services::Services;
use super::stats_settings::StatsSettings;
use super::stop::Server;
use super::threads::ReactorThreads;
use crate::config::{Config, name_of};
use crate::metrics::Monitor;
use crate::os::daemon::Daemon;
use crate::os::systemd::Systemd;
use crate::os::{files, logging, malloc, process, signals, startup_code};
use crate::plan::memory::MappingLimit;
use crate::plan::{Plan, memory, user};

pub fn serve(mut plan: Plan) -> Result<(), Failure> {
    let config = &plan.config;
    logging::start(config.verbosity, config.logs_json);
    plan.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    memory::check(config, &plan.layout)?.iter().for_each(|warning| tracing::warn!("{warning}"));
    MappingLimit::of_this_process().is_some().then(malloc::use_one_arena);
    let daemon =
        config.is_daemon.then(Daemon::fork).transpose().map_err(Failure::system("cannot fork"))?;
    let signals = signals::take_over()?;
    let systemd = Systemd::connect();
    let (listeners, reloader, server) = start(&plan, &systemd)?;
    let pid_file = write_pid_file(config);
    let detached = daemon.map(|daemon| daemon.detach(config.verbosity > 0, config.core_dumps));
    detached.transpose().map_err(Failure::system("cannot go into the background"))?;
    listeners.open().map_err(Failure::system("cannot watch the listening sockets"))?;
    systemd.ready(&plan.layout.to_string());

    let signal = loop {
        match signals.wait().map_err(Failure::system("cannot wait for a signal"))? {
            Signal::SIGHUP => {
                systemd.reloading();
                let requester = Requester::find();
                let outcome = reloader.reload(&mut plan);
                systemd.ready(outcome.as_ref().unwrap_or_else(|refusal| refusal));
                requester.into_iter().for_each(|requester| requester.tell(&outcome));
            }
            signal => break signal,
        }
    };
    tracing::info!("stopping on {signal}");
    systemd.stopping();
    listeners.close();
    let stopped = server.stop(signal, &plan.layout, &systemd);
    // Its folder may not be ours, and a stale file does no harm.
    let _ = pid_file.filter(|path| files::is_regular_file(path)).map(std::fs::remove_file);
    stopped
}

fn start(plan: &Plan, systemd: &Systemd) -> Result<(Arc<ListenerSet>, Reloader, Server), Failure> {
    let Plan { config, layout, secrets, .. } = plan;
    let user = user::user_to_become(config)?;
    process::allow_descriptors(config.max_connections, plan.own_descriptors())?;
    let mut listeners =
        Listeners::bind(&plan.addresses, config.backlog, secrets.certificates.as_ref())?;
    let metrics_sockets = bind_metrics(&plan.metrics_addresses)?;
    let threads = ReactorThreads::spawn(config, layout)?;
    let backend = threads.prepare(config.backend)?;
    let stays_root = user.as_ref().is_some_and(|user| user.uid.is_root());
    config.locks_memory.then(|| process::lock_memory(stays_root));
    config.core_dumps.then(process::allow_core_dumps).transpose()?;
    // Only now, because low ports, real-time priority and a restricted io_uring may need root.
    user.as_ref().map(process::become_user).transpose()?;
    config.core_dumps.then(process::allow_core_dumps).transpose()?;
    // Before the socket's file appears, which scripts take for a successful start.
    let mut flash_options = plan.flash.clone();
    let open_flash = |options| {
        systemd.extend_timeout_during("reserving the flash files", || flash::open(config, options))
    };
    let mut disk = flash_options.as_mut().map(open_flash).transpose()?;
    if !config.unix_socket.is_empty() {
        listeners.add_unix(config, plan.protocol)?;
    }
    // As that user, who will have to write it.
    let file = (!config.restart_file.is_empty()).then(|| RestartFile::claim(config)).transpose()?;
    // As that user, so that the arbiter's limits for that user hold from the start.
    let arbiter = config
        .cores
        .uses_arbiter()
        .then(|| ArbiterClient::connect(config, layout.reactors))
        .transpose()?;
    arbiter.iter().for_each(|arbiter| threads.occupy(&arbiter.seats));

    let no_thread = || Failure::system("cannot start a thread");
    let wakers = Wakers::new(layout.reactors).map_err(Failure::system("cannot create eventfds"))?;
    let options = options(plan, &listeners, backend, arbiter.clone().map(|one| one as _));
    let options = Options { flash: flash_options, ..options };

    let counters = Arc::<AcceptCounters>::default();
    let settings = StatsSettings::new(plan, backend, &listeners);
    let cpus = ReactorCpus::new(layout);
    let services =
        Services::new(secrets.clone(), counters.clone(), settings.clone(), cpus, wakers.clone());
    let services = services.map_err(no_thread())?;
    let mut contents = if config.features.preallocate {
        systemd.extend_timeout_during("taking all memory for -L", || options.empty_contents())
    } else {
        options.empty_contents()
    };
    if let Some(file) = &file {
        let environment = Environment { layout, systemd, wakers: &wakers, disk: disk.as_ref() };
        restart::load(file, &mut contents, &options, environment)?;
    }
    if let Some((disk, options)) = disk.as_mut().zip(options.flash.as_ref()) {
        flash::write_labels(disk, options)?;
        if !backend.does_disk_io() {
            disk.start_threads(&wakers).map_err(no_thread())?;
        }
    }
    let (admission, builders) = tessera_reactor::build(options, contents, Box::new(services));
    if let Some(arbiter) = &arbiter {
        arbiter.report_to(admission.control_handle(), wakers.clone());
    }
    let (streams, datagrams) =
        (take(&mut listeners.stream_sockets), take(&mut listeners.udp_sockets));
    let acceptor =
        Acceptor::new(streams, config.rejects_surplus, admission.clone(), wakers.clone(), counters);
    let datagrams = DatagramSockets::new(datagrams, admission.clone(), wakers.clone());
    let listener_set =
        ListenerSet::new(acceptor.map_err(no_thread())?, datagrams.map_err(no_thread())?);
    let listener_set = Arc::new(listener_set.map_err(Failure::system("cannot set up epoll"))?);
    let running = threads.run(builders, &listener_set, disk.as_ref(), &wakers);
    let server =
        Server { running, control: admission.control_handle(), wakers: wakers.clone(), file, disk };
    let reloader =
        Reloader { control: admission.control_handle(), wakers: wakers.clone(), settings };
    if !metrics_sockets.is_empty() {
        for address in metrics_sockets.iter().filter_map(|socket| socket.local_addr().ok()) {
            tracing::info!("metrics at http://{address}/metrics");
        }
        let spare = Cpus::of_this_thread().ok().and_then(|all| all.without(&layout.used_cpus()));
        let settings = reloader.settings.clone();
        let is_polling = move || settings.is_polling();
        let monitor = Monitor::new(admission.control_handle(), wakers.clone(), is_polling);
        monitor.spawn(metrics_sockets, spare).map_err(no_thread())?;
    }
    let thread = std::thread::Builder::new().name("prefault".into());
    thread.spawn(move || admission.keep_memory_warm()).map_err(no_thread())?;
    startup_code::release();
    announce(plan, backend, &listeners);
    Ok((listener_set, reloader, server))
}

fn announce(Plan { config, layout, sharing, .. }: &Plan, backend: Backend, listeners: &Listeners) {
    tracing::info!("tesserad {VERSION}: {layout}");
    tracing::info!("driver {backend}, steering {}", name_of(config.steering, SteeringMode::NAMED));
    if config.partition_mode != PartitionMode::SharedNothing {
        tracing::info!("{}, groups: {}", config.partition_mode.name(), sharing.group_count());
    }
    if !layout.pinned && config.pin.is_none() && !config.cores.uses_arbiter() {
        tracing::info!("to pin the reactors, name their CPUs with --set reactors.cpus=LIST");
    }
    let names = listeners.reachable.iter();
    let names: Vec<_> =
        names.map(|name| name.trim_start_matches("tcp:").trim_start_matches("tcp6:")).collect();
    if !names.is_empty() {
        tracing::info!("listening on {}", names.join(", "));
    }
    if let Some(path) = std::env::var_os("MEMCACHED_PORT_FILENAME") {
        write_or_warn(path.as_ref(), &listeners.port_file());
    }
}

/// Gives the file, if it was written.
fn write_pid_file(config: &Config) -> Option<PathBuf> {
    // An empty path has no absolute form.
    let path = std::path::absolute(&config.pid_file).ok()?;
    write_or_warn(&path, &format!("{}\n", std::process::id())).then_some(path)
}

/// memcached goes on without these files too.
fn write_or_warn(path: &Path, text: &str) -> bool {
    let written = files::replace_or_overwrite(path, text);
    written.inspect_err(|cause| tracing::warn!("cannot write {}: {cause}", path.display())).is_ok()
}
