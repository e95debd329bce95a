//! Divides a machine's cores among the processes that ask for them.

#![forbid(unsafe_code)]

mod arbiter;
mod args;
mod entrance;
mod journal;
mod ledger;
mod member;
mod placement;
mod process;
mod server;
mod status;
mod users;

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use tessera_host::{Failure, Host};

use arbiter::Arbiter;
use args::{Args, Command, Settings};
use entrance::Entrance;
use ledger::{Layout, Ledger};
use server::Server;
use users::Users;

fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(complaint) => {
            _ = complaint.print();
            return ExitCode::from(if complaint.use_stderr() { Failure::USAGE_CODE } else { 0 });
        }
    };
    let outcome = match args.command {
        Some(Command::Status) => status::ask(&args.socket).map(|report| {
            // A closed pipe leaves nobody to tell.
            _ = io::stdout().write_all(report.as_bytes());
        }),
        None => serve(&args.socket, args.settings),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    _ = writeln!(io::stderr(), "tessera-arbiter: {failure}");
    failure.exit_code()
}

fn serve(socket: &std::path::Path, settings: Settings) -> Result<(), Failure> {
    let lines = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    lines.with_ansi(false).log_internal_errors(false).init();
    // From here on a signal waits its turn, so that whatever is changed is also restored.
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let signals = endings.thread_block().and_then(|()| SignalFd::new(&endings));
    let signals = signals.map_err(Failure::system("cannot wait for signals"))?;

    let entrance = Entrance::open(socket)?;
    let host = Host::new("/");
    let choose = |usable: &_| Layout::read(&host, usable, settings.cpus.as_ref());
    let (placement, layout) = placement::start(&settings, entrance.record_path(), choose)?;
    let ledger = Ledger::new(layout, Duration::from_millis(settings.grace_ms));
    let arbiter = Arbiter::new(ledger, placement);
    tracing::info!("listening at {}. {}", socket.display(), status::headline(&arbiter));
    tell_systemd_of_readiness();

    Server::new(&entrance, Users::new(settings.allow), arbiter).run(&signals)
}

fn tell_systemd_of_readiness() {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(cause) = UnixDatagram::unbound().and_then(|ours| ours.send_to(b"READY=1", path)) {
        tracing::warn!("cannot write to NOTIFY_SOCKET: {cause}");
    }
}
