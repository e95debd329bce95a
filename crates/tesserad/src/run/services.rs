//! What reactors ask of the process, on their clients' behalf.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel::{Sender, unbounded};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use tessera_drivers::{AcceptCounters, Wakers};
use tessera_reactor::{DeferredCommand, Process, ReactorId};

use super::reactor_cpus::{self, ReactorCpus};
use super::stats_settings::StatsSettings;
use crate::auth::Secrets;
use crate::os::logging::VERBOSITY;
use crate::os::malloc::HeapTrimmer;
use crate::os::process;

pub struct Services {
    secrets: Arc<Secrets>,
    counters: Arc<AcceptCounters>,
    settings: Arc<StatsSettings>,
    cpus: ReactorCpus,
    heap: HeapTrimmer,
    /// One moment, by both clocks.
    started: (SystemTime, Instant),
    /// Bounded by `-c`, since a connection waits for its deferred command. `None` without TLS.
    refreshes: Option<Sender<DeferredCommand>>,
}

impl Services {
    pub fn new(
        secrets: Arc<Secrets>,
        counters: Arc<AcceptCounters>,
        settings: Arc<StatsSettings>,
        cpus: ReactorCpus,
        wakers: Wakers,
    ) -> io::Result<Self> {
        let (started, heap) = ((SystemTime::now(), Instant::now()), HeapTrimmer::spawn()?);
        if secrets.certificates.is_none() {
            return Ok(Self { secrets, counters, settings, cpus, heap, started, refreshes: None });
        }
        let ((refreshes, commands), reloaded) =
            (unbounded::<DeferredCommand>(), Arc::clone(&secrets));
        std::thread::Builder::new().name("refresh-certs".into()).spawn(move || {
            for command in commands {
                let problem = reloaded.reload_certificates().err();
                let line = problem.map_or("OK".into(), |problem| format!("SERVER_ERROR {problem}"));
                wakers.wake_any(command.finish(&line));
            }
        })?;
        Ok(Self { secrets, counters, settings, cpus, heap, started, refreshes: Some(refreshes) })
    }
}

impl Process for Services {
    fn id(&self) -> u32 {
        std::process::id()
    }

    fn cpu_time(&self) -> [Duration; 2] {
        process::cpu_time()
    }

    fn thread_time(&self) -> Duration {
        ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("a thread has a clock").into()
    }

    fn run_queue_time(&self, _: ReactorId) -> Option<Duration> {
        reactor_cpus::run_queue_time()
    }

    fn set_floating(&self, reactor: ReactorId, is_floating: bool) -> bool {
        self.cpus.set_floating(reactor, is_floating)
    }

    fn buffers_freed(&self, bytes: usize) {
        self.heap.record_freed(bytes);
    }

    fn clock_step_seconds(&self) -> i64 {
        let unstepped = self.started.0 + self.started.1.elapsed();
        let step = SystemTime::now().duration_since(unstepped);
        step.map_or_else(|back| -back.duration().as_secs_f64(), |ahead| ahead.as_secs_f64()).round()
            as i64
    }

    fn verbosity(&self) -> u32 {
        VERBOSITY.load(Relaxed)
    }

    fn set_verbosity(&self, level: u32) {
        VERBOSITY.store(level.min(2), Relaxed);
    }

    fn other_stats(&self) -> Vec<(&'static str, u64)> {
        let counters = &self.counters;
        let mut stats = vec![
            ("accepting_conns", (!counters.is_paused.load(Relaxed)).into()),
            ("listen_disabled_num", counters.pauses.load(Relaxed)),
            ("time_in_listen_disabled_us", counters.paused_us.load(Relaxed)),
        ];
        if let Some(certificates) = &self.secrets.certificates {
            stats.extend(
                certificates
                    .caches_sessions()
                    .then(|| ("ssl_new_sessions", counters.new_sessions.load(Relaxed))),
            );
            stats.push(("ssl_handshake_errors", counters.failed_handshakes.load(Relaxed)));
            stats.push(("time_since_server_cert_refresh", certificates.age_seconds()));
        }
        stats
    }

    fn other_settings(&self) -> Vec<(&'static str, String)> {
        self.settings.all()
    }

    fn reset_stats(&self) {
        let AcceptCounters { pauses, paused_us, failed_handshakes, new_sessions, .. } =
            &*self.counters;
        [pauses, paused_us, failed_handshakes, new_sessions]
            .iter()
            .for_each(|one| one.store(0, Relaxed));
    }

    fn accepts_login(&self, user: &[u8], password: &[u8]) -> bool {
        self.secrets.logins.as_ref().is_some_and(|logins| logins.accept(user, password))
    }

    fn refresh_certificates(&self, command: DeferredCommand) {
        match &self.refreshes {
            Some(refreshes) => refreshes.send(command).expect("the thread never ends"),
            // The reactor that asked is in its turn, and so needs no waking.
            None => _ = command.finish("SERVER_ERROR TLS is not enabled"),
        }
    }

    fn shut_down(&self, is_graceful: bool) {
        let signal = if is_graceful { Signal::SIGUSR1 } else { Signal::SIGINT };
        kill(Pid::this(), signal).expect("a process may signal itself");
    }
}
