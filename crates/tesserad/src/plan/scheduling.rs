//! Settles the `[scheduler]` keys and the listeners' pins for this machine.

use tessera_host::{Cpus, Failure, Host};
use tessera_reactor::{Policy, Scheduling};

use super::layout::Layout;
use crate::config::{Config, SchedulerConfig};

/// Adds a notice for each setting that does less than one might expect.
pub fn resolve(
    config: &Config,
    layout: &Layout,
    host: &Host,
    notices: &mut Vec<String>,
) -> Result<Scheduling, Failure> {
    check_pins(config, layout)?;
    let SchedulerConfig { policy, stealing, napi_ids, rtshare, rtfreq, churn } = config.scheduler;
    let goes_by_cpu = policy.uses_nearest() && napi_ids == 0 && layout.reactors > 1;
    let scheduling = Scheduling {
        stealing: stealing.unwrap_or(policy.balances()),
        napi_ids: napi_ids.min(layout.reactors as u16),
        nearest_reactors: if goes_by_cpu && layout.pinned {
            nearest_reactors(layout, host)
        } else {
            Vec::new()
        },
        policy,
        rtshare,
        rtfreq,
        churn,
        ..Scheduling::default()
    };
    let default = SchedulerConfig::default();
    let has_time_budget = (rtshare, rtfreq) != (default.rtshare, default.rtfreq);
    let candidates = [
        (
            policy == Policy::CpuAffinity && goes_by_cpu && !layout.pinned,
            "cpu-affinity has no effect on unpinned reactors; name their CPUs in reactors.cpus",
        ),
        (
            layout.reactors == 1 && (policy != default.policy || stealing.is_some()),
            "scheduler.policy and stealing have no effect on one reactor",
        ),
        (
            policy == Policy::CpuAffinity && (1..layout.reactors).contains(&napi_ids.into()),
            "-N is below -t, so only that many reactors get connections from a NIC",
        ),
        (napi_ids > 0 && !policy.uses_nearest(), "-N has no effect under this scheduler.policy"),
        (napi_ids > scheduling.napi_ids, "-N is above -t, so some receive queues share a reactor"),
        (
            has_time_budget && !config.has_high_priority(),
            "scheduler.rtshare and rtfreq have no effect: no [[listener]] has priority = \"high\"",
        ),
        (
            scheduling.would_move()
                && layout.reactors > 1
                && config.backend.is_some_and(|one| !one.can_move_connections()),
            "under tokio-uring, scheduler.policy only places new connections: none moves or is stolen",
        ),
        (churn, "scheduler.churn is for tests, and makes the server slow"),
    ];
    notices.extend(
        candidates.iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_string()),
    );
    Ok(scheduling)
}

pub fn check_pins(config: &Config, layout: &Layout) -> Result<(), Failure> {
    let mut pins =
        config.listeners.iter().filter_map(|table| table.pin.zip(table.pin_origin.as_ref()));
    let Some((pin, origin)) = pins.find(|&(pin, _)| usize::from(pin) >= layout.min_reactors) else {
        return Ok(());
    };
    let (problem, key) = match usize::from(pin) < layout.reactors {
        true => ("that reactor may be parked", "cores.min"),
        false => ("there is no such reactor", "-t"),
    };
    Err(origin.failure(format_args!(
        "listener.reactor is {pin}, but {problem}; allowed: 0 to {}, or raise {key}",
        layout.min_reactors - 1
    )))
}

/// By CPU.
fn nearest_reactors(layout: &Layout, host: &Host) -> Vec<Vec<u16>> {
    let (used, reactor_cpus) = (layout.used_cpus(), layout.reactor_cpus());
    let last = host.online_cpus().iter().flat_map(|online| online.iter()).chain(used.iter()).max();
    let reactors_on = |cpus: Cpus| {
        let is_near = |&reactor: &u16| {
            reactor_cpus[usize::from(reactor)].is_some_and(|one| cpus.contains(one))
        };
        (0..layout.reactors as u16).filter(is_near).collect()
    };
    host.nearest_cpus(0..=last.unwrap_or(0), &used).map(reactors_on).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::layout::tests::{layout, two_sockets};

    #[test]
    fn a_cpu_without_a_reactor_takes_the_nearest() {
        let root = two_sockets();
        for (cpus, expected) in [
            ("0-3", "[0] [1] [2] [3] [0, 2] [1, 3] [0, 2] [1, 3]"),
            ("2,4,6", "[0] [0, 1, 2] [0] [0, 1, 2] [1] [0, 1, 2] [2] [0, 1, 2]"),
            ("2-3 -t 3", "[0, 2] [1] [0, 2] [1] [0, 2] [1] [0, 2] [1]"),
        ] {
            let (_, layout) = layout(&format!("--set reactors.cpus={cpus}"), "0-7", None);
            let nearest = nearest_reactors(&layout, &Host::new(root.path()));
            assert_eq!(
                Vec::from_iter(nearest.iter().map(|set| format!("{set:?}"))).join(" "),
                expected
            );
        }
    }
}
