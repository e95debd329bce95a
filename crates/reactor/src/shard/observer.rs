//! Puts one reactor's events into words, and counts its requests by key prefix.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::io::Write;

use tessera_protocol::dump::escaped;
use tessera_protocol::{Error, EventKinds, Facts, Operation, Reply, Store, StoreMode};
use tessera_store::SizeClass;

use crate::batch::JobView;

/// Per reactor. Further prefixes are not counted.
const MAX_PREFIXES: usize = 2048;

/// Gets, hits, sets and deletes.
pub(crate) type PrefixCounts = BTreeMap<Box<[u8]>, [u64; 4]>;

#[derive(Default)]
pub(super) struct Observer {
    pub kinds: EventKinds,
    /// What ends a key's prefix, while prefixes are counted.
    pub delimiter: Option<u8>,
    pub prefixes: PrefixCounts,
    text: Vec<u8>,
    /// Where each event's line ends in `text`.
    events: Vec<(EventKinds, usize)>,
}

/// What was under a key before a request.
#[derive(Clone, Copy, Default)]
pub(super) struct Before {
    pub class: u8,
    pub value_bytes: usize,
    pub had_expired: bool,
}

impl Observer {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.kinds != EventKinds::default() || self.delimiter.is_some()
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn events(&self) -> impl Iterator<Item = (EventKinds, &[u8])> {
        let mut start = 0;
        self.events
            .iter()
            .map(move |&(kind, end)| (kind, &self.text[std::mem::replace(&mut start, end)..end]))
    }

    pub fn clear_events(&mut self) {
        self.text.clear();
        self.events.clear();
    }

    fn record(&mut self, kind: EventKinds, line: Arguments<'_>) {
        if self.kinds.overlaps(kind) {
            let _ = writeln!(self.text, "{line}");
            self.events.push((kind, self.text.len()));
        }
    }

    /// `client` is the connection's number in `stats conns`.
    pub fn request(
        &mut self,
        job: &JobView<'_>,
        before: Before,
        reply: Reply,
        client: u32,
        now: u32,
    ) {
        let Before { class, value_bytes, had_expired } = before;
        let key = escaped(job.key.bytes);
        let status = match class {
            0 if had_expired => "expired",
            0 => "not_found",
            _ => "found",
        };
        // As in memcached, the lookup that a write begins with is a fetch too.
        self.record(
            EventKinds::FETCHES,
            format_args!(
                "type=item_get key={key} status={status} clsid={class} cfd={client} \
                 size={value_bytes}"
            ),
        );
        match *job.operation {
            Operation::Get | Operation::Fetch(_) => {
                self.count(job.key.bytes, [1, (class > 0).into(), 0, 0]);
            }
            Operation::Store(store) | Operation::Refused { store: Some(store), .. } => {
                self.count(job.key.bytes, [0, 0, 1, 0]);
                self.store(job, store, reply, client, now);
            }
            Operation::Delete(delete) => {
                self.count(job.key.bytes, [0, 0, 0, 1]);
                let verb = if job.style.is_meta() { "md" } else { "delete" };
                if reply == Reply::Deleted && !delete.invalidate {
                    self.record(
                        EventKinds::DELETIONS,
                        format_args!(
                            "type=deleted key={key} cmd={verb} clsid={class} \
                             size={value_bytes}"
                        ),
                    );
                }
            }
            Operation::Inspect | Operation::Arithmetic(_) | Operation::Refused { .. } => {}
        }
    }

    pub fn eviction(&mut self, item: &Facts<'_>) {
        let Facts { class, value_bytes, idle_seconds, .. } = item;
        let (key, fetched) = (escaped(item.key), if item.was_fetched { "yes" } else { "no" });
        let left = item.expires_at.map_or(-1, |at| i64::from(at) - i64::from(item.now));
        self.record(
            EventKinds::EVICTIONS,
            format_args!(
                "type=eviction key={key} fetch={fetched} ttl={left} la={idle_seconds} \
                 clsid={class} size={value_bytes}"
            ),
        );
    }

    fn store(&mut self, job: &JobView<'_>, store: Store, reply: Reply, client: u32, now: u32) {
        let status = match reply {
            Reply::Stored => "stored",
            Reply::Exists => "exists",
            Reply::NotFound => "not_found",
            Reply::Error(Error::TooLarge) => "too_large",
            Reply::Error(_) => "no_memory",
            _ => "not_stored",
        };
        let verb = match store.mode {
            StoreMode::Set => "set",
            StoreMode::Add => "add",
            StoreMode::Replace => "replace",
            StoreMode::Append => "append",
            StoreMode::Prepend => "prepend",
            StoreMode::Cas => "cas",
        };
        let size = job.inline.len() + job.blob.map_or(0, |blob| blob.bytes());
        let (key, class) =
            (escaped(job.key.bytes), SizeClass::for_item(job.key.bytes.len(), size).number());
        let ttl = store.exptime.deadline(now).map_or(0, |at| at.saturating_sub(now));
        self.record(
            EventKinds::MUTATIONS,
            format_args!(
                "type=item_store key={key} status={status} cmd={verb} ttl={ttl} \
                 clsid={class} cfd={client} size={size}"
            ),
        );
    }

    fn count(&mut self, key: &[u8], counts: [u64; 4]) {
        let Some(end) = key.iter().position(|&byte| Some(byte) == self.delimiter) else { return };
        if let Some(sums) = self.prefixes.get_mut(&key[..end]) {
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        } else if self.prefixes.len() < MAX_PREFIXES {
            self.prefixes.insert(key[..end].into(), counts);
        }
    }
}
