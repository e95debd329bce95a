//! How much memory the process will come to take, against what it is allowed.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use tessera_drivers::Disk;
use tessera_host::{Failure, Host};

use super::flash;
use super::layout::Layout;
use crate::config::Config;

const MIB: usize = 1 << 20;

const PROGRAM_MIB: usize = 5;
const MIB_PER_REACTOR: usize = 1;
/// Clients that stall have been measured to add this fraction of `-m`.
const SLACK_DIVISOR: usize = 10;

/// Code, libraries, the stacks of the other threads, and the store's alignment to huge pages.
const MAPPED_PROGRAM_MIB: usize = 32;
/// Rust's default.
const STACK_MIB: usize = 2;
/// Its rings and receive buffers, and the replies that it may hold in excess.
const HEAP_MIB_PER_REACTOR: usize = 3;
const BYTES_PER_PAIR_OF_REACTORS: usize = 8 << 10;
/// Twice the slack, because a heap has holes.
const HEAP_DIVISOR: usize = SLACK_DIVISOR / 2;
const BYTES_PER_IDLE_CLIENT: usize = 1 << 10;
/// One that sends and never reads.
const BYTES_PER_STALLED_CLIENT: usize = 160 << 10;

/// Resident memory, against the host's or the cgroup's. Beyond that the kernel kills the process.
pub struct ResidentMemory {
    limit_mib: usize,
    limited_by: &'static str,
    budget_mib: usize,
    overhead_mib: usize,
    /// The most that flash's buffers take.
    flash_mib: usize,
}

impl ResidentMemory {
    /// `None` if the machine does not say what it has.
    pub fn new(config: &Config, layout: &Layout, host: &Host) -> Option<Self> {
        let limits =
            [(host.memory_limit(), "the cgroup allows"), (host.memory_bytes(), "the host has")];
        let known =
            limits.into_iter().filter_map(|(bytes, limited_by)| Some((bytes? / MIB, limited_by)));
        let (limit_mib, limited_by) = known.min()?;
        let overhead_mib = PROGRAM_MIB + MIB_PER_REACTOR * layout.reactors;
        Some(Self {
            limit_mib,
            limited_by,
            budget_mib: config.memory.0.div_ceil(MIB),
            flash_mib: flash::buffer_bytes(config).div_ceil(MIB),
            overhead_mib,
        })
    }

    pub fn holds_full_cache(&self) -> bool {
        self.full_mib() <= self.limit_mib
    }

    pub fn holds_peak(&self) -> bool {
        self.peak_mib() <= self.limit_mib
    }

    pub fn detail(&self) -> String {
        let (full, peak, Self { limited_by, limit_mib, .. }) =
            (self.full_mib(), self.peak_mib(), self);
        format!("a full cache takes {full} to {peak} MiB, and {limited_by} {limit_mib}")
    }

    pub fn remedy(&self) -> String {
        let left_mib = self.limit_mib.saturating_sub(self.overhead_mib);
        let with_slack = left_mib * SLACK_DIVISOR / (SLACK_DIVISOR + 1);
        let fitting_mib = with_slack.min(left_mib.saturating_sub(self.flash_mib));
        format!("lower -m to {fitting_mib} or less, or give the server {} MiB", self.peak_mib())
    }

    pub fn warning(&self) -> Option<String> {
        let outcome = "the server will be killed or swapped out as it fills";
        (!self.holds_full_cache())
            .then(|| format!("{}, so {outcome}; {}", self.detail(), self.remedy()))
    }

    fn full_mib(&self) -> usize {
        self.budget_mib + self.overhead_mib
    }

    fn peak_mib(&self) -> usize {
        self.full_mib() + self.flash_mib.max(self.budget_mib / SLACK_DIVISOR)
    }
}

/// A limit on what the process maps, whether it uses that or not.
#[derive(Clone, Copy)]
pub struct MappingLimit {
    pub bytes: usize,
    /// As the shell and systemd set it.
    pub name: &'static str,
}

impl MappingLimit {
    /// The tighter of the two, if there is any.
    pub fn of_this_process() -> Option<Self> {
        let limit = |(resource, name)| {
            let (soft, _) = getrlimit(resource).ok().filter(|&(soft, _)| soft != RLIM_INFINITY)?;
            Some(Self { bytes: soft as usize, name })
        };
        let both = [
            (Resource::RLIMIT_AS, "`ulimit -v` (LimitAS)"),
            (Resource::RLIMIT_DATA, "`ulimit -d` (LimitDATA)"),
        ];
        both.into_iter().filter_map(limit).min_by_key(|limit| limit.bytes)
    }
}

/// Address space, against a [`MappingLimit`]. Beyond that an allocation fails, which aborts the
/// process, so the heap's share must be left over when the cache is full.
pub struct AddressSpace {
    limit: MappingLimit,
    budget_bytes: usize,
    /// What does not grow with `-m`.
    overhead_bytes: usize,
    clients: usize,
}

impl AddressSpace {
    pub fn new(config: &Config, layout: &Layout, limit: MappingLimit) -> Self {
        // Beside each reactor's own thread: one for handshakes, and one to save and load.
        let threads =
            1 + usize::from(config.tls.enabled) + usize::from(!config.restart_file.is_empty());
        let (reactors, clients) = (layout.reactors, config.max_connections as usize);
        let each_mib = threads * STACK_MIB + HEAP_MIB_PER_REACTOR;
        let overhead_bytes = (MAPPED_PROGRAM_MIB + reactors * each_mib) * MIB
            + reactors * reactors * BYTES_PER_PAIR_OF_REACTORS
            + clients * BYTES_PER_IDLE_CLIENT
            + flash::buffer_bytes(config)
            + config.flash.files.len().min(1) * Disk::THREADS * Disk::THREAD_STACK_BYTES;
        Self { limit, budget_bytes: config.memory.0, overhead_bytes, clients }
    }

    pub fn of_this_process(config: &Config, layout: &Layout) -> Option<Self> {
        MappingLimit::of_this_process().map(|limit| Self::new(config, layout, limit))
    }

    /// The largest `-m` that the limit holds.
    pub fn max_budget_bytes(&self) -> usize {
        self.limit.bytes.saturating_sub(self.overhead_bytes) / (HEAP_DIVISOR + 1) * HEAP_DIVISOR
    }

    pub fn holds_full_cache(&self) -> bool {
        self.budget_bytes <= self.max_budget_bytes()
    }

    /// Whether the limit also holds if every client stalls.
    pub fn holds_peak(&self) -> bool {
        self.peak_bytes() <= self.limit.bytes
    }

    pub fn detail(&self) -> String {
        let [full, peak] = [self.full_bytes(), self.peak_bytes()].map(|bytes| bytes.div_ceil(MIB));
        let (clients, name, limit) = (self.clients, self.limit.name, self.limit.bytes / MIB);
        format!(
            "a full cache needs {full} MiB of address space, or {peak} if all {clients} clients \
             stall, and {name} allows {limit}"
        )
    }

    pub fn remedy(&self) -> String {
        let left_bytes = self.limit.bytes.saturating_sub(self.full_bytes());
        let lowered = match (self.max_budget_bytes() / MIB, left_bytes / BYTES_PER_STALLED_CLIENT) {
            (0 | 1, _) => "-t and -c".into(),
            (fitting_mib, 0) if !self.holds_full_cache() => format!("-m to {fitting_mib} or less"),
            (_, 0) => "-m".into(),
            (_, clients) => format!("-c to {clients} or less"),
        };
        format!("raise that limit to {} MiB, or lower {lowered}", self.peak_bytes().div_ceil(MIB))
    }

    pub fn check(&self, config: &Config) -> Result<(), Failure> {
        if self.holds_full_cache() {
            return Ok(());
        }
        let problem = format!("is {}, but {}; {}", config.memory, self.detail(), self.remedy());
        Err(config.key_error("memory.limit", problem))
    }

    pub fn warning(&self) -> Option<String> {
        let outcome = "many stalled clients could abort the server";
        (!self.holds_peak()).then(|| format!("{}, so {outcome}; {}", self.detail(), self.remedy()))
    }

    fn full_bytes(&self) -> usize {
        self.overhead_bytes + self.budget_bytes + self.budget_bytes / HEAP_DIVISOR
    }

    fn peak_bytes(&self) -> usize {
        self.full_bytes() + self.clients * BYTES_PER_STALLED_CLIENT
    }
}

/// For this process: refuses a budget that cannot be mapped, and gives warnings about the rest.
pub fn check(config: &Config, layout: &Layout) -> Result<Vec<String>, Failure> {
    let (resident, mapped) = (
        ResidentMemory::new(config, layout, &Host::new("/")),
        AddressSpace::of_this_process(config, layout),
    );
    mapped.iter().try_for_each(|mapped| mapped.check(config))?;
    let warnings = [resident.and_then(|one| one.warning()), mapped.and_then(|one| one.warning())];
    Ok(warnings.into_iter().flatten().collect())
}
