//! Logs go to standard error, or to syslog from a daemon that has given that up. Clients can change
//! the level with `verbosity`.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use nix::libc;
use tessera_host::Failure;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

pub static VERBOSITY: AtomicU32 = AtomicU32::new(0);
static IS_JSON: AtomicBool = AtomicBool::new(false);
static SYSLOG: OnceLock<UnixDatagram> = OnceLock::new();

const SYSLOG_PATH: &str = "/dev/log";

/// Takes whole lines of one level.
struct Sink(Level);

impl MakeWriter<'_> for Sink {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(*event.level())
    }
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(syslog) = SYSLOG.get() else {
            return io::stderr().write_all(line).map(|()| line.len());
        };
        let severity = match self.0 {
            Level::ERROR => libc::LOG_ERR,
            Level::WARN => libc::LOG_WARNING,
            _ => return Ok(line.len()),
        };
        let head = format!("<{}>tesserad[{}]: ", libc::LOG_DAEMON | severity, std::process::id());
        let message = [head.as_bytes(), line.trim_ascii_end()].concat();
        // By its path each time, since the syslog daemon may have restarted.
        syslog.send_to(&message, SYSLOG_PATH).map(|_| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on, warnings and errors go there, and the rest nowhere.
pub fn switch_to_syslog() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // A syslog daemon that is stuck must not hold up a reactor.
    socket.set_nonblocking(true)?;
    SYSLOG.get_or_init(|| socket);
    Ok(())
}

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
        .with_writer(Sink(Level::INFO))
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
    if IS_JSON.load(Relaxed) || SYSLOG.get().is_some() {
        tracing::error!("{failure}");
    } else {
        // A closed pipe leaves nobody to tell.
        let _ = writeln!(io::stderr(), "tesserad: {failure}");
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
