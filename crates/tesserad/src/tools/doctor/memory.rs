//! Checks of huge pages, swap and the limits on memory.

use super::{Context, Finding, Status, ok};
use crate::plan::memory::{AddressSpace, ResidentMemory};

pub fn huge_pages(&Context { host, .. }: &Context<'_>) -> Finding {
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

pub fn swap(context: &Context<'_>) -> Finding {
    match context.host.swap_bytes() {
        None => Status::Warn.because("cannot tell: /proc/meminfo is unreadable", "mount /proc"),
        Some(0) => ok("there is no swap"),
        Some(_) if context.host.cgroup_forbids_swap() => ok("the cgroup forbids swapping"),
        Some(_) if context.plan.config.locks_memory && context.may_lock() => {
            ok("-k keeps the cache from being swapped out")
        }
        Some(bytes) => Status::Warn.because(
            format!("there are {} MiB of swap, and one page in it stalls a reactor", bytes >> 20),
            "use -k, set MemorySwapMax=0 as tessera.service does, or run `swapoff -a`",
        ),
    }
}

pub fn limit(&Context { plan, host, .. }: &Context<'_>) -> Finding {
    match ResidentMemory::new(&plan.config, &plan.layout, host) {
        None => Status::Warn.because("cannot tell: /proc/meminfo is unreadable", "mount /proc"),
        Some(need) if need.holds_peak() => ok(need.detail()),
        Some(need) if need.holds_full_cache() => Status::Warn.because(need.detail(), need.remedy()),
        Some(need) => Status::Fail.because(need.detail(), need.remedy()),
    }
}

pub fn address_space(&Context { plan, mapping_limit, .. }: &Context<'_>) -> Finding {
    match mapping_limit.map(|limit| AddressSpace::new(&plan.config, &plan.layout, limit)) {
        None => ok("neither `ulimit -v` nor `ulimit -d` is set"),
        Some(need) if need.holds_peak() => ok(need.detail()),
        Some(need) if need.holds_full_cache() => Status::Warn.because(need.detail(), need.remedy()),
        Some(need) => Status::Fail.because(need.detail(), need.remedy()),
    }
}
