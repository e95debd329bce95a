//! Requests about the server as a whole.

use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Admin, Reply, StatsGroup, Style, text};
use tessera_store::Tally;

use super::Reactor;
use crate::connection::{ConnectionId, Overlap, Wait};
use crate::note::Note;
use crate::server::VERSION;
use crate::stats::{Counter, Counters, Question, Report, Snapshot};

impl Reactor {
    pub(super) fn take_admin(
        &mut self,
        id: ConnectionId,
        admin: Admin,
        style: Style,
    ) -> Result<(), Wait> {
        if admin != Admin::Version {
            self.connections.admit(id, Overlap::BARRIER)?;
        }
        match admin {
            Admin::Version => {
                let ticket = self.plain_ticket(id)?;
                self.connections.answer(ticket, |out| text::write_version(&mut out.bytes, VERSION));
            }
            Admin::Verbosity(level) => {
                self.answer_now(id, Reply::Ok, style)?;
                self.server.process.set_verbosity(level);
            }
            Admin::FlushAll(delay) => {
                self.answer_now(id, Reply::Ok, style)?;
                self.server.flushes.schedule(delay, self.clock.unix_seconds);
                self.counters()[Counter::CmdFlush] += 1;
                self.needs_upkeep = true;
            }
            Admin::Stats(group) => {
                let ticket = self.plain_ticket(id)?;
                self.survey.ask(Question { ticket, group, style });
                self.start_survey();
            }
        }
        Ok(())
    }

    pub(super) fn snapshot(&mut self, then_reset: bool) -> Snapshot {
        self.shard.catch_up(self.clock.unix_seconds);
        let mut snapshot = Snapshot {
            reactor: self.id(),
            counters: self.counters().clone(),
            tally: Tally::default(),
            index_bytes: 0,
            partitions: 0,
            connections: self.connections.len(),
        };
        for partition in self.shard.partitions() {
            snapshot.tally += partition.tally();
            snapshot.index_bytes += partition.index_bytes();
            snapshot.partitions += 1;
        }
        if then_reset {
            *self.counters() = Counters::default();
            self.shard.partitions_mut().for_each(|partition| partition.reset_tally());
            self.server.census.rejected.store(0, Relaxed);
        }
        snapshot
    }

    pub(super) fn add_snapshot(&mut self, snapshot: Snapshot) {
        let reactors = self.server.options.reactor_cpus.len();
        let Some((questions, snapshots)) = self.survey.add(snapshot, reactors) else { return };
        let report = Report::new(&self.server, &self.clock, &snapshots);
        for Question { ticket, group, style } in questions {
            self.connections.answer(ticket, |out| report.write(group, style, &mut out.bytes));
        }
        self.start_survey();
    }

    fn start_survey(&mut self) {
        let Some(questions) = self.survey.start() else { return };
        let then_reset = questions.iter().any(|question| question.group == StatsGroup::Reset);
        for peer in self.mesh.peers() {
            self.mesh.post(peer, Note::SendSnapshot { asker: self.id(), then_reset });
        }
        let own = self.snapshot(then_reset);
        self.add_snapshot(own);
    }
}
