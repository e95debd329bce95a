//! Logs go to standard error. Clients can change the level with `verbosity`.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use tessera_host::Failure;
use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

pub static VERBOSITY: AtomicU32 = AtomicU32::new(0);
static IS_JSON: AtomicBool = AtomicBool::new(false);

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

pub fn report(failure: Failure) -> ExitCode {
    if IS_JSON.load(Relaxed) {
        tracing::error!("{failure}");
    } else {
        // A closed pipe leaves nobody to tell.
        let _ = writeln!(std::io::stderr(), "tesserad: {failure}");
    }
    failure.exit_code()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use nix::sys::resource::{Resource, setrlimit};

    /// It runs itself again, as the process that is to die.
    #[test]
    fn a_panic_in_one_thread_is_logged_and_ends_the_process() {
        const IS_VICTIM: &str = "TESSERA_TEST_PANICS";
        if std::env::var_os(IS_VICTIM).is_some() {
            setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
            super::start(0, false);
            let reactor = std::thread::Builder::new().name("reactor-1".into());
            _ = reactor.spawn(|| panic!("two\nlines")).unwrap().join();
            return;
        }
        let mut victim = std::process::Command::new(std::env::current_exe().unwrap());
        let output = victim.arg("a_panic_in_one_thread").env(IS_VICTIM, "").output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(log.contains("a bug in tesserad: thread reactor-1") && log.contains("two lines"));
        assert_eq!(output.status.signal(), Some(nix::libc::SIGABRT));
    }
}
