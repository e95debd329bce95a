//! Checks of CPU frequency, sleep states and quota.

use tessera_reactor::SteeringMode;

use super::{Context, Finding, Status, ok};

/// About what a light request costs, from socket to socket. C1 and C1E are within it.
const TOLERABLE_WAKEUP_US: u64 = 20;

pub fn governor(&Context { plan, host, .. }: &Context<'_>) -> Finding {
    let cpus = plan.layout.used_cpus();
    let scaled = |cpu| host.governor(cpu).filter(|name| name != "performance");
    match cpus.filter(|cpu| scaled(cpu).is_some()).zip(cpus.iter().find_map(scaled)) {
        Some((slow, name)) => Status::Warn.because(
            format!("CPUs {slow} have the {name} governor, and so slow down between bursts"),
            format!("run `cpupower -c {slow} frequency-set -g performance`"),
        ),
        None if cpus.iter().any(|cpu| host.governor(cpu).is_some()) => {
            ok("the reactors' CPUs have the performance governor")
        }
        None => ok("the kernel does not set the CPUs' frequency; the firmware or hypervisor may"),
    }
}

pub fn sleep_states(&Context { plan, host, .. }: &Context<'_>) -> Finding {
    if plan.config.steering == SteeringMode::BusyPoll {
        return ok("the reactors poll, so their CPUs never sleep");
    }
    let cpus = plan.layout.used_cpus();
    let states = cpus.iter().filter_map(|cpu| host.deepest_sleep(cpu));
    let Some(state) = states.max_by_key(|state| state.wakeup_us) else {
        return ok("the kernel has no sleep states for the reactors' CPUs");
    };
    let detail =
        format!("the deepest state, {}, takes {} µs to leave", state.name, state.wakeup_us);
    if state.wakeup_us <= TOLERABLE_WAKEUP_US {
        return ok(detail);
    }
    let command = format!("cpupower -c {cpus} idle-set -D {}", TOLERABLE_WAKEUP_US + 1);
    Status::Warn.because(detail, format!("run `{command}`, or set steering.mode to busy-poll"))
}

pub fn limit(&Context { plan, host, .. }: &Context<'_>) -> Finding {
    let (reactors, cpus) = (plan.layout.reactors, plan.layout.cpus.count());
    match host.cpu_quota() {
        Some(quota) if quota < reactors => Status::Warn.because(
            format!("-t is {reactors}, but the cgroup's CPU quota is {quota} at most"),
            format!("use -t {quota}, or raise the quota: a throttled reactor holds up all clients"),
        ),
        _ if cpus < reactors => Status::Warn.because(
            format!("-t is {reactors}, but only CPUs {} may be used", plan.layout.cpus),
            format!("use -t {cpus}, or widen reactors.cpus or the cpuset"),
        ),
        Some(quota) if quota == reactors && plan.config.steering == SteeringMode::BusyPoll => {
            Status::Warn.because(
                format!("polling uses up the cgroup's CPU quota of {quota} at most"),
                "set steering.mode to adaptive, or remove the quota",
            )
        }
        Some(quota) => {
            ok(format!("-t is {reactors}, and the cgroup's CPU quota rounds to {quota}"))
        }
        None => ok(format!("-t is {reactors}, and the cgroup has no CPU quota")),
    }
}
