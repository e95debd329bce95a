//! The lines of `stats settings` that reactors cannot know.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tessera_drivers::Backend;
use tessera_reactor::{Protocol, SteeringMode};

use super::listeners::Listeners;
use crate::config::{Config, name_of};
use crate::plan::Plan;

/// Under memcached's names.
type Lines = Vec<(&'static str, String)>;

const NOT_POISONED: &str = "a panic ends the process";

pub struct StatsSettings {
    fixed: Lines,
    /// As of the last reload.
    config: Mutex<Config>,
}

impl StatsSettings {
    pub fn new(plan: &Plan, backend: Backend, listeners: &Listeners) -> Arc<Self> {
        let config = plan.config.clone().into();
        Arc::new(Self { fixed: fixed_settings(plan, backend, listeners), config })
    }

    pub fn all(&self) -> Lines {
        let live = live_settings(&self.config.lock().expect(NOT_POISONED));
        self.fixed.iter().cloned().chain(live).collect()
    }

    pub fn is_polling(&self) -> bool {
        self.config.lock().expect(NOT_POISONED).steering == SteeringMode::BusyPoll
    }

    pub fn update(&self, config: &Config) {
        *self.config.lock().expect(NOT_POISONED) = config.clone();
    }
}

fn fixed_settings(plan: &Plan, backend: Backend, listeners: &Listeners) -> Lines {
    let (config, tls) = (&plan.config, &plan.config.tls);
    let port = |addresses: &[SocketAddr]| addresses.first().map_or(0, SocketAddr::port).to_string();
    let interfaces: Vec<_> = config.listen.iter().map(ToString::to_string).collect();
    let protocol = match plan.protocol {
        Protocol::Either => "auto-negotiate",
        Protocol::Text => "ascii",
        Protocol::Binary => "binary",
    };
    vec![
        ("tcpport", port(&listeners.tcp_addresses)),
        ("udpport", port(&listeners.udp_addresses)),
        ("inter", escaped_or(&interfaces.join(","), "NULL")),
        ("domain_socket", escaped_or(&config.unix_socket, "NULL")),
        ("umask", format!("{:o}", config.unix_mask)),
        ("tcp_backlog", config.backlog.to_string()),
        ("binding_protocol", protocol.into()),
        ("maxconns_fast", yes_or_no(config.rejects_surplus)),
        ("auth_enabled_sasl", yes_or_no(config.sasl)),
        ("ssl_enabled", yes_or_no(tls.enabled)),
        ("ssl_verify_mode", (tls.client_certs as u8).to_string()),
        ("ssl_wbuf_size", plan.command_line.tls_buffer_bytes.unwrap_or(16 << 10).to_string()),
        ("ssl_kernel_tls", yes_or_no(false)),
        ("memory_file", escaped_or(&config.restart_file, "NULL")),
        ("cores_elastic", yes_or_no(config.cores.is_elastic)),
        ("cores_arbiter", escaped_or(&config.cores.arbiter, "NULL")),
        ("io_backend", backend.to_string()),
    ]
}

fn live_settings(config: &Config) -> Lines {
    let tls = &config.tls;
    vec![
        ("auth_enabled_ascii", escaped_or(&config.auth_file, "no")),
        ("ssl_chain_cert", escaped_or(&tls.chain_cert, "NULL")),
        ("ssl_key", escaped_or(&tls.key, "NULL")),
        ("ssl_keyformat", (1 + u8::from(tls.key_is_der)).to_string()),
        ("ssl_ciphers", escaped_or(&tls.ciphers, "NULL")),
        ("ssl_ca_cert", escaped_or(&tls.ca_cert, "NULL")),
        ("ssl_session_cache", yes_or_no(tls.session_cache)),
        ("ssl_min_version", format!("tlsv1.{}", tls.min_minor_version.max(2))),
        ("steering_mode", name_of(config.steering, SteeringMode::NAMED).into()),
    ]
}

fn yes_or_no(is_on: bool) -> String {
    if is_on { "yes" } else { "no" }.into()
}

/// Monitors split these lines at spaces.
fn escaped_or(text: &str, none: &str) -> String {
    if text.is_empty() { none.into() } else { text.replace(' ', "%20") }
}
