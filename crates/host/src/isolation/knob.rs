//! A device's settings, each read and written as the text that an operator sees.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Kernel;
use super::ethtool::{Channels, Ethtool};
use crate::files::read_table;
use crate::interrupts::affinity_file;
use crate::nic::{Device, device_file};
use crate::{Cpus, Host, QueueIrq};

pub(super) const NO_CPUS: &str = "off";

/// In the order of writing: a change of the queue count may reset all that follows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Knob {
    Queues,
    Rss,
    Irq { queue: usize, name: String },
    Rps(usize),
    Rfs(usize),
    Xps(usize),
}

pub(super) type Values = BTreeMap<Knob, String>;

/// A device as it was at one moment.
pub(super) struct DeviceState<'a> {
    host: &'a Host,
    kernel: &'a dyn Kernel,
    pub device: Device,
    pub channels: Option<Channels>,
    pub irqs: Vec<QueueIrq>,
    pub values: Values,
}

impl Knob {
    /// Whether writing it can make others come, go or change.
    pub fn is_structural(&self) -> bool {
        matches!(self, Self::Queues | Self::Rss)
    }
}

impl<'a> DeviceState<'a> {
    pub fn read(host: &'a Host, kernel: &'a dyn Kernel, device: Device) -> Self {
        let [rx, tx] = ["rx", "tx"].map(|direction| host.queue_count(&device.name, direction));
        let mut state =
            Self { host, kernel, device, channels: None, irqs: Vec::new(), values: Values::new() };
        let mut files = Vec::from_iter((0..rx).flat_map(|n| [Knob::Rps(n), Knob::Rfs(n)]));
        if !state.device.is_stacked {
            state.channels = state.ethtool().channels();
            state.irqs = host.queue_irqs(&state.device.name);
            state.values.extend(state.channels.as_ref().map(|all| (Knob::Queues, all.current())));
            state.values.extend(state.ethtool().table().map(|table| (Knob::Rss, table)));
            let irqs = state.irqs.iter();
            files.extend(irqs.map(|irq| Knob::Irq { queue: irq.queue, name: irq.name.clone() }));
            files.extend((0..tx).map(Knob::Xps));
        }
        for knob in files {
            state.values.extend(state.read_file(&knob).map(|value| (knob, value)));
        }
        state
    }

    pub fn read_again(&mut self) {
        *self = Self::read(self.host, self.kernel, self.device.clone());
    }

    pub fn write(&self, knob: &Knob, value: &str) -> io::Result<()> {
        let text = match knob {
            Knob::Queues => return self.ethtool().set_channels(value),
            Knob::Rss => return self.ethtool().set_table(value),
            Knob::Irq { .. } | Knob::Rfs(_) => value.into(),
            Knob::Rps(_) | Knob::Xps(_) => {
                Cpus::parse(value).map_or("0".into(), |cpus| cpus.mask())
            }
        };
        self.kernel.write(&self.file(knob).ok_or(io::ErrorKind::NotFound)?, &text)
    }

    pub fn file(&self, knob: &Knob) -> Option<PathBuf> {
        let of_queue = |file: String| device_file(&self.device.name, &format!("queues/{file}"));
        Some(self.host.path(match knob {
            Knob::Queues | Knob::Rss => return None,
            Knob::Irq { name, .. } => affinity_file(self.irq(name)?),
            Knob::Rps(queue) => of_queue(format!("rx-{queue}/rps_cpus")),
            Knob::Rfs(queue) => of_queue(format!("rx-{queue}/rps_flow_cnt")),
            Knob::Xps(queue) => of_queue(format!("tx-{queue}/xps_cpus")),
        }))
    }

    pub fn irq(&self, name: &str) -> Option<u32> {
        self.irqs.iter().find(|irq| irq.name == name).map(|irq| irq.number)
    }

    pub fn label(&self, knob: &Knob) -> String {
        let what = match knob {
            Knob::Queues => "queues".into(),
            Knob::Rss => "RSS table".into(),
            Knob::Irq { name, .. } => {
                self.irq(name).map_or(format!("IRQ {name}"), |irq| format!("IRQ {irq} {name}"))
            }
            Knob::Rps(queue) => format!("rx-{queue} RPS"),
            Knob::Rfs(queue) => format!("rx-{queue} RFS flows"),
            Knob::Xps(queue) => format!("tx-{queue} XPS"),
        };
        format!("{} {what}", self.device.name)
    }

    fn read_file(&self, knob: &Knob) -> Option<String> {
        let text = read_table(self.file(knob)?).ok()?;
        Some(match knob {
            Knob::Rps(_) | Knob::Xps(_) => {
                Cpus::from_mask(&text).map_or(NO_CPUS.into(), |cpus| cpus.to_string())
            }
            _ => text.trim().into(),
        })
    }

    fn ethtool(&self) -> Ethtool<'_> {
        Ethtool { kernel: self.kernel, device: &self.device.name }
    }
}
