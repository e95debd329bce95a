//! What an operator uses around a server: metrics, reloads, logs, systemd's socket and the tools.

mod metrics;
mod reload;
#[path = "../support/mod.rs"]
mod support;
mod tools;
