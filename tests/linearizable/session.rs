//! One connection's random requests on a few keys, and the history that their replies make.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;

use crate::checker::{Effect, Event, is_linearizable};

/// They are numbered like this, and so the first two share a prefix, as do the last two.
const KEYS: [&str; 4] = ["a0", "a1", "b0", "b1"];

pub struct Session<'a> {
    clock: &'a AtomicU64,
    /// Items expire, and others are stored to evict them.
    is_lossy: bool,
    pub unsent: usize,
    /// Each with its keys and the time of sending. The effect has yet to be filled in.
    awaited: VecDeque<(Option<Effect>, Range<usize>, u64)>,
    unread: String,
    /// By key.
    histories: [Vec<Event>; KEYS.len()],
}

impl<'a> Session<'a> {
    pub fn new(clock: &'a AtomicU64, requests: usize, is_lossy: bool) -> Self {
        let (awaited, unread, histories) = <_>::default();
        Self { clock, is_lossy, unsent: requests, awaited, unread, histories }
    }

    pub fn in_flight(&self) -> usize {
        self.awaited.len()
    }

    pub fn request(&mut self, rng: &mut Rng) -> String {
        let (number, now) = (rng.usize(..KEYS.len()), self.clock.fetch_add(1, SeqCst));
        let (key, mut keys) = (KEYS[number], number..number + 1);
        // Far enough apart that no increment makes one into another.
        let value = (now + 1) * 1_000_000;
        let data = format!("{}\r\n{value}", value.to_string().len());
        let (effect, request) = match rng.u8(..100) {
            0..5 => {
                let ttl = u8::from(self.is_lossy && rng.bool());
                (Some(Effect::Set(value)), format!("set {key} 0 {ttl} {data}"))
            }
            5..8 => {
                (Some(Effect::Add { value, was_stored: false }), format!("add {key} 0 0 {data}"))
            }
            8..11 => (Some(Effect::Increment(None)), format!("incr {key} 1")),
            11 => (Some(Effect::Remove { was_found: false }), format!("delete {key}")),
            12 => (Some(Effect::Remove { was_found: false }), format!("touch {key} -1")),
            13 if rng.u8(..4) == 0 && !self.is_lossy => {
                keys = 0..KEYS.len();
                (Some(Effect::Flush), "flush_all".into())
            }
            56 => (Some(Effect::Flush), format!("flush_prefix {key}")),
            57 => {
                keys = number / 2 * 2..number / 2 * 2 + 2;
                (Some(Effect::Flush), format!("flush_prefix {}", &key[..1]))
            }
            // The cas id says nothing of when it was written.
            58..60 => {
                let (bytes, id) = (value.to_string().len(), rng.u64(1..));
                (Some(Effect::Set(value)), format!("ms {key} {bytes} E{id}\r\n{value}"))
            }
            14..16 if !self.is_lossy => (Some(Effect::Read(None)), format!("gat 0 {key}")),
            16..36 if self.is_lossy => (None, format!("set x{now} 0 0 30000\r\n{:30000}", "")),
            36..56 => (Some(Effect::Read(None)), format!("mg {key} v")),
            _ => (Some(Effect::Read(None)), format!("get {key}")),
        };
        self.unsent -= 1;
        self.awaited.push_back((effect, keys, now));
        request + "\r\n"
    }

    pub fn hear(&mut self, bytes: &[u8]) {
        self.unread += str::from_utf8(bytes).unwrap();
        while let Some(lines) = self.next_reply() {
            let (effect, keys, sent) = self.awaited.pop_front().expect("a reply too many");
            let effect = match (effect, lines[0].as_str()) {
                (None, "STORED") => continue,
                (Some(Effect::Read(_)), "END" | "EN") => Effect::Read(None),
                (Some(Effect::Read(_)), _) => Effect::Read(Some(lines[1].trim().parse().unwrap())),
                (Some(effect @ Effect::Set(_)), "STORED" | "HD")
                | (Some(effect @ Effect::Flush), "OK") => effect,
                (Some(Effect::Add { value, .. }), line @ ("STORED" | "NOT_STORED")) => {
                    Effect::Add { value, was_stored: line == "STORED" }
                }
                (Some(Effect::Increment(_)), "NOT_FOUND") => Effect::Increment(None),
                (Some(Effect::Increment(_)), line) => {
                    Effect::Increment(Some(line.parse().unwrap()))
                }
                (Some(Effect::Remove { .. }), line @ ("DELETED" | "TOUCHED" | "NOT_FOUND")) => {
                    Effect::Remove { was_found: line != "NOT_FOUND" }
                }
                _ => panic!("{effect:?} gave {lines:?}"),
            };
            let event = Event { effect, sent, answered: self.clock.fetch_add(1, SeqCst) };
            self.histories[keys].iter_mut().for_each(|history| history.push(event));
        }
    }

    fn next_reply(&mut self) -> Option<Vec<String>> {
        let count = match self.unread.split(' ').next() {
            Some("VALUE") => 3,
            Some("VA") => 2,
            _ => 1,
        };
        let (end, _) = self.unread.match_indices("\r\n").nth(count - 1)?;
        Some(self.unread.drain(..end + 2).as_str().lines().map(String::from).collect())
    }
}

pub fn check(sessions: &[Session<'_>], case: &str) {
    for key in 0..KEYS.len() {
        let histories = Vec::from_iter(sessions.iter().map(|one| one.histories[key].clone()));
        assert!(is_linearizable(&histories, sessions[0].is_lossy), "key {key} of {case}");
    }
}
