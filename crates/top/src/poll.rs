//! Asks the servers. Each has one thread for its figures and one for each walk over its keys, so
//! that neither a slow walk nor another server holds the figures up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::client::{Access, Client, Error, Target};
use crate::model::{self, Absent, BigKey, Prefixes, Reading, Section, Server, TimedStats};

const GROUPS: [&str; 6] = ["reactors", "namespaces", "sizing", "hotkeys", "hotkeys bytes", "items"];

const WALK_PAUSE: Duration = Duration::from_secs(30);
/// The pause is at least this many times the walk, so the server walks for 2% of the time at most.
const WALK_BACKOFF: u32 = 50;
/// After a restart or an outage, the keys are others and the last walk may have failed.
const FRESH_WALK_BACKOFF: u32 = 5;
/// `stats bigkeys` visits every item before it replies, so it gets this many timeouts.
const WALK_TIMEOUTS: u32 = 24;
const BUSY_TRIES: u32 = 4;
const BUSY_PAUSE: Duration = Duration::from_millis(200);

pub struct Plan {
    pub access: Access,
    pub interval: Duration,
    pub timeout: Duration,
    pub sample_keys: usize,
    pub shows_keys: bool,
}

/// A server whose threads keep it up to date until the process ends.
pub struct Watched(Mutex<Server>);

impl Watched {
    pub fn start(target: &Target, plan: &Arc<Plan>) -> Arc<Self> {
        let watched = Arc::new(Self(Mutex::new(Server::new(target, plan.interval))));
        for job in [Self::keep_reading, Self::keep_sampling, Self::keep_finding_big_keys] {
            let (watched, target, plan) = (Arc::clone(&watched), target.clone(), Arc::clone(plan));
            thread::spawn(move || job(&watched, &target, &plan));
        }
        watched
    }

    pub fn lock(&self) -> MutexGuard<'_, Server> {
        self.0.lock().expect("a panic ends the process")
    }

    fn keep_reading(&self, target: &Target, plan: &Plan) {
        let mut reader = None;
        loop {
            match read(&mut reader, target, plan) {
                Ok(reading) => self.lock().record(reading),
                Err(error) => self.lock().record_failure(error.to_string()),
            }
            // A whole interval even after a late reply, or the next rates would be too high.
            thread::sleep(plan.interval);
        }
    }

    fn keep_sampling(&self, target: &Target, plan: &Plan) {
        self.repeat_walk(plan, || {
            let prefixes = prefixes(target, plan);
            let mut server = self.lock();
            // memcached's crawler is often busy for a while, and the last sample is better than none.
            if server.prefixes.is_err() || !matches!(prefixes, Err(Absent::Busy)) {
                (server.prefixes, server.prefixes_at) = (prefixes, Some(Instant::now()));
            }
        });
    }

    fn keep_finding_big_keys(&self, target: &Target, plan: &Plan) {
        self.repeat_walk(plan, || {
            let big_keys = big_keys(target, plan);
            let mut server = self.lock();
            (server.big_keys, server.big_keys_at) = (big_keys, Some(Instant::now()));
        });
    }

    fn repeat_walk(&self, plan: &Plan, walk: impl Fn()) {
        let mut last: Option<(u64, Instant, Duration)> = None;
        loop {
            let (generation, is_up) = {
                let server = self.lock();
                (server.generation, server.summary.is_some() && server.error.is_none())
            };
            let is_due = last.is_none_or(|(walked, ended, took)| {
                ended.elapsed() >= walk_pause(took, walked != generation).max(plan.interval)
            });
            if is_up && is_due {
                let began = Instant::now();
                walk();
                last = Some((generation, Instant::now(), began.elapsed()));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn walk_pause(last_took: Duration, is_fresh: bool) -> Duration {
    if is_fresh { last_took * FRESH_WALK_BACKOFF } else { WALK_PAUSE.max(last_took * WALK_BACKOFF) }
}

/// Reads all the servers at the same time, each twice so that there are rates.
pub fn once(targets: &[Target], plan: &Plan) -> Vec<Server> {
    let report = |target| {
        let mut server = Server::new(target, plan.interval);
        let mut reader = None;
        let outcome = read(&mut reader, target, plan).and_then(|first| {
            server.record(first);
            thread::sleep(plan.interval);
            read(&mut reader, target, plan).map(|second| server.record(second))
        });
        match outcome {
            // Only now, so that the walks are not part of the load that is reported.
            Ok(()) => {
                (server.prefixes, server.big_keys) =
                    (prefixes(target, plan), big_keys(target, plan))
            }
            Err(error) => {
                server = Server::new(target, plan.interval);
                server.record_failure(error.to_string());
            }
        }
        server
    };
    thread::scope(|scope| {
        let threads =
            Vec::from_iter(targets.iter().map(|target| scope.spawn(move || report(target))));
        threads.into_iter().map(|thread| thread.join().expect("no reply causes a panic")).collect()
    })
}

/// Takes a reading, and keeps the connection for the next if it is still of use.
fn read(kept: &mut Option<Reader>, target: &Target, plan: &Plan) -> Result<Reading, Error> {
    let old = kept.take();
    let mut read_from = |mut reader: Reader| reader.read(plan).inspect(|_| *kept = Some(reader));
    match old.map(&mut read_from) {
        // A server whose `idle_timeout` is below the interval closes it after every reading.
        None | Some(Err(Error::Closed)) => read_from(Reader::connect(target, plan)?),
        Some(outcome) => outcome,
    }
}

struct Reader {
    client: Client,
    /// The groups that this process does not know, and need not be asked for again. An upgrade
    /// keeps the connection and changes the process.
    unsupported: (Option<u64>, BTreeSet<&'static str>),
}

impl Reader {
    fn connect(target: &Target, plan: &Plan) -> Result<Self, Error> {
        let client = Client::connect(target, &plan.access, plan.timeout)?;
        Ok(Self { client, unsupported: Default::default() })
    }

    fn read(&mut self, plan: &Plan) -> Result<Reading, Error> {
        let general = general_stats(&mut self.client)?;
        let (pid, unsupported) = &mut self.unsupported;
        if std::mem::replace(pid, general.stats.count("pid")) != *pid {
            unsupported.clear();
        }
        let mut groups = BTreeMap::new();
        for group in GROUPS {
            let is_needless = group == "items" && general.stats.count("eviction_age").is_some();
            if group.starts_with("hotkeys") && !plan.shows_keys {
                groups.insert(group, Err(no_keys()));
            } else if !is_needless && !unsupported.contains(group) {
                let reply = self.client.stats(group)?;
                if matches!(reply, Err(Absent::Unsupported)) {
                    unsupported.insert(group);
                }
                groups.insert(group, reply.map(|stats| TimedStats { stats, at: Instant::now() }));
            }
        }
        Ok(Reading { general, groups })
    }
}

fn general_stats(client: &mut Client) -> Result<TimedStats, Error> {
    let stats = client.stats("")?.ok().filter(|stats| stats.count("uptime").is_some());
    let stats = stats.ok_or_else(|| Error::Io("its statistics are not a cache's".into()))?;
    Ok(TimedStats { stats, at: Instant::now() })
}

fn no_keys() -> Absent {
    Absent::because("Keys are left out (--no-keys).")
}

/// Asks on a connection of its own. A failure leaves the other figures standing.
fn walk<T>(
    target: &Target,
    plan: &Plan,
    ask: impl FnOnce(Client) -> Result<Section<T>, Error>,
) -> Section<T> {
    if !plan.shows_keys {
        return Err(no_keys());
    }
    Client::connect(target, &plan.access, plan.timeout).and_then(ask).unwrap_or_else(|error| {
        Err(Absent::Because(format!("The server could not be asked: {error}.")))
    })
}

fn prefixes(target: &Target, plan: &Plan) -> Section<Prefixes> {
    let mut tries = 0;
    loop {
        let prefixes = walk(target, plan, |mut client| {
            let general = general_stats(&mut client)?;
            let sample = client.sample(plan.sample_keys)?;
            Ok(sample.map(|sample| Prefixes::estimate(&sample, &general.stats)))
        });
        if tries + 1 == BUSY_TRIES || !matches!(prefixes, Err(Absent::Busy)) {
            return prefixes;
        }
        tries += 1;
        thread::sleep(BUSY_PAUSE);
    }
}

fn big_keys(target: &Target, plan: &Plan) -> Section<Vec<BigKey>> {
    walk(target, plan, |mut client| {
        client.timeout *= WALK_TIMEOUTS;
        Ok(client.stats("bigkeys")?.map(|stats| model::big_keys(&stats)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_walk_is_repeated_less_often() {
        for (took_ms, is_fresh, seconds) in [(10, false, 30), (4000, false, 200), (4000, true, 20)]
        {
            assert_eq!(walk_pause(Duration::from_millis(took_ms), is_fresh).as_secs(), seconds);
        }
    }
}
