//! `stats`: taking this reactor's snapshot, and answering once all reactors' have come.

use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Error, Reply, StatsGroup};
use tessera_store::{ItemCounts, Partition};

use super::Reactor;
use crate::note::Note;
use crate::stats::{Counters, Question, Report, Snapshot, SnapshotOrder};

impl Reactor {
    pub(super) fn snapshot(&mut self, order: SnapshotOrder) -> Snapshot {
        let (now, lanes) = (self.shard.catch_up(self.clock.unix_seconds), &self.lanes);
        let is_copied = |hash| {
            let copy = lanes.copies.find(hash);
            copy.is_some_and(|(lent, _)| lent.replica.item(now, self.shard.flush_epoch()).is_some())
        };
        let hot_keys = || lanes.sketch.hot_keys(&self.clock, is_copied);
        let prefixes = &self.shard.observer.prefixes;
        let mut snapshot = Snapshot {
            reactor: self.id(),
            prefixes: if order.with_prefixes { prefixes.clone() } else { <_>::default() },
            hot_keys: order.with_hot_keys.then(hot_keys).unwrap_or_default(),
            copies: lanes.copies.len(),
            counters: self.shard.operations.counters.clone(),
            durations: self.stopwatch.as_ref().map(|watch| watch.durations).unwrap_or_default(),
            counts: ItemCounts::default(),
            index_bytes: 0,
            partitions: 0,
            connections: self.connections.len(),
            connection_slots: self.connections.id_limit(),
            eviction_age: 0,
            ages: <_>::default(),
        };
        self.shard.holdings.each(now, |partition| {
            snapshot.counts += partition.counts();
            snapshot.index_bytes += partition.index_bytes();
            snapshot.partitions += 1;
            snapshot.eviction_age = snapshot.eviction_age.max(partition.eviction_age(now));
            let ages = if order.with_ages { partition.ages(now) } else { Default::default() };
            snapshot.ages.iter_mut().zip(ages).for_each(|(most, age)| *most = age.max(*most));
        });
        if order.then_reset {
            self.meter.forget_counts(&self.shard.operations.counters);
            *self.counters() = Counters::default();
            self.stopwatch.iter_mut().for_each(|watch| watch.durations = <_>::default());
            self.shard.observer.prefixes.clear();
            self.shard.holdings.each(now, Partition::reset_counts);
        }
        snapshot
    }

    pub(super) fn add_snapshot(&mut self, snapshot: Snapshot) {
        let Some((questions, snapshots)) = self.survey.add(snapshot, self.server.reactors()) else {
            return;
        };
        let report = Report::new(&self.server, &self.clock, &snapshots);
        for question in questions {
            let (ticket, group, style) = match question {
                Question::Client { ticket, group, style } => (ticket, group, style),
                Question::Outside(deliver) => {
                    deliver(report.reading());
                    continue;
                }
            };
            // This one group can run to megabytes, and those who ask for it may never read.
            let is_tight = self.connections.is_tight();
            self.connections.answer(ticket, |out| match group {
                StatsGroup::Prefixes if is_tight => {
                    Reply::Error(Error::NoMemory).write(&mut out.bytes, style)
                }
                _ => report.write(group, style, &mut out.bytes),
            });
        }
        self.start_survey();
    }

    pub(super) fn ask_all(&mut self, question: Question) {
        self.survey.ask(question);
        self.start_survey();
    }

    pub(super) fn start_survey(&mut self) {
        if self.moving.is_some() {
            return;
        }
        let Some(questions) = self.survey.start() else { return };
        let is_asked = |group| questions.iter().any(|question| question.is_for(group));
        let (then_reset, with_prefixes) =
            (is_asked(StatsGroup::Reset), is_asked(StatsGroup::Prefixes));
        let (with_hot_keys, with_ages) =
            (is_asked(StatsGroup::HotKeys), is_asked(StatsGroup::Items));
        if then_reset {
            self.server.census.rejected.store(0, Relaxed);
            self.server.roster.homes.reset_stats();
            self.server.process.reset_stats();
        }
        let order = SnapshotOrder { then_reset, with_prefixes, with_hot_keys, with_ages };
        for peer in self.mesh.peers() {
            self.mesh.post(peer, Note::SendSnapshot { asker: self.id(), order });
        }
        let own = self.snapshot(order);
        self.add_snapshot(own);
    }
}
