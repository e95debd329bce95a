//! Checks of CPU frequency, sleep states and quota, and of who else uses the CPUs.

use std::time::Duration;

use tessera_host::Host;
use tessera_reactor::SteeringMode;

use super::{Context, Finding, Status, ok};

/// About what a light request costs, from socket to socket. C1 and C1E are within it.
const TOLERABLE_WAKEUP_US: u64 = 20;
/// The kernel counts in steps of 10 ms.
const SAMPLING_TIME: Duration = Duration::from_millis(300);
const TOLERABLE_OTHER_LOAD: f64 = 0.2;

pub fn sample_other_load(host: &Host) -> Vec<(usize, f64)> {
    let earlier = host.cpu_times(env!("CARGO_BIN_NAME"));
    std::thread::sleep(SAMPLING_TIME);
    host.cpu_times(env!("CARGO_BIN_NAME")).shares_since(&earlier)
}

pub fn sharing(Context { plan, other_load, .. }: &Context<'_>) -> Finding {
    let (layout, cpus) = (&plan.layout, plan.layout.used_cpus());
    let load = |cpu| other_load.iter().find(|one| one.0 == cpu).map_or(0.0, |one| one.1);
    let Some(shared) = cpus.filter(|cpu| load(cpu) > TOLERABLE_OTHER_LOAD) else {
        return ok("no other program is busy on the reactors' CPUs just now");
    };
    let percent = shared.iter().map(load).fold(0.0, f64::max) * 100.0;
    let detail = format!("other programs use CPUs {shared}, for up to {percent:.0}% of the time");
    if !layout.pinned && cpus.count() - shared.count() >= layout.reactors {
        return ok(format!("{detail}, and enough CPUs are left for the reactors"));
    }
    let remedy = if layout.pinned && !layout.may_float {
        "move them with taskset, or name other CPUs in reactors.cpus: these reactors stay pinned"
    } else {
        "give them and the server CPUs of their own with taskset, or expect a longer tail of latency"
    };
    Status::Warn.because(detail, remedy)
}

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
