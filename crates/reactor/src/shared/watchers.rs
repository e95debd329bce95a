//! The watchers of all reactors, each with a bounded buffer of lines. The lock is taken once per
//! batch that has events, and so never while nobody watches.

use std::io::Write;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};

use slab::Slab;
use tessera_protocol::EventKinds;
use tessera_steering::ReactorId;

const MAX_WATCHERS: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct WatcherId(usize);

#[derive(Default)]
pub(crate) struct Watchers {
    /// What any of them wants.
    kinds: AtomicU8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    watchers: Slab<Watcher>,
    events: u64,
    sent_lines: u64,
    skipped_lines: u64,
}

struct Watcher {
    kinds: EventKinds,
    reactor: ReactorId,
    lines: Vec<u8>,
    max_bytes: usize,
    /// Lines lost since it was last told.
    skipped: u64,
}

impl Watchers {
    #[inline]
    pub fn kinds(&self) -> EventKinds {
        EventKinds(self.kinds.load(SeqCst))
    }

    /// `None` if there are too many.
    pub fn add(
        &self,
        kinds: EventKinds,
        reactor: ReactorId,
        max_bytes: usize,
    ) -> Option<WatcherId> {
        let watchers = &mut self.state().watchers;
        (watchers.len() < MAX_WATCHERS).then(|| {
            self.kinds.fetch_or(kinds.0, SeqCst);
            WatcherId(watchers.insert(Watcher {
                kinds,
                reactor,
                lines: Vec::new(),
                max_bytes,
                skipped: 0,
            }))
        })
    }

    pub fn remove(&self, id: WatcherId) {
        let watchers = &mut self.state().watchers;
        watchers.remove(id.0);
        self.kinds.store(watchers.iter().fold(0, |all, (_, one)| all | one.kinds.0), SeqCst);
    }

    /// Calls `wake` with the reactor of each watcher that had nothing to send until now.
    pub fn publish<'a>(
        &self,
        events: impl Iterator<Item = (EventKinds, &'a [u8])>,
        (unix_seconds, microseconds): (u32, u64),
        mut wake: impl FnMut(ReactorId),
    ) {
        const STAMP_BYTES: usize = 80;
        let state = &mut *self.state();
        for (kind, text) in events {
            state.events += 1;
            for (_, watcher) in
                state.watchers.iter_mut().filter(|(_, one)| one.kinds.overlaps(kind))
            {
                let lines = &mut watcher.lines;
                if lines.is_empty() {
                    wake(watcher.reactor);
                } else if watcher.skipped > 0
                    || lines.len() + STAMP_BYTES + text.len() > watcher.max_bytes
                {
                    watcher.skipped += 1;
                    state.skipped_lines += 1;
                    continue;
                }
                let _ = write!(lines, "ts={unix_seconds}.{microseconds:06} gid={} ", state.events);
                lines.extend_from_slice(text);
                state.sent_lines += 1;
            }
        }
    }

    /// Ends by saying how many lines were lost, if any were.
    pub fn take_lines(&self, id: WatcherId) -> Vec<u8> {
        let watcher = &mut self.state().watchers[id.0];
        if watcher.skipped > 0 {
            let _ = writeln!(watcher.lines, "skipped={}", std::mem::take(&mut watcher.skipped));
        }
        std::mem::take(&mut watcher.lines)
    }

    pub fn stats(&self) -> [(&'static str, u64); 3] {
        let state = self.state();
        [
            ("log_watcher_skipped", state.skipped_lines),
            ("log_watcher_sent", state.sent_lines),
            ("log_watchers", state.watchers.len() as u64),
        ]
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the watchers")
    }
}
