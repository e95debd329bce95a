//! What reactors ask of the process, on their clients' behalf.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel::{Sender, unbounded};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use tessera_drivers::{DoorCounters, Wakers};
use tessera_reactor::{DeferredCommand, Process};

use super::stats_settings::ShownSettings;
use crate::auth::Secrets;
use crate::os::logging::VERBOSITY;
use crate::os::process;

pub struct Services {
    secrets: Arc<Secrets>,
    doors: Arc<DoorCounters>,
    settings: Arc<ShownSettings>,
    /// One moment, by both clocks.
    started: (SystemTime, Instant),
    /// Bounded by `-c`, since a connection waits for its errand. `None` without TLS.
    refreshes: Option<Sender<DeferredCommand>>,
}

impl Services {
    pub fn new(
        secrets: Arc<Secrets>,
        doors: Arc<DoorCounters>,
        settings: Arc<ShownSettings>,
        wakers: Wakers,
    ) -> io::Result<Self> {
        let started = (SystemTime::now(), Instant::now());
        if secrets.certificates.is_none() {
            return Ok(Self { secrets, doors, settings, started, refreshes: None });
        }
        let ((refreshes, errands), reloaded) =
            (unbounded::<DeferredCommand>(), Arc::clone(&secrets));
        std::thread::Builder::new().name("refresh-certs".into()).spawn(move || {
            for errand in errands {
                let problem = reloaded.reload_certificates().err();
                let line = problem.map_or("OK".into(), |problem| format!("SERVER_ERROR {problem}"));
                wakers.wake_any(errand.finish(&line));
            }
        })?;
        Ok(Self { secrets, doors, settings, started, refreshes: Some(refreshes) })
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
        let doors = &self.doors;
        let mut stats = vec![
            ("accepting_conns", (!doors.is_paused.load(Relaxed)).into()),
            ("listen_disabled_num", doors.pauses.load(Relaxed)),
            ("time_in_listen_disabled_us", doors.paused_us.load(Relaxed)),
        ];
        if let Some(certificates) = &self.secrets.certificates {
            stats.extend(
                certificates
                    .caches_sessions()
                    .then(|| ("ssl_new_sessions", doors.new_sessions.load(Relaxed))),
            );
            stats.push(("ssl_handshake_errors", doors.failed_handshakes.load(Relaxed)));
            stats.push(("time_since_server_cert_refresh", certificates.age_seconds()));
        }
        stats
    }

    fn other_settings(&self) -> Vec<(&'static str, String)> {
        self.settings.all()
    }

    fn reset_stats(&self) {
        let DoorCounters { pauses, paused_us, failed_handshakes, new_sessions, .. } = &*self.doors;
        [pauses, paused_us, failed_handshakes, new_sessions]
            .iter()
            .for_each(|one| one.store(0, Relaxed));
    }

    fn accepts_login(&self, user: &[u8], password: &[u8]) -> bool {
        self.secrets.logins.as_ref().is_some_and(|logins| logins.accept(user, password))
    }

    fn refresh_certificates(&self, errand: DeferredCommand) {
        match &self.refreshes {
            Some(refreshes) => refreshes.send(errand).expect("the thread never ends"),
            // The reactor that asked is in its turn, and so needs no waking.
            None => _ = errand.finish("SERVER_ERROR TLS is not enabled"),
        }
    }

    fn shut_down(&self, is_graceful: bool) {
        let signal = if is_graceful { Signal::SIGUSR1 } else { Signal::SIGINT };
        kill(Pid::this(), signal).expect("a process may signal itself");
    }
}
