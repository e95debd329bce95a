use super::{Finding, Patient, Status, ok};

const PROGRAM_MIB: usize = 5;
const MIB_PER_REACTOR: usize = 1;
/// Clients that stall have been measured to add this fraction of `-m`.
const SLACK_DIVISOR: usize = 10;

pub fn huge_pages(&Patient { host, .. }: &Patient<'_>) -> Finding {
    let cost = "so a large cache misses the TLB on most requests";
    match host.huge_page_mode().as_deref() {
        Some("never") => Status::Warn.because(
            format!("transparent huge pages are off, {cost}"),
            "write madvise to /sys/kernel/mm/transparent_hugepage/enabled",
        ),
        Some(mode) => ok(format!("transparent huge pages are on ({mode})")),
        None => Status::Warn.because(
            format!("the kernel shows no transparent huge pages, {cost}"),
            "run a kernel with CONFIG_TRANSPARENT_HUGEPAGE",
        ),
    }
}

pub fn swap(patient: &Patient<'_>) -> Finding {
    match patient.host.swap_bytes() {
        None => Status::Warn.because("cannot tell: /proc/meminfo is unreadable", "mount /proc"),
        Some(0) => ok("there is no swap"),
        Some(_) if patient.host.cgroup_forbids_swap() => ok("the cgroup forbids swapping"),
        Some(_) if patient.setup.config.locks_memory && patient.may_lock() => {
            ok("-k keeps the cache from being swapped out")
        }
        Some(bytes) => Status::Warn.because(
            format!("there are {} MiB of swap, and one page in it stalls a reactor", bytes >> 20),
            "use -k, set MemorySwapMax=0 as tessera.service does, or run `swapoff -a`",
        ),
    }
}

pub fn limit(&Patient { setup, host, .. }: &Patient<'_>) -> Finding {
    let limits =
        [(host.memory_limit(), "the cgroup allows"), (host.memory_bytes(), "the host has")];
    let least = limits.into_iter().filter_map(|(bytes, who)| Some((bytes? >> 20, who))).min();
    let Some((limit_mib, who)) = least else {
        return Status::Warn.because("cannot tell: /proc/meminfo is unreadable", "mount /proc");
    };
    let budget_mib = setup.config.memory.0.div_ceil(1 << 20);
    let overhead_mib = PROGRAM_MIB + MIB_PER_REACTOR * setup.plan.reactors;
    let full_mib = budget_mib + overhead_mib;
    let peak_mib = full_mib + budget_mib / SLACK_DIVISOR;
    let detail = format!("a full cache takes {full_mib} to {peak_mib} MiB, and {who} {limit_mib}");
    let fitting_mib = limit_mib.saturating_sub(overhead_mib) * SLACK_DIVISOR / (SLACK_DIVISOR + 1);
    let remedy = format!("lower -m to {fitting_mib} or less, or give the server {peak_mib} MiB");
    match limit_mib {
        _ if limit_mib < full_mib => Status::Fail.because(detail, remedy),
        _ if limit_mib < peak_mib => Status::Warn.because(detail, remedy),
        _ => ok(detail),
    }
}
