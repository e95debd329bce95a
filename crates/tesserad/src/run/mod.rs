//! A running server: it carries out a plan by binding sockets and starting threads, and then
//! reloads or stops when a signal says so.

mod arbiter;
mod flash;
mod listeners;
mod options;
mod reactor_cpus;
mod reload;
pub mod reload_reply;
mod restart;
mod serve;
mod services;
mod stats_settings;
mod stop;
mod threads;

pub use self::serve::serve;
