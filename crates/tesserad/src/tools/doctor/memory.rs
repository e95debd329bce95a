use super::{Finding, Patient, Status, ok};
use crate::plan::memory::{Mapped, Resident};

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
    match Resident::new(&setup.config, &setup.plan, host) {
        None => Status::Warn.because("cannot tell: /proc/meminfo is unreadable", "mount /proc"),
        Some(need) if need.holds_peak() => ok(need.detail()),
        Some(need) if need.holds_full_cache() => Status::Warn.because(need.detail(), need.remedy()),
        Some(need) => Status::Fail.because(need.detail(), need.remedy()),
    }
}

pub fn address_space(&Patient { setup, mapping_limit, .. }: &Patient<'_>) -> Finding {
    match mapping_limit.map(|limit| Mapped::new(&setup.config, &setup.plan, limit)) {
        None => ok("neither `ulimit -v` nor `ulimit -d` is set"),
        Some(need) if need.holds_peak() => ok(need.detail()),
        Some(need) if need.holds_full_cache() => Status::Warn.because(need.detail(), need.remedy()),
        Some(need) => Status::Fail.because(need.detail(), need.remedy()),
    }
}
