//! Settles the `[cores]` keys.

use tessera_cores::protocol::MAX_SEATS;
use tessera_host::Failure;
use tessera_reactor::{Elastic, Tuning};

use super::layout::Layout;
use crate::config::{Config, CoresConfig};

const CHURN_EVERY_NS: u64 = 2_000_000;

/// The most reactors and the fewest. `count` is what `[reactors]` gives.
pub fn bounds(config: &Config, count: usize) -> Result<(usize, usize), Failure> {
    let CoresConfig { is_elastic, min, max, .. } = config.cores;
    let most = max.unwrap_or(count);
    if min > most && (is_elastic || max.is_some()) {
        let limit = if max.is_some() { "cores.max is" } else { "reactors.count (-t) comes to" };
        let problem = format!("is {min}, but {limit} {most}; lower the one or raise the other");
        return Err(config.key_error("cores.min", problem));
    }
    if is_elastic && most > count && config.reactors.is_some() {
        let problem = format!("is {most}, but -t allows {count}; lower it, or leave -t out");
        return Err(config.key_error("cores.max", problem));
    }
    let (key, reactors) =
        if is_elastic && max.is_some() { ("cores.max", most) } else { ("reactors.count", count) };
    if config.cores.uses_arbiter() && reactors > MAX_SEATS {
        let problem = format!("is {reactors}, but the arbiter allows {MAX_SEATS}; lower it");
        return Err(config.key_error(key, problem));
    }
    Ok((reactors, if is_elastic { min } else { count }))
}

/// Without its arbiter, which exists only once the server runs.
pub fn resolve(config: &Config, layout: &Layout, notices: &mut Vec<String>) -> Option<Elastic> {
    let (cores, default) = (&config.cores, CoresConfig::default());
    let (uses_arbiter, can_resize) = (cores.uses_arbiter(), layout.min_reactors < layout.reactors);
    let is_sized =
        (cores.min, cores.max) != (default.min, default.max) || cores.tuning != Tuning::default();
    let candidates = [
        (
            !cores.is_elastic && is_sized,
            "cores.min, max, load_factor, interval_ms and hysteresis have no effect: \
             cores.elastic is false",
        ),
        (!cores.is_elastic && cores.churn, "cores.churn has no effect: cores.elastic is false"),
        (
            cores.is_elastic && !can_resize,
            "cores.elastic has no effect: cores.min is already the most reactors",
        ),
        (
            !uses_arbiter && cores.priority != default.priority,
            "cores.priority has no effect without cores.arbiter",
        ),
        (
            uses_arbiter && (config.cpus.is_some() || config.pin == Some(true)),
            "reactors.cpus and reactors.pin have no effect: the arbiter chooses the CPUs",
        ),
        (
            can_resize && config.backend.is_some_and(|one| !one.can_move_connections()),
            "under tokio-uring a resize moves only partitions: connections stay where they are",
        ),
        (
            uses_arbiter && config.sched_fifo,
            "under reactors.sched_fifo, a busy reactor without a core starves the unmanaged work, \
             the arbiter included",
        ),
        (can_resize && cores.churn, "cores.churn is for tests, and makes the server slow"),
    ];
    notices.extend(candidates.iter().filter(|one| one.0).map(|(_, text)| text.to_string()));
    (can_resize || uses_arbiter).then(|| Elastic {
        tuning: cores.tuning,
        churn_every_ns: (can_resize && cores.churn).then_some(CHURN_EVERY_NS),
        ..Elastic::new(layout.min_reactors as u16)
    })
}
