//! Each check on a made-up host that is healthy but for the files that a case changes.

use nix::errno::Errno;
use tessera_host::Cpus;

use super::Status::{Fail, Ok, Warn};
use super::*;
use crate::cli;
use crate::plan::layout::AvailableCpus;

type Files = &'static [(&'static str, &'static str)];

const GOVERNOR: &str = "sys/devices/system/cpu/cpu3/cpufreq/scaling_governor";
const WAKEUP: &str = "sys/devices/system/cpu/cpu2/cpuidle/state1/latency";
const HUGE_PAGES: &str = "sys/kernel/mm/transparent_hugepage/enabled";
const HEALTHY: Files = &[
    ("proc/self/cgroup", "0::/"),
    ("proc/meminfo", "MemTotal: 4194304 kB\nSwapTotal: 0 kB\n"),
    ("proc/sys/kernel/osrelease", "6.12.0-1-amd64"),
    ("proc/sys/fs/nr_open", "1048576"),
    ("proc/interrupts", " CPU0\n 40: 9 PCI-MSI 1-edge eth0-TxRx-0\n"),
    ("proc/irq/40/smp_affinity_list", "0"),
    ("sys/class/net/eth0/operstate", "up"),
    ("sys/class/net/eth0/device/msi_irqs/40", "msix"),
    ("sys/devices/system/cpu/cpu2/cpuidle/state1/name", "C6"),
    (WAKEUP, "2"),
    ("proc/stat", "cpu2 0 0 0 0\ncpu3 0 0 0 0\n"),
    (GOVERNOR, "performance"),
    (HUGE_PAGES, "always [madvise] never"),
];
const SWAP: (&str, &str) = ("proc/meminfo", "MemTotal: 4194304 kB\nSwapTotal: 2048 kB\n");
const BUSY_CPU: (&str, &str) = ("later/proc/stat", "cpu2 1 0 0 29\ncpu3 10 0 5 15\n");
const IRQBALANCE: (&str, &str) = ("proc/7/comm", "irqbalance\n");
const MAY_RAISE: (&str, &str) = ("proc/self/status", "CapEff:\t0000000001000000\n");

/// The checks that do not pass.
fn examine(flags: &str, files: Files, uring: Option<Errno>) -> Vec<(&'static str, Status, String)> {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in HEALTHY.iter().chain(files) {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let words = format!("tesserad doctor -l 127.0.0.1 -m 1g --set reactors.cpus=2-3 {flags}");
    let command_line = cli::parse(words.split_whitespace().map(Into::into)).unwrap().command_line;
    let mask = Cpus::parse("0-3").unwrap();
    let available = AvailableCpus { online: mask.clone(), mask, isolated: None, quota: None };
    let host = &Host::new(root.path());
    let plan = &Plan::on(command_line, host, &available).unwrap();
    let uring = uring.map_or(Result::Ok(()), |errno| Err(errno.into()));
    let later = Host::new(root.path().join("later")).cpu_times("");
    let context = Context {
        other_load: later.shares_since(&host.cpu_times("")),
        plan,
        host,
        uring,
        max_open_files: 4096,
        max_locked_bytes: 8 << 20,
        mapping_limit: None,
    };
    // These look at the real machine, and are tried on the program.
    let checks = CHECKS.iter().filter(|(name, _)| !["ports", "files", "rights"].contains(name));
    let findings = checks.map(|(name, check)| (*name, check(&context)));
    let faults = findings.filter(|(_, finding)| finding.status != Ok);
    faults.map(|(name, f)| (name, f.status, f.detail + ": " + &f.remedy.unwrap())).collect()
}

#[test]
fn what_will_hurt_is_named_with_its_remedy() {
    let cases: &[(&str, Files, &str, Status, &str)] = &[
        ("", &[(GOVERNOR, "powersave")], "governor", Warn, "-c 3 frequency-set"),
        ("", &[(WAKEUP, "170")], "sleep_states", Warn, "C6, takes 170 µs"),
        ("", &[("sys/fs/cgroup/cpu.max", "50 100")], "cpu_limit", Warn, "use -t 1"),
        ("-t 3", &[], "cpu_limit", Warn, "use -t 2"),
        ("", &[BUSY_CPU], "shared_cpus", Warn, "CPUs 3, for up to 50% of the time: move them"),
        ("--set reactors.pin=false", &[BUSY_CPU], "shared_cpus", Warn, "longer tail"),
        ("", &[(HUGE_PAGES, "always madvise [never]")], "huge_pages", Warn, "write madvise"),
        ("", &[SWAP], "swap", Warn, "2 MiB of swap"),
        ("", &[("sys/fs/cgroup/memory.max", "1073741824")], "memory_limit", Fail, "-m to 924"),
        ("", &[("sys/fs/cgroup/memory.max", "1100000000")], "memory_limit", Warn, "1133 MiB"),
        ("-m 4g", &[], "memory_limit", Fail, "the host has 4096"),
        ("-c 4090", &[], "open_files", Warn, "LimitNOFILE"),
        ("-k", &[], "locked_memory", Warn, "8192 KiB"),
        ("-l 192.0.2.1", &[], "authentication", Warn, "reach 192.0.2.1:11211 can"),
        ("-l * -U 5 -p 0", &[], "authentication", Warn, "0.0.0.0:5 (UDP)"),
    ];
    for &(flags, files, check, status, text) in cases {
        let faults = examine(flags, files, None);
        let is_expected = matches!(&faults[..], [one] if (one.0, one.1) == (check, status) && one.2.contains(text));
        assert!(is_expected, "{flags} {files:?}: {faults:?}");
    }
}

#[test]
fn what_is_harmless_with_these_settings_passes() {
    let cases: &[(&str, Files)] = &[
        ("", &[]),
        ("-t 1", &[(GOVERNOR, "powersave"), BUSY_CPU]),
        ("-t 1 --set reactors.pin=false", &[BUSY_CPU]),
        ("--set steering.mode=busy-poll", &[(WAKEUP, "170")]),
        ("", &[SWAP, ("sys/fs/cgroup/memory.swap.max", "0")]),
        ("-k -c 100000", &[SWAP, MAY_RAISE]),
        ("-m 924", &[("sys/fs/cgroup/memory.max", "1073741824")]),
    ];
    for &(flags, files) in cases {
        assert_eq!(examine(flags, files, None), [], "{flags} {files:?}");
    }
}

#[test]
fn irqs_matter_only_where_other_hosts_can_connect() {
    const INTRUDING: Files = &[("proc/irq/40/smp_affinity_list", "0-2")];
    const BALANCED: Files = &[IRQBALANCE, ("proc/7/cmdline", "irqbalance\0")];
    let cases: &[(&str, Files, &[&str])] = &[
        ("-l 192.0.2.1", INTRUDING, &["nic_irqs"]),
        ("-l *", BALANCED, &["irqbalance"]),
        ("-l * -t 1", &[("proc/irq/40/smp_affinity_list", "3")], &[]),
        ("-l *", &[IRQBALANCE, ("proc/7/cmdline", "irqbalance\0--banirq=40\0")], &[]),
        ("-l ::1", INTRUDING, &[]),
        ("--set metrics.listen=*:9150", BALANCED, &[]),
        ("-l * -s socket", INTRUDING, &[]),
    ];
    for &(flags, files, expected) in cases {
        let mut faults = examine(flags, files, None);
        faults.retain(|one| one.0 != "authentication");
        assert!(faults.iter().map(|one| &one.0).eq(expected), "{flags}: {faults:?}");
        assert!(faults.iter().all(|one| one.2.contains("--interface eth0")), "{faults:?}");
    }
}

#[test]
fn it_says_why_io_uring_does_not_work() {
    let cases: &[(Files, Errno, &str)] = &[
        (&[("proc/sys/kernel/io_uring_disabled", "2")], Errno::EPERM, "io_uring_disabled is 2"),
        (&[("proc/self/status", "Seccomp:\t2\n")], Errno::ENOSYS, "seccomp filter"),
        (&[("proc/sys/kernel/osrelease", "5.15.0-91-generic")], Errno::EINVAL, "Linux 6.1"),
        (&[], Errno::ENOMEM, "LimitMEMLOCK"),
    ];
    for &(files, errno, text) in cases {
        for (backend, expected) in [("auto", &[Warn][..]), ("io-uring", &[Fail]), ("epoll", &[])] {
            let faults = examine(&format!("--set io.backend={backend}"), files, Some(errno));
            assert!(faults.iter().map(|one| &one.1).eq(expected), "{backend}: {faults:?}");
            assert!(faults.iter().all(|one| one.2.contains(text)), "{faults:?}");
        }
    }
}
