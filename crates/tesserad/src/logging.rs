//! Logs go to standard error. Clients can change the level with `verbosity`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

pub static VERBOSITY: AtomicU32 = AtomicU32::new(0);
pub static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn start(verbosity: u32, is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
    VERBOSITY.store(verbosity, Relaxed);
    let is_wanted = dynamic_filter_fn(|event, _| {
        *event.level()
            <= match VERBOSITY.load(Relaxed) {
                0 => Level::INFO,
                1 => Level::DEBUG,
                _ => Level::TRACE,
            }
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let lines = if is_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines.with_filter(is_wanted)).init();

    // A reactor that is gone takes its partitions along, and the others would wait for it for ever.
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let name = thread.name().unwrap_or("unnamed");
        let panic = panic.to_string().replace('\n', " ");
        tracing::error!("stopping, because of a bug in tesserad: thread {name} {panic}");
        std::process::abort();
    }));
}
