//! A made-up machine: sysfs and procfs in a folder, and a kernel that keeps them consistent.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tessera_host::isolation::{Error, Isolation, Kernel, Report};
use tessera_host::{Cpus, Host};

use crate::nic::Nic;

pub const IRQBALANCE_FILE: &str = "etc/default/irqbalance";

pub struct Machine {
    root: tempfile::TempDir,
    pub cpus: usize,
    pub nics: RefCell<Vec<Nic>>,
    pub faults: RefCell<Faults>,
    /// Every write, and every command that changes something.
    pub changes: RefCell<Vec<String>>,
    /// How often each interrupt has fired.
    pub fired: RefCell<u64>,
}

#[derive(Default)]
pub struct Faults {
    /// Writes and commands that contain the text fail with the error number.
    pub refused: Vec<(&'static str, i32)>,
    /// Writes that contain the text succeed, and do nothing.
    pub ignored: Option<&'static str>,
    /// Interrupts stay where they are, whatever their affinity.
    pub irqs_stick: bool,
    pub is_busy: bool,
    /// The process dies before this many changes are exceeded.
    pub dies_after: Option<usize>,
    /// A program, or an option of one.
    pub lacks: Option<&'static str>,
    pub is_read_only: bool,
}

impl Machine {
    /// Numbered as x86 does: the first thread of every core, and then the second ones.
    pub fn new(nodes: usize, cores_per_node: usize, threads: usize) -> Self {
        let cores = nodes * cores_per_node;
        let machine = Self {
            root: tempfile::tempdir().unwrap(),
            cpus: cores * threads,
            nics: RefCell::default(),
            faults: RefCell::default(),
            changes: RefCell::default(),
            fired: RefCell::default(),
        };
        for list in ["online", "present"] {
            machine.put(format!("sys/devices/system/cpu/{list}"), machine.all_cpus());
        }
        for cpu in 0..machine.cpus {
            let (folder, core) = (format!("sys/devices/system/cpu/cpu{cpu}"), cpu % cores);
            let siblings = Cpus::of((0..threads).map(|thread| core + thread * cores)).unwrap();
            machine.put(format!("{folder}/topology/thread_siblings_list"), siblings);
            machine.put(format!("{folder}/node{}/cpulist", core / cores_per_node), "");
        }
        machine.put("proc/self/status", "Name:\ttesserad\nCapEff:\t000001ffffffffff");
        machine
    }

    pub fn with_nic(self, name: &str, driver: &str, queues: usize, node: usize) -> Self {
        let nic = Nic::new(&self, name, driver, queues, node);
        self.nics.borrow_mut().push(nic);
        self.write_interrupts();
        self
    }

    /// A bond or a VLAN.
    pub fn with_stacked(self, name: &str, lower: &[&str]) -> Self {
        let folder = format!("sys/class/net/{name}");
        self.put(format!("{folder}/queues/rx-0/rps_cpus"), "f");
        self.put(format!("{folder}/queues/rx-0/rps_flow_cnt"), "4096");
        if name.starts_with("bond") {
            self.put(format!("{folder}/bonding/slaves"), lower.join(" "));
        }
        lower
            .iter()
            .for_each(|one| self.link(format!("{folder}/lower_{one}"), format!("../{one}")));
        self
    }

    pub fn with_irqbalance(self, settings: &str) -> Self {
        self.put(IRQBALANCE_FILE, "");
        std::fs::write(self.path(IRQBALANCE_FILE), settings).unwrap();
        self.put("proc/700/comm", "irqbalance");
        self.start_irqbalance();
        self
    }

    /// `command` is as on the command line, such as `apply eth0 0-3`.
    pub fn run_command(&self, command: &str) -> Result<Report, Error> {
        let words: Vec<_> = command.split(' ').collect();
        let named = words.get(2).map(|list| Cpus::parse(list).unwrap());
        let isolation = Isolation {
            host: &Host::new(self.root.path()),
            kernel: self,
            interface: words[1],
            network_cpus: named.as_ref(),
            records: &self.path("run/tessera"),
        };
        match words[0] {
            "plan" => isolation.plan(),
            "apply" => isolation.apply(),
            "check" => isolation.check(),
            _ => isolation.revert(),
        }
    }

    /// For a command that must go through without a problem.
    pub fn ok(&self, command: &str) -> Report {
        let report = self.run_command(command).unwrap();
        assert_eq!(report.problems(), 0, "{report:#?}");
        report
    }

    pub fn drift(&self, interface: &str) -> Vec<String> {
        let report = self.run_command(&format!("check {interface}")).unwrap();
        report.drifted().map(|row| row.setting.clone()).collect()
    }

    /// All that `revert` has to restore.
    pub fn everything(&self) -> BTreeMap<PathBuf, String> {
        let mut pending = ["sys", "proc", "etc"].map(|folder| self.path(folder)).to_vec();
        let mut all = BTreeMap::from([("nics".into(), format!("{:?}", self.nics.borrow()))]);
        while let Some(path) = pending.pop() {
            match (path.is_symlink(), path.read_dir()) {
                (true, _) => {}
                (_, Ok(entries)) => pending.extend(entries.map(|entry| entry.unwrap().path())),
                _ => all.extend(std::fs::read_to_string(&path).map(|text| (path, text))),
            }
        }
        all
    }

    pub fn all_cpus(&self) -> String {
        Cpus::of(0..self.cpus).unwrap().to_string()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn get(&self, path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.path(path)).unwrap().trim_end().into()
    }

    pub fn put(&self, path: impl AsRef<Path>, text: impl std::fmt::Display) {
        let (path, text) = (self.path(path), text.to_string());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // The kernel prints a mask in its own way, however it was written.
        let is_mask = path.to_str().unwrap().ends_with("ps_cpus");
        assert!(!is_mask || text.split(',').all(|word| word.len() <= 8), "{text} is no mask");
        let text = if is_mask { text.trim_start_matches(['0', ',']) } else { &text };
        std::fs::write(
            path,
            if is_mask && text.is_empty() { "0\n".into() } else { format!("{text}\n") },
        )
        .unwrap();
    }

    pub fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        std::fs::create_dir_all(self.path(&path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    pub fn affinity_of(&self, irq_name: &str) -> String {
        let nics = self.nics.borrow();
        let irq = nics.iter().flat_map(Nic::irqs).find(|(_, name)| name == irq_name);
        self.get(format!("proc/irq/{}/smp_affinity_list", irq.expect(irq_name).0))
    }

    fn write_interrupts(&self) {
        let header: String = (0..self.cpus).map(|cpu| format!("       CPU{cpu}")).collect();
        let counts = format!("{:>11}{}", self.fired.borrow(), "          0".repeat(self.cpus - 1));
        let mut table = format!("{header}\n  0:{counts}  IO-APIC   2-edge      timer\n");
        for (number, name) in self.nics.borrow().iter().flat_map(Nic::irqs) {
            table += &format!("{number:>4}:{counts}  IR-PCI-MSIX-0000:3b:00.0  1-edge  {name}\n");
        }
        self.put(
            "proc/interrupts",
            format!("{table} NMI:{counts}   Non-maskable interrupts\nERR: 0"),
        );
    }

    fn start_irqbalance(&self) {
        let settings = self.get(IRQBALANCE_FILE);
        let line = settings.lines().rev().find_map(|line| line.strip_prefix("IRQBALANCE_ARGS="));
        let arguments = line.unwrap_or_default().trim_matches('"').replace(' ', "\0");
        std::fs::write(self.path("proc/700/cmdline"), format!("irqbalance\0{arguments}\0"))
            .unwrap();
    }

    fn begin_change(&self, change: String) -> io::Result<()> {
        let faults = self.faults.borrow();
        if faults.dies_after == Some(self.changes.borrow().len()) {
            std::panic::resume_unwind(Box::new("killed"));
        }
        let refusal = faults.refused.iter().find(|(text, _)| change.contains(text));
        self.changes.borrow_mut().push(change);
        refusal.map_or(Ok(()), |&(_, number)| Err(io::Error::from_raw_os_error(number)))
    }
}

impl Kernel for Machine {
    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        path.metadata()?;
        let change = format!("{} {text}", path.strip_prefix(self.root.path()).unwrap().display());
        self.begin_change(change.clone())?;
        let faults = self.faults.borrow();
        if !faults.ignored.is_some_and(|text| change.contains(text)) {
            self.put(path, text);
            if path.ends_with("smp_affinity_list") && !faults.irqs_stick {
                self.put(path.with_file_name("effective_affinity_list"), text);
            }
        }
        Ok(())
    }

    fn may_write(&self, _: &Path) -> io::Result<()> {
        match self.faults.borrow().is_read_only {
            true => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
            false => Ok(()),
        }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<String> {
        if self.faults.borrow().lacks.is_some_and(|lack| [program, arguments[0]].contains(&lack)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        if matches!(arguments[0], "-L" | "-X" | "try-restart") {
            self.begin_change(format!("{program} {}", arguments.join(" ")))?;
        }
        match (program, arguments) {
            ("systemctl", ["try-restart", "irqbalance.service"]) => self.start_irqbalance(),
            ("ethtool", ["--version"]) => {}
            ("ethtool", [option, device, value @ ..]) => {
                let mut nics = self.nics.borrow_mut();
                let nic = nics.iter_mut().find(|nic| nic.name == *device).expect(device);
                let printed = nic.ethtool(self, option, value);
                drop(nics);
                self.write_interrupts();
                return printed;
            }
            _ => panic!("unexpected: {program} {arguments:?}"),
        }
        Ok(String::new())
    }

    fn wait(&self, _: Duration) {
        *self.fired.borrow_mut() += if self.faults.borrow().is_busy { 1000 } else { 0 };
        self.write_interrupts();
    }
}
