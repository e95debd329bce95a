//! What the reactors are told of the configuration.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::SystemTime;

use tessera_drivers::Backend;
use tessera_reactor::{Options, Protocol};

use crate::config::{STEERING_MODES, name_of};
use crate::listeners::Listeners;
use crate::setup::Setup;

pub fn options(setup: &Setup, backend: Backend, listeners: &Listeners) -> Options {
    let Setup { config, plan, sharing, .. } = setup;
    Options {
        reactor_cpus: plan.reactor_cpus(),
        reactor_nodes: sharing.nodes.clone(),
        reactor_groups: sharing.groups.clone(),
        partition_mode: config.partition_mode,
        partitions: plan.partitions,
        rebalance: config.rebalance,
        hot_keys: config.hot_keys,
        churn: config.churn,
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
        listeners: listeners.described.clone(),
        login: setup.secrets.logins.as_ref().map(|logins| logins.kind),
        features: config.features.clone(),
        other_settings: settings(setup, backend, listeners),
    }
}

/// Lines of `stats settings`, under memcached's names.
fn settings(setup: &Setup, backend: Backend, listeners: &Listeners) -> Vec<(&'static str, String)> {
    let (config, tls) = (&setup.config, &setup.config.tls);
    let yes_or_no = |is_on| if is_on { "yes" } else { "no" }.to_string();
    // Monitors split these lines at spaces.
    let or = |text: &str, none: &str| {
        if text.is_empty() { none.into() } else { text.replace(' ', "%20") }
    };
    let port = |addresses: &[SocketAddr]| addresses.first().map_or(0, SocketAddr::port).to_string();
    let interfaces: Vec<_> = config.listen.iter().map(ToString::to_string).collect();
    let protocol = match setup.protocol {
        Protocol::Either => "auto-negotiate",
        Protocol::Text => "ascii",
        Protocol::Binary => "binary",
    };
    vec![
        ("tcpport", port(&listeners.tcp_addresses)),
        ("udpport", port(&listeners.udp_addresses)),
        ("inter", or(&interfaces.join(","), "NULL")),
        ("domain_socket", or(&config.unix_socket, "NULL")),
        ("umask", format!("{:o}", config.unix_mask)),
        ("tcp_backlog", config.backlog.to_string()),
        ("binding_protocol", protocol.into()),
        ("maxconns_fast", yes_or_no(config.rejects_surplus)),
        ("auth_enabled_sasl", yes_or_no(config.sasl)),
        ("auth_enabled_ascii", or(&config.auth_file, "no")),
        ("ssl_enabled", yes_or_no(tls.enabled)),
        ("ssl_chain_cert", or(&tls.chain_cert, "NULL")),
        ("ssl_key", or(&tls.key, "NULL")),
        ("ssl_verify_mode", (tls.client_certs as u8).to_string()),
        ("ssl_keyformat", (1 + u8::from(tls.key_is_der)).to_string()),
        ("ssl_ciphers", or(&tls.ciphers, "NULL")),
        ("ssl_ca_cert", or(&tls.ca_cert, "NULL")),
        ("ssl_wbuf_size", setup.tls_buffer_bytes.unwrap_or(16 << 10).to_string()),
        ("ssl_session_cache", yes_or_no(tls.session_cache)),
        ("ssl_kernel_tls", yes_or_no(false)),
        ("ssl_min_version", format!("tlsv1.{}", tls.min_minor_version.max(2))),
        ("io_backend", backend.to_string()),
        ("steering_mode", name_of(config.steering, STEERING_MODES).into()),
    ]
}
