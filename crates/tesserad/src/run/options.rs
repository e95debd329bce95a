//! What the reactors are told of the configuration.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use tessera_drivers::Backend;
use tessera_reactor::{CoreArbiter, Elastic, Options, Scheduling};

use super::listeners::Listeners;
use crate::plan::Plan;
use crate::plan::memory::AddressSpace;

pub fn options(
    plan: &Plan,
    listeners: &Listeners,
    backend: Backend,
    arbiter: Option<Arc<dyn CoreArbiter>>,
) -> Options {
    let Plan { config, layout, sharing, .. } = plan;
    let can_move = backend.can_move_connections();
    let stealing = plan.scheduling.stealing && can_move;
    Options {
        reactor_cpus: layout.reactor_cpus(),
        reactor_nodes: sharing.nodes.clone(),
        reactor_groups: sharing.groups.clone(),
        partition_mode: config.partition_mode,
        partitions: layout.partitions,
        rebalance: config.rebalance,
        hot_keys: config.hot_keys,
        churn: config.churn,
        scheduling: Scheduling { can_move, stealing, ..plan.scheduling.clone() },
        elastic: plan.elastic.clone().map(|elastic| Elastic { arbiter, ..elastic }),
        memory_bytes: config.memory.0,
        max_memory_bytes: AddressSpace::of_this_process(config, layout)
            .map_or(usize::MAX, |mapped| mapped.max_budget_bytes()),
        max_item_bytes: config.max_item.0,
        evictions: config.evictions,
        eviction: config.eviction,
        sizing: config.sizing,
        namespaces: config.store_namespaces(),
        flash: plan.flash.clone(),
        max_connections: config.max_connections,
        steering: config.steering,
        spin_us: config.spin_us,
        ring_slots: config.ring_slots,
        may_float: layout.may_float,
        oversubscribed: layout.oversubscribed,
        // The standard library keys this from the kernel's randomness.
        hash_seed: RandomState::new().hash_one(()),
        started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        listeners: listeners.described.clone(),
        login: plan.secrets.logins.as_ref().map(|logins| logins.kind),
        features: config.features.clone(),
        is_timed: config.metrics.is_some(),
    }
}
