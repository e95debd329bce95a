//! `metrics.listen`: Prometheus's `/metrics`, and `/healthz`, on a thread of their own.

mod exposition;
mod families;
mod http;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tessera_drivers::Wakers;
use tessera_host::Cpus;
use tessera_reactor::{ControlHandle, Reading};
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use self::exposition::Exposition;
pub use self::http::MAX_CONNECTIONS;
use self::http::Response;

/// Three missed pulses.
const STOPPED_AFTER: Duration = Duration::from_secs(3);
const COLLECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// So that a flood of scrapes takes little from the reactors.
const BETWEEN_COLLECTIONS: Duration = Duration::from_millis(10);

pub struct Monitor {
    control: ControlHandle,
    wakers: Wakers,
    /// A reload can change the answer.
    is_polling: Box<dyn Fn() -> bool + Send + Sync>,
    collection: Mutex<StatsCollection>,
}

#[derive(Default)]
struct StatsCollection {
    /// A collection that outlasted its scrape. More must not pile up at a reactor that has stopped.
    under_way: Option<oneshot::Receiver<Reading>>,
    began: Option<Instant>,
}

/// The tasks that accept scrapers.
pub struct Serving(Vec<tokio::task::JoinHandle<()>>);

impl Serving {
    pub fn stop_accepting(&self) {
        self.0.iter().for_each(tokio::task::JoinHandle::abort);
    }
}

impl Monitor {
    pub fn new(
        control: ControlHandle,
        wakers: Wakers,
        is_polling: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { control, wakers, is_polling: Box::new(is_polling), collection: Mutex::default() }
    }

    /// `cpus` are those that no reactor is pinned to, if there are any.
    pub fn spawn(self, listeners: Vec<TcpListener>, cpus: Option<Cpus>) -> io::Result<Serving> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (monitor, mut acceptors) = (Arc::new(self), Vec::new());
        for listener in listeners {
            let _context = runtime.enter();
            let listener = tokio::net::TcpListener::from_std(listener)?;
            acceptors.push(runtime.spawn(http::serve(listener, Arc::clone(&monitor))));
        }
        let run = move || {
            // Failing that, it only shares a CPU with a reactor.
            let _ = cpus.as_ref().map(Cpus::confine_this_thread);
            runtime.block_on(std::future::pending::<()>())
        };
        std::thread::Builder::new().name("metrics".into()).spawn(run).map(|_| Serving(acceptors))
    }

    async fn respond(&self, path: &str) -> Response {
        match path {
            "/metrics" => self.metrics().await,
            "/healthz" => self.health(),
            _ => Response::text("404 Not Found", "try /metrics or /healthz\n"),
        }
    }

    fn health(&self) -> Response {
        let stopped = self.turning().zip(0..).filter(|(is_turning, _)| !is_turning);
        let lines = stopped.map(|(_, reactor)| format!("reactor {reactor} has stopped turning\n"));
        match String::from_iter(lines) {
            lines if lines.is_empty() => Response::text("200 OK", "ok\n"),
            lines => Response::text("503 Service Unavailable", lines),
        }
    }

    /// If a reactor does not answer, the cache's figures are left out. Old ones would mislead.
    async fn metrics(&self) -> Response {
        let reading = timeout(COLLECTION_TIMEOUT, self.read()).await.ok().flatten();
        let mut page = Exposition::default();
        let (started, is_polling) = (self.control.started(), (self.is_polling)());
        families::process(&mut page, started, is_polling, self.turning());
        reading.inspect(|reading| families::cache(&mut page, reading));
        Response { status: "200 OK", content_type: exposition::CONTENT_TYPE, body: page.finish() }
    }

    async fn read(&self) -> Option<Reading> {
        let collection = &mut *self.collection.lock().await;
        if let Some(stale) = &mut collection.under_way {
            let _ = stale.await;
            collection.under_way = None;
        }
        if let Some(began) = collection.began {
            sleep_until(began + BETWEEN_COLLECTIONS).await;
        }
        collection.began = Some(Instant::now());
        let (sender, receiver) = oneshot::channel();
        self.wakers.wake_any(self.control.read(|reading| _ = sender.send(reading)));
        let reading = collection.under_way.insert(receiver).await;
        collection.under_way = None;
        reading.ok()
    }

    /// By reactor.
    fn turning(&self) -> impl Iterator<Item = bool> {
        let now_ns = self.wakers.now_ns();
        let silence = move |pulse_ns| Duration::from_nanos(now_ns.saturating_sub(pulse_ns));
        self.control.heartbeats_ns().map(move |pulse_ns| silence(pulse_ns) < STOPPED_AFTER)
    }
}
