//! Collects a snapshot from every reactor for `stats`. Each reactor counts for itself, so counting
//! needs no atomics. One round is under way at a time, and it answers all who asked before it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Error, Ranking, Reply, StatsGroup, Style};
use tessera_steering::{Mailboxes, ReactorId};

use super::Scope;
use super::hot_keys::HotKeys;
use super::report::{Reading, Report};
use super::snapshot::{Snapshot, SnapshotRequest};
use crate::batch::Ticket;
use crate::shard::Extras;
use crate::shared::Shared;
use crate::turn::Counters;

pub(crate) enum StatsMessage {
    Request(StatsRequest),
    SendSnapshot {
        asker: ReactorId,
        request: SnapshotRequest,
    },
    Snapshot(Box<Snapshot>),
    /// Only a key's owner knows its size, so a round with hot keys has this second step.
    SendSizes {
        asker: ReactorId,
        keys: Arc<[Box<[u8]>]>,
    },
    /// In the order of the keys.
    Sizes(Vec<Option<usize>>),
}

pub(crate) enum StatsRequest {
    Client {
        ticket: Ticket,
        group: StatsGroup,
        style: Style,
    },
    /// From a thread of this process, such as the one that serves the metrics.
    Monitor(Box<dyn FnOnce(Reading) + Send>),
}

impl StatsRequest {
    fn is_for(&self, wanted: StatsGroup) -> bool {
        matches!(*self, Self::Client { group, .. } if group == wanted)
    }
}

pub(super) struct StatsCollector {
    shared: Arc<Shared>,
    mailboxes: Mailboxes<StatsMessage>,
    this_round: Vec<StatsRequest>,
    /// The round under way may have missed commands that these have seen finish.
    next_round: Vec<StatsRequest>,
    snapshots: Vec<Snapshot>,
    hot_keys: HotKeys,
    /// How many reactors have yet to send the sizes of those.
    awaited_sizes: u16,
    /// This reactor's counters at the last `stats reset`.
    baseline: Counters,
}

impl StatsCollector {
    pub fn new(shared: Arc<Shared>, mailboxes: Mailboxes<StatsMessage>) -> Self {
        Self {
            shared,
            mailboxes,
            this_round: Vec::new(),
            next_round: Vec::new(),
            snapshots: Vec::new(),
            hot_keys: HotKeys::default(),
            awaited_sizes: 0,
            baseline: Counters::default(),
        }
    }

    #[inline]
    pub fn is_collecting(&self) -> bool {
        !self.this_round.is_empty()
    }

    pub fn request(&mut self, request: StatsRequest, scope: &mut Scope<'_>) {
        self.next_round.push(request);
        self.start_round(scope);
    }

    pub fn receive(&mut self, message: StatsMessage, scope: &mut Scope<'_>) {
        match message {
            StatsMessage::Request(request) => self.request(request, scope),
            StatsMessage::SendSnapshot { asker, request } => {
                let snapshot = Box::new(Snapshot::take(request, &mut self.baseline, scope));
                scope.turn.post(&self.mailboxes, asker, StatsMessage::Snapshot(snapshot));
            }
            StatsMessage::Snapshot(snapshot) => self.add(*snapshot, scope),
            StatsMessage::SendSizes { asker, keys } => {
                let sizes =
                    keys.iter().map(|key| scope.shard.value_bytes(key, scope.turn)).collect();
                scope.turn.post(&self.mailboxes, asker, StatsMessage::Sizes(sizes));
            }
            StatsMessage::Sizes(sizes) => {
                self.hot_keys.add_sizes(&sizes);
                self.awaited_sizes -= 1;
                self.finish_round_if_complete(scope);
            }
        }
    }

    /// Does nothing unless a round is wanted and can start now. While partitions move, it could
    /// miss one or count it twice.
    pub fn start_round(&mut self, scope: &mut Scope<'_>) {
        if self.is_collecting() || self.next_round.is_empty() || scope.router.is_paused() {
            return;
        }
        std::mem::swap(&mut self.this_round, &mut self.next_round);
        let is_asked = |group| self.this_round.iter().any(|one| one.is_for(group));
        let request = SnapshotRequest {
            then_reset: is_asked(StatsGroup::Reset),
            extras: Extras {
                ages: is_asked(StatsGroup::Items),
                prefixes: is_asked(StatsGroup::Prefixes),
                hot_keys: [Ranking::Requests, Ranking::Bytes]
                    .into_iter()
                    .any(|ranking| is_asked(StatsGroup::HotKeys(ranking))),
            },
        };
        if request.then_reset {
            self.shared.connection_counts.rejected.store(0, Relaxed);
            self.shared.nearest.reset_stats();
            self.shared.pool.flash().inspect(|flash| flash.reset_counters());
            self.shared.process.reset_stats();
        }
        let asker = scope.turn.id();
        scope.turn.post_to_all(&self.mailboxes, || StatsMessage::SendSnapshot { asker, request });
    }

    fn add(&mut self, snapshot: Snapshot, scope: &mut Scope<'_>) {
        self.snapshots.push(snapshot);
        if self.snapshots.len() < self.shared.options.reactors().into() {
            return;
        }
        self.hot_keys = HotKeys::of(&self.snapshots);
        let keys = self.hot_keys.keys();
        if !keys.is_empty() {
            self.awaited_sizes = self.shared.options.reactors();
            let asker = scope.turn.id();
            let message = || StatsMessage::SendSizes { asker, keys: keys.clone() };
            scope.turn.post_to_all(&self.mailboxes, message);
        }
        self.finish_round_if_complete(scope);
    }

    fn finish_round_if_complete(&mut self, scope: &mut Scope<'_>) {
        if self.awaited_sizes == 0 {
            self.finish_round(scope);
            self.start_round(scope);
        }
    }

    fn finish_round(&mut self, Scope { clients, turn, .. }: &mut Scope<'_>) {
        let mut snapshots = std::mem::take(&mut self.snapshots);
        snapshots.sort_by_key(|snapshot| snapshot.reactor);
        let hot_keys = std::mem::take(&mut self.hot_keys);
        let report = Report::new(&self.shared, &turn.clock, &snapshots, &hot_keys);
        // Only now, since the snapshots have added the gets from before the reset.
        if self.this_round.iter().any(|one| one.is_for(StatsGroup::Reset)) {
            self.shared.pool.reset_sizing(turn.clock.unix_seconds);
        }
        for request in std::mem::take(&mut self.this_round) {
            match request {
                StatsRequest::Monitor(deliver) => deliver(report.reading()),
                // These groups can run to megabytes, and those who ask for them may never read.
                StatsRequest::Client {
                    ticket,
                    group: StatsGroup::Prefixes | StatsGroup::Flash,
                    style,
                } if clients.is_tight() => {
                    clients.answer(ticket, |out| Reply::Error(Error::NoMemory).write(out, style));
                }
                StatsRequest::Client { ticket, group, style } => {
                    clients.answer(ticket, |out| report.write(group, style, out));
                }
            }
        }
    }
}
