//! Time that a hypervisor gave to other guests.

use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

pub(super) struct StealClock {
    /// By CPU.
    ticks_at_start: Vec<u64>,
}

impl StealClock {
    pub fn start() -> Self {
        Self { ticks_at_start: read_ticks() }
    }

    /// On the CPU that lost most, which may be that of a server on this machine. The kernel
    /// counts in steps of 10 ms.
    pub fn stolen(&self) -> Duration {
        let since = read_ticks().into_iter().zip(&self.ticks_at_start);
        let ticks = since.map(|(now, &before)| now.saturating_sub(before)).max().unwrap_or(0);
        let per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
        Duration::from_secs(ticks) / per_second as u32
    }
}

fn read_ticks() -> Vec<u64> {
    const STEAL_COLUMN: usize = 8;
    let table = tessera_host::files::read_table("/proc/stat").unwrap_or_default();
    let cpus = table.lines().skip(1).take_while(|line| line.starts_with("cpu"));
    cpus.filter_map(|line| line.split(' ').nth(STEAL_COLUMN)?.parse().ok()).collect()
}
