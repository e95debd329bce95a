//! One reactor's figures at one moment.

use tessera_steering::ReactorId;

use super::Scope;
use crate::router::HotKey;
use crate::shard::{Extras, ShardSnapshot};
use crate::turn::{Counters, Durations};

#[derive(Clone, Copy)]
pub(crate) struct SnapshotRequest {
    pub then_reset: bool,
    pub extras: Extras,
}

pub(crate) struct Snapshot {
    pub reactor: ReactorId,
    /// Since the last `stats reset`.
    pub counters: Counters,
    pub durations: Durations,
    pub shard: ShardSnapshot,
    pub hot_keys: Vec<HotKey>,
    pub replicas: usize,
    pub connections: usize,
    /// How many its table could hold without growing.
    pub connection_slots: usize,
}

impl Snapshot {
    /// `baseline` has the reactor's counters as they were at the last reset.
    pub(super) fn take(
        request: SnapshotRequest,
        baseline: &mut Counters,
        scope: &mut Scope<'_>,
    ) -> Self {
        let Scope { clients, router, shard, turn } = scope;
        let snapshot = Self {
            reactor: turn.id(),
            counters: turn.counters - *baseline,
            durations: turn.stopwatch.as_ref().map(|watch| watch.durations).unwrap_or_default(),
            shard: shard.snapshot(request.extras, turn),
            hot_keys: if request.extras.hot_keys {
                router.hot_keys(shard, turn)
            } else {
                Vec::new()
            },
            replicas: router.replicas(),
            connections: clients.count(),
            connection_slots: clients.id_limit(),
        };
        if request.then_reset {
            *baseline = turn.counters;
            turn.stopwatch.iter_mut().for_each(|watch| watch.durations = Durations::default());
            shard.reset_stats(turn);
        }
        snapshot
    }
}
