//! Binds the sockets, fills the cache and starts the threads, in the order that privileges demand.

use std::mem::take;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use tessera_drivers::{AcceptCounters, Acceptor, Backend, DatagramSockets, ListenerSet, Wakers};
use tessera_host::{Cpus, Failure};
use tessera_reactor::{Contents, Options, PartitionMode, SteeringMode, VERSION};

use super::arbiter::ArbiterClient;
use super::flash;
use super::inherited::{Locks, Sockets};
use super::listeners::{Listeners, bind_metrics, socket_kind};
use super::options::options;
use super::reactor_cpus::ReactorCpus;
use super::reload::Reloader;
use super::restart::{self, Environment, RestartFile};
use super::services::Services;
use super::stats_settings::StatsSettings;
use super::stop::Server;
use super::threads::ReactorThreads;
use super::upgrade::{Launcher, Predecessor, Upgrader};
use crate::config::name_of;
use crate::metrics::Monitor;
use crate::os::systemd::Systemd;
use crate::os::{files, process, startup_code};
use crate::plan::{Plan, user};

/// Its reactors run, and its listeners are yet to be opened.
pub struct Started {
    pub server: Server,
    pub reloader: Reloader,
    pub upgrader: Upgrader,
}

pub fn start(
    plan: &Plan,
    systemd: &Systemd,
    (mut sockets, mut locks): (Sockets, Locks),
    predecessor: Option<&mut Predecessor>,
) -> Result<Started, Failure> {
    let Plan { config, layout, secrets, .. } = plan;
    predecessor.iter().try_for_each(|one| one.check_flash(plan, &locks))?;
    plan.addresses.iter().for_each(|one| sockets.expect(&one.alternatives, socket_kind(one)));
    sockets.expect(&plan.metrics_addresses, socket2::Type::STREAM);
    let user = user::user_to_become(config)?;
    process::allow_descriptors(config.max_connections, plan.own_descriptors())?;
    let mut listeners = Listeners::bind(
        &plan.addresses,
        config.backlog,
        secrets.certificates.as_ref(),
        &mut sockets,
    )?;
    let metrics_sockets = bind_metrics(&plan.metrics_addresses, &mut sockets)?;
    let metrics_copies =
        metrics_sockets.iter().map(TcpListener::try_clone).collect::<Result<_, _>>();
    let metrics_copies = metrics_copies.map_err(Failure::system("cannot copy a socket"))?;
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
        systemd.extend_timeout_during("reserving the flash files", || {
            flash::open(config, options, &mut locks)
        })
    };
    let mut disk = flash_options.as_mut().map(open_flash).transpose()?;
    if !config.unix_socket.is_empty() {
        listeners.add_unix(config, plan.protocol, &mut sockets)?;
    }
    sockets.close_untaken();
    // As that user, who will have to write it.
    let file = (!config.restart_file.is_empty())
        .then(|| RestartFile::claim(config, &mut locks))
        .transpose()?;
    locks.release_unused();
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
    if let Some(disk) = disk.as_mut().filter(|_| !backend.does_disk_io()) {
        disk.start_threads(&wakers).map_err(no_thread())?;
    }
    let environment = Environment { layout, systemd, wakers: &wakers, disk: disk.as_ref() };
    fill(&mut contents, (predecessor, file.as_ref()), plan, &options, environment)?;
    if let Some((disk, options)) = disk.as_ref().zip(options.flash.as_ref()) {
        flash::write_labels(disk, options)?;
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
    let (control, metrics) = (admission.control_handle(), None);
    let mut server =
        Server { running, control, wakers: wakers.clone(), backend, file, disk, metrics };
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
        server.metrics = Some(monitor.spawn(metrics_sockets, spare).map_err(no_thread())?);
    }
    let thread = std::thread::Builder::new().name("prefault".into());
    thread.spawn(move || admission.keep_memory_warm()).map_err(no_thread())?;
    startup_code::release();
    announce(plan, backend, &listeners);
    let launcher = Launcher::of_this_process(config.folder.clone());
    let upgrader = Upgrader {
        launcher,
        listeners: listener_set,
        metrics_sockets: metrics_copies,
        sockets,
        locks,
    };
    Ok(Started { server, reloader, upgrader })
}

/// From the first that there is of the predecessor, the restart file and `warm.from`. The later ones
/// would be stale.
fn fill(
    contents: &mut Contents,
    (predecessor, file): (Option<&mut Predecessor>, Option<&RestartFile>),
    plan: &Plan,
    options: &Options,
    environment: Environment<'_>,
) -> Result<(), Failure> {
    let is_filled = match (predecessor, file) {
        (Some(predecessor), _) => {
            file.filter(|file| file.exists()).map(RestartFile::remove).transpose()?;
            predecessor
                .take_over(contents, || restart::clocks(options.started, environment.wakers));
            true
        }
        (None, Some(file)) => restart::load(file, contents, options, environment)?,
        (None, None) => false,
    };
    match plan.source {
        Some(_) if is_filled => {
            tracing::info!("warm.from has no effect: the cache has an earlier run's items")
        }
        Some(_) => contents.begin_warming(false),
        None => {}
    }
    Ok(())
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

/// memcached goes on without the pid file and the port file too.
pub fn write_or_warn(path: &Path, text: &str) -> bool {
    let written = files::replace_or_overwrite(path, text);
    written.inspect_err(|cause| tracing::warn!("cannot write {}: {cause}", path.display())).is_ok()
}
