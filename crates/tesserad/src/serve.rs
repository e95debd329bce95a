//! Starts the server, and accepts connections until a signal ends it.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::SystemTime;

use tessera_drivers::{Backend, Wakers};
use tessera_reactor::{Options, SteeringMode, VERSION};

use crate::config::{Config, steering_name};
use crate::failure::Failure;
use crate::listeners::{self, Alternatives};
use crate::plan::Plan;
use crate::threads::Threads;
use crate::{logging, process};

/// The most that any driver opens.
const DESCRIPTORS_PER_REACTOR: usize = 8;
/// Listeners, standard streams and the client that is being turned away.
const OTHER_DESCRIPTORS: usize = 32;

pub fn serve(config: &Config, plan: &Plan, addresses: &[Alternatives]) -> Result<(), Failure> {
    logging::start(config.verbosity);
    let signals = process::stop_signals()?;
    let user = process::user_to_become(config)?;
    let own_descriptors = plan.reactors * DESCRIPTORS_PER_REACTOR + OTHER_DESCRIPTORS;
    process::allow_descriptors(config.max_connections, own_descriptors as u64)?;
    let listeners = listeners::bind(addresses, config.backlog)?;
    let bound = listeners.iter().map(|listener| listener.local_addr());
    let bound: Vec<_> =
        bound.collect::<Result<_, _>>().map_err(Failure::system("cannot listen"))?;

    let threads = Threads::spawn(config, plan)?;
    let backend = threads.prepare(config.backend)?;
    // Last, because low ports, real-time priority and a restricted io_uring may need root.
    user.as_ref().map(process::become_user).transpose()?;

    let wakers = Wakers::new(plan.reactors).map_err(Failure::system("cannot create eventfds"))?;
    let options = options(config, plan, backend, &bound);
    let (mut entrance, seeds) = tessera_reactor::build(options, Box::new(process::ThisProcess));
    threads.run(seeds, &wakers);
    announce(config, plan, backend, &bound);

    let signal = tessera_drivers::accept_until_signal(&listeners, &signals, &mut entrance, &wakers);
    tracing::info!("stopping on {}", signal.map_err(Failure::system("cannot accept connections"))?);
    Ok(())
}

fn options(config: &Config, plan: &Plan, backend: Backend, bound: &[SocketAddr]) -> Options {
    let interfaces =
        if config.listen.is_empty() { "NULL".into() } else { join(&config.listen, ",") };
    Options {
        reactor_cpus: plan.reactor_cpus(),
        partitions: plan.partitions,
        memory_bytes: config.memory.0,
        max_item_bytes: config.max_item.0,
        evictions: config.evictions,
        max_connections: config.max_connections,
        steering: config.steering,
        spin_us: config.spin_us,
        ring_slots: config.ring_slots,
        crowded: plan.crowded,
        // The standard library keys this from the kernel's randomness.
        hash_seed: RandomState::new().hash_one(()),
        started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        other_settings: vec![
            ("tcpport", bound[0].port().to_string()),
            ("udpport", "0".into()),
            ("inter", interfaces),
            ("tcp_backlog", config.backlog.to_string()),
            ("io_backend", backend.to_string()),
            ("steering_mode", steering_name(config.steering).into()),
        ],
    }
}

fn announce(config: &Config, plan: &Plan, backend: Backend, bound: &[SocketAddr]) {
    tracing::info!("tesserad {VERSION}: {plan}");
    tracing::info!("driver {backend}, steering {}", steering_name(config.steering));
    if !plan.pinned && config.pin.is_none() {
        tracing::info!("to pin the reactors, name their CPUs with --set reactors.cpus=LIST");
    }
    if plan.crowded && config.steering == SteeringMode::BusyPoll {
        tracing::warn!("there are more polling reactors than CPUs, so they will take turns");
    }
    if config.sched_fifo && config.steering == SteeringMode::BusyPoll {
        tracing::warn!("polling under SCHED_FIFO leaves next to no time for others on these CPUs");
    }
    tracing::info!("listening on {}", join(bound, ", "));
}

fn join(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}
