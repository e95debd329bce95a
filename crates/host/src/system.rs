//! Settings of the machine that bear on a server's latency and memory.

use crate::Host;
use crate::topology::CPUS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SleepState {
    pub name: String,
    pub wakeup_us: u64,
}

impl Host {
    /// `None` if the kernel does not set the CPU's frequency.
    pub fn governor(&self, cpu: usize) -> Option<String> {
        Some(self.read(format!("{CPUS}/cpu{cpu}/cpufreq/scaling_governor"))?.trim().into())
    }

    /// The one that takes longest to leave, among those that the CPU may enter.
    pub fn deepest_sleep(&self, cpu: usize) -> Option<SleepState> {
        let folder = format!("{CPUS}/cpu{cpu}/cpuidle");
        let states = self.list(&folder).into_iter().filter_map(|state| {
            let read =
                |file| Some(self.read(format!("{folder}/{state}/{file}"))?.trim().to_owned());
            let state =
                SleepState { name: read("name")?, wakeup_us: read("latency")?.parse().ok()? };
            (read("disable").as_deref() != Some("1")).then_some(state)
        });
        states.max_by_key(|state| state.wakeup_us)
    }

    /// `always`, `madvise` or `never`.
    pub fn huge_page_mode(&self) -> Option<String> {
        let choices = self.read("sys/kernel/mm/transparent_hugepage/enabled")?;
        Some(choices.split_once('[')?.1.split_once(']')?.0.into())
    }

    pub fn memory_bytes(&self) -> Option<usize> {
        self.bytes("proc/meminfo", "MemTotal")
    }

    pub fn swap_bytes(&self) -> Option<usize> {
        self.bytes("proc/meminfo", "SwapTotal")
    }

    /// Of this process.
    pub fn resident_bytes(&self) -> Option<usize> {
        self.bytes("proc/self/status", "VmRSS")
    }

    /// Whether this process has it now. `number` is from `capability.h`.
    pub fn has_capability(&self, number: u32) -> bool {
        let mask = self.field("proc/self/status", "CapEff");
        mask.and_then(|mask| u64::from_str_radix(&mask, 16).ok())
            .is_some_and(|m| m >> number & 1 == 1)
    }

    pub fn is_under_seccomp(&self) -> bool {
        self.field("proc/self/status", "Seccomp").is_some_and(|mode| mode != "0")
    }

    /// `name` is as `sysctl` has it, such as `kernel.osrelease`.
    pub fn sysctl(&self, name: &str) -> Option<String> {
        Some(self.read(format!("proc/sys/{}", name.replace('.', "/")))?.trim().into())
    }

    fn bytes(&self, file: &str, name: &str) -> Option<usize> {
        Some(self.field(file, name)?.strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
    }

    fn field(&self, file: &str, name: &str) -> Option<String> {
        let text = self.read(file)?;
        Some(
            text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim().into(),
        )
    }
}
