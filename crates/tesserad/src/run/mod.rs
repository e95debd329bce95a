//! A running server: it carries out a plan by binding sockets and starting threads, and then
//! reloads, upgrades or stops when a signal says so.

mod arbiter;
mod flash;
mod inherited;
mod listeners;
mod options;
mod reactor_cpus;
mod reload;
pub mod requester;
mod restart;
mod serve;
mod services;
mod start;
mod stats_settings;
mod stop;
mod threads;
mod upgrade;
mod warm;

pub use self::serve::serve;
