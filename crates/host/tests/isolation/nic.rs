//! A made-up NIC, which names its interrupts as its driver does and answers `ethtool`.

use std::io;

use crate::machine::Machine;

const TABLE_ENTRIES: usize = 128;

#[derive(Debug)]
pub struct Nic {
    pub name: String,
    driver: String,
    place: usize,
    pub queues: usize,
    most_queues: usize,
    /// `None` for the default, which follows the queue count.
    pub table: Option<Vec<usize>>,
}

impl Nic {
    pub fn new(machine: &Machine, name: &str, driver: &str, queues: usize, node: usize) -> Self {
        let (place, (name, driver)) = (machine.nics.borrow().len(), (name.into(), driver.into()));
        let nic = Self { name, driver, place, queues, most_queues: queues, table: None };
        let (folder, pci) = (nic.folder(), format!("sys/devices/pci/{place}"));
        machine.put(format!("{folder}/operstate"), "up");
        if nic.driver != "veth" {
            let child =
                if nic.driver == "virtio_net" { format!("/virtio{place}") } else { "".into() };
            machine.put(format!("{pci}/numa_node"), node);
            machine.link(format!("{pci}{child}/driver"), format!("/drivers/{}", nic.driver));
            machine.link(format!("{folder}/device"), machine.path(format!("{pci}{child}")));
        }
        nic.create(machine);
        nic
    }

    pub fn irqs(&self) -> Vec<(usize, String)> {
        let (name, place, queues) = (&self.name, self.place, self.queues);
        let each = |count, name: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(name));
        let (other, own) = match self.driver.as_str() {
            "veth" => return Vec::new(),
            "mlx5_core" => {
                ("mlx5_async0@pci:0".into(), each(queues, &|n| format!("mlx5_comp{n}@pci:{place}")))
            }
            "ixgbe" => (name.clone(), each(queues, &|n| format!("{name}-TxRx-{n}"))),
            "i40e" | "ice" => (
                format!("{}-0000:3b:00.0:fdir-TxRx-0", self.driver),
                each(queues, &|n| format!("{}-{name}-TxRx-{n}", self.driver)),
            ),
            "ena" => ("ena-mgmnt@pci:0".into(), each(queues, &|n| format!("{name}-Tx-Rx-{n}"))),
            "virtio_net" => (
                format!("virtio{place}-config"),
                each(2 * self.most_queues, &|n| {
                    format!("virtio{place}-{}.{}", ["input", "output"][n % 2], n / 2)
                }),
            ),
            "gve" => (
                "gve-mgmnt@pci:0000:00:04.0".into(),
                each(2 * self.most_queues, &|n| format!("gve-ntfy-blk{n}@pci:0000:00:04.")),
            ),
            _ => (format!("{name}-misc"), each(queues, &|_| "vector".into())),
        };
        // As in the kernel, an interrupt that is requested anew may get another number.
        let is_kept = matches!(self.driver.as_str(), "virtio_net" | "gve");
        let first = 1000 * place + 30 + if is_kept { 0 } else { 3 * queues };
        (first..).zip([other].into_iter().chain(own)).collect()
    }

    pub fn ethtool(
        &mut self,
        machine: &Machine,
        option: &str,
        value: &[&str],
    ) -> io::Result<String> {
        let (has_table, is_combined) = (
            !["virtio_net", "veth"].contains(&&*self.driver),
            !["gve", "veth"].contains(&&*self.driver),
        );
        let counts = |count: usize| match is_combined {
            true => format!("RX:\t\tn/a\nTX:\t\tn/a\nOther:\t\t1\nCombined:\t{count}\n"),
            false => format!("RX:\t\t{count}\nTX:\t\t{count}\nOther:\t\tn/a\nCombined:\t0\n"),
        };
        let numbers = Vec::from_iter(value.iter().filter_map(|word| word.parse::<usize>().ok()));
        let invalid = Err(io::ErrorKind::InvalidInput.into());
        match (option, value.first().copied()) {
            ("-l", None) => {
                let [most, now] = [self.most_queues, self.queues].map(counts);
                let name = &self.name;
                return Ok(format!(
                    "Channel parameters for {name}:\nPre-set maximums:\n{most}\
                     Current hardware settings:\n{now}"
                ));
            }
            ("-x" | "-X", _) if !has_table => return Err(io::ErrorKind::Unsupported.into()),
            ("-x", None) => return Ok(self.print_table()),
            ("-L", Some(kind)) => {
                let is_in_use = self.table.iter().flatten().any(|&ring| ring >= numbers[0]);
                let resizes_table = self.driver == "bnxt_en"
                    && self.table.is_some()
                    && self.queues.div_ceil(64) != numbers[0].div_ceil(64);
                if (kind == "combined") != is_combined
                    || numbers[0] > self.most_queues
                    || is_in_use
                    || resizes_table
                {
                    return invalid;
                }
                self.remove(machine);
                self.queues = numbers[0];
                self.create(machine);
            }
            ("-X", Some("default")) if self.driver != "without_default" => self.table = None,
            ("-X", Some("equal")) if numbers[0] <= self.queues => {
                self.table = Some(equal(numbers[0]))
            }
            ("-X", Some("weight")) if numbers.len() <= self.queues => {
                let scale = TABLE_ENTRIES / numbers.iter().sum::<usize>();
                let runs =
                    numbers.iter().enumerate().map(|(ring, weight)| vec![ring; weight * scale]);
                self.table = Some(runs.flatten().collect());
            }
            _ => return invalid,
        }
        Ok(String::new())
    }

    /// So that it has room to grow.
    pub fn allow_queues(&mut self, most: usize) {
        self.most_queues = most;
    }

    fn print_table(&self) -> String {
        let (name, rings) = (&self.name, self.queues);
        let mut text =
            format!("RX flow hash indirection table for {name} with {rings} RX ring(s):\n");
        for (row, entries) in self.table.clone().unwrap_or(equal(rings)).chunks(8).enumerate() {
            let entries: String = entries.iter().map(|ring| format!(" {ring:5}")).collect();
            text += &format!("{:5}: {entries}\n", row * 8);
        }
        text + "RSS hash key:\n12:5a:56:da\nRSS hash function:\n    toeplitz: on\n"
    }

    /// All at the driver's defaults.
    fn create(&self, machine: &Machine) {
        let folder = self.folder();
        for queue in 0..self.queues {
            machine.put(format!("{folder}/queues/rx-{queue}/rps_cpus"), 0);
            machine.put(format!("{folder}/queues/rx-{queue}/rps_flow_cnt"), 0);
            machine.put(format!("{folder}/queues/tx-{queue}/xps_cpus"), 1 << (queue % 2));
        }
        for (number, _) in self.irqs() {
            machine.put(format!("sys/devices/pci/{}/msi_irqs/{number}", self.place), "msix");
            for file in ["smp_affinity_list", "effective_affinity_list"] {
                machine.put(format!("proc/irq/{number}/{file}"), machine.all_cpus());
            }
        }
    }

    fn remove(&self, machine: &Machine) {
        let own = [self.folder() + "/queues", format!("sys/devices/pci/{}/msi_irqs", self.place)];
        let irqs = self.irqs().into_iter().map(|(number, _)| format!("proc/irq/{number}"));
        irqs.chain(own).for_each(|folder| _ = std::fs::remove_dir_all(machine.path(folder)));
    }

    fn folder(&self) -> String {
        format!("sys/class/net/{}", self.name)
    }
}

pub fn equal(rings: usize) -> Vec<usize> {
    (0..TABLE_ENTRIES).map(|entry| entry % rings).collect()
}
