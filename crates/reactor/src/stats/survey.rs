//! Gathers a snapshot from every reactor. One round at a time answers all who asked before it.

use tessera_protocol::{StatsGroup, Style};
use tessera_steering::ReactorId;
use tessera_store::{ItemCounts, SizeClass};

use super::{Counters, Durations, Reading};
use crate::connection::Ticket;
use crate::hot::HotKey;
use crate::watch::PrefixCounts;

#[derive(Clone, Copy)]
pub(crate) struct SnapshotOrder {
    pub then_reset: bool,
    pub with_prefixes: bool,
    pub with_hot_keys: bool,
    pub with_ages: bool,
}

pub(crate) struct Snapshot {
    pub prefixes: PrefixCounts,
    pub hot_keys: Vec<HotKey>,
    pub copies: usize,
    pub reactor: ReactorId,
    pub counters: Counters,
    pub durations: Durations,
    pub counts: ItemCounts,
    pub index_bytes: usize,
    pub partitions: usize,
    pub connections: usize,
    /// How many its table has room for.
    pub connection_slots: usize,
    pub eviction_age: u32,
    /// By size_class.
    pub ages: [u32; SizeClass::COUNT],
}

pub(crate) enum Question {
    Client { ticket: Ticket, group: StatsGroup, style: Style },
    Outside(Box<dyn FnOnce(Reading) + Send>),
}

impl Question {
    pub fn is_for(&self, wanted: StatsGroup) -> bool {
        matches!(*self, Self::Client { group, .. } if group == wanted)
    }
}

#[derive(Default)]
pub(crate) struct Survey {
    this_round: Vec<Question>,
    /// The round under way may have missed commands that these have seen finish.
    next_round: Vec<Question>,
    snapshots: Vec<Snapshot>,
}

impl Survey {
    pub fn ask(&mut self, question: Question) {
        self.next_round.push(question);
    }

    pub fn is_under_way(&self) -> bool {
        !self.this_round.is_empty()
    }

    /// The questions of a new round, if one is wanted and none is under way.
    pub fn start(&mut self) -> Option<&[Question]> {
        (self.this_round.is_empty() && !self.next_round.is_empty()).then(|| {
            std::mem::swap(&mut self.this_round, &mut self.next_round);
            &self.this_round[..]
        })
    }

    /// Gives the round, with snapshots in reactor order, when this one completes it.
    pub fn add(
        &mut self,
        one: Snapshot,
        reactors: usize,
    ) -> Option<(Vec<Question>, Vec<Snapshot>)> {
        self.snapshots.push(one);
        (self.snapshots.len() == reactors).then(|| {
            self.snapshots.sort_by_key(|snapshot| snapshot.reactor);
            (std::mem::take(&mut self.this_round), std::mem::take(&mut self.snapshots))
        })
    }
}
