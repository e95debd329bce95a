//! A client with keys of its own, which therefore knows what each may hold.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::Flushes;
use crate::dialect::{Dialect, Reply, Request};
use crate::support::Client;

const KEYS: u32 = 2000;
/// The server closes only a client that has made no progress for two seconds. A busy machine makes
/// that wait longer, never shorter.
const EARLIEST_CLOSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Counts {
    pub requests: u64,
    pub hits: u64,
    /// On a busy machine, the server may take even this client for stalled.
    pub closes: u64,
}

pub struct Checker<'a> {
    address: SocketAddr,
    dialect: Dialect,
    flushes: &'a Flushes,
    seed: u64,
    rng: fastrand::Rng,
    /// The only value that a key may have, and how many flushes had begun once it was stored.
    model: HashMap<String, (Vec<u8>, u64)>,
    counts: Counts,
}

impl<'a> Checker<'a> {
    pub fn new(address: SocketAddr, dialect: Dialect, seed: u64, flushes: &'a Flushes) -> Self {
        let (rng, (model, counts)) = (fastrand::Rng::with_seed(seed), <_>::default());
        Self { address, dialect, flushes, seed, rng, model, counts }
    }

    pub fn run(mut self, goes_on: &dyn Fn() -> bool) -> Counts {
        while goes_on() {
            let mut client = Client::connect(self.address);
            let mut bursts = (0..self.rng.u32(1..200)).take_while(|_| goes_on());
            let mut burst_began = Instant::now();
            let outcome = bursts.try_for_each(|_| {
                burst_began = Instant::now();
                self.burst(&mut client)
            });
            if let Err(cause) = outcome {
                assert!(cause.kind() != ErrorKind::WouldBlock, "a connection is stuck");
                let waited = burst_began.elapsed();
                assert!(waited >= EARLIEST_CLOSE, "closed {waited:?} into a burst: {cause}");
                // What was under way may still happen, so it goes on with other keys.
                self.counts.closes += 1;
                self.model.clear();
            }
        }
        self.counts
    }

    /// Writes come first, or both sides could be waiting for the other to read.
    fn burst(&mut self, client: &mut Client) -> io::Result<()> {
        let mut burst =
            Vec::from_iter((0..self.rng.u32(1..12)).map(|_| (self.key(), self.request())));
        burst.sort_by_key(|(_, request)| matches!(request, Request::Get));
        let encoded = burst.iter().map(|(key, request)| self.dialect.encode(key, request));
        let flushes_ended = self.flushes.ended.load(SeqCst);
        client.stream().write_all(&Vec::from_iter(encoded).concat())?;
        for (key, request) in burst {
            let reply = self.dialect.read(client, &key)?;
            self.check(key, request, reply, flushes_ended);
        }
        Ok(())
    }

    /// Any item may have been evicted, but then it must stay away.
    fn check(&mut self, key: String, request: Request, reply: Reply, flushes_ended: u64) {
        let known = self.model.remove(&key).filter(|&(_, begun)| begun >= flushes_ended);
        let begun = self.flushes.begun.load(SeqCst);
        self.counts.requests += 1;
        let now = match (request, reply, known) {
            (Request::Set(value), Reply::Done, _) => (value, begun),
            (Request::Get | Request::Append(_) | Request::Delete, Reply::Absent, _) => return,
            (Request::Delete, Reply::Done, Some(_)) => return,
            (Request::Append(more), Reply::Done, Some((old, _))) => ([old, more].concat(), begun),
            (Request::Get, Reply::Value(value), Some(known)) if value == known.0 => {
                self.counts.hits += 1;
                known
            }
            (_, reply, _) => {
                panic!("{key} has a wrong or stale value: {:.200}", format!("{reply:?}"))
            }
        };
        self.model.insert(key, now);
    }

    /// Low numbers are the likeliest.
    fn key(&mut self) -> String {
        let number = self.rng.u32(..KEYS) >> self.rng.u32(..6);
        format!(
            "{}-{}-{number:0width$}",
            self.seed,
            self.counts.closes,
            width = number as usize % 200
        )
    }

    fn request(&mut self) -> Request {
        match self.rng.u32(..20) {
            0 => Request::Delete,
            1 => Request::Append(self.bytes(8)),
            2..9 => Request::Set(self.bytes(19)),
            _ => Request::Get,
        }
    }

    fn bytes(&mut self, most_bits: u32) -> Vec<u8> {
        let bits = self.rng.u32(..=most_bits);
        let mut bytes = vec![0; self.rng.usize(..1 << bits)];
        self.rng.fill(&mut bytes);
        bytes
    }
}
