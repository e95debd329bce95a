//! What an operator uses around a server: metrics, reloads, logs, systemd's socket and the tools.

mod addresses;
mod daemon;
mod memory;
mod metrics;
mod namespace;
mod preflight;
mod reload;
mod shared_cpus;
#[path = "../support/mod.rs"]
mod support;
mod tools;
