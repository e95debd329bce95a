//! irqbalance's bans. Ours stand in a block at the end of its settings, which overrides the
//! operator's lines without touching them, and repeats what they say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use crate::{Cpus, Host};

const FILES: [&str; 3] =
    ["etc/default/irqbalance", "etc/sysconfig/irqbalance", "etc/irqbalance.env"];
const BEGIN: &str = "\n# BEGIN tesserad irq-isolate, whose `revert` removes these lines\n";
const END: &str = "# END tesserad irq-isolate\n";

/// The CPUs that irqbalance must not use, and the interrupts that it must not move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ban {
    pub cpus: Cpus,
    pub irqs: BTreeSet<u32>,
}

pub(crate) struct SettingsFile {
    pub path: PathBuf,
    text: String,
    /// The text without our block.
    theirs: String,
    /// By interface.
    bans: BTreeMap<String, Ban>,
    /// What irqbalance bans unless it is told what to ban.
    default_ban: Vec<Cpus>,
}

/// A running irqbalance.
pub struct Irqbalance {
    banned_irqs: BTreeSet<u32>,
}

impl Irqbalance {
    pub fn may_move(&self, irq: u32) -> bool {
        !self.banned_irqs.contains(&irq)
    }
}

impl Host {
    pub fn irqbalance(&self) -> Option<Irqbalance> {
        let command = |process: &String| {
            self.read(format!("proc/{process}/comm")).filter(|name| name.trim() == "irqbalance")?;
            // That of a process that has ended is empty.
            self.read(format!("proc/{process}/cmdline")).filter(|line| !line.is_empty())
        };
        let line = self.list("proc").iter().find_map(command)?;
        let words: Vec<_> = line.split(['\0', '=']).collect();
        let bans = words.windows(2).filter(|pair| matches!(pair[0], "--banirq" | "-i"));
        Some(Irqbalance { banned_irqs: bans.filter_map(|pair| pair[1].parse().ok()).collect() })
    }

    pub(crate) fn irqbalance_settings(&self) -> Option<SettingsFile> {
        let (path, text) =
            FILES.iter().find_map(|file| Some((self.path(file), self.read(file)?)))?;
        let (before, block, after) = (text.split_once(BEGIN))
            .and_then(|(before, rest)| rest.split_once(END).map(|(ours, end)| (before, ours, end)))
            .unwrap_or((&text, "", ""));
        let default_ban = [self.isolated_cpus(), self.tickless_cpus()];
        Some(SettingsFile {
            path,
            theirs: [before, after].concat(),
            bans: block.lines().filter_map(Ban::parse).collect(),
            default_ban: default_ban.into_iter().flatten().collect(),
            text,
        })
    }
}

impl SettingsFile {
    pub fn ban_of(&self, interface: &str) -> Option<&Ban> {
        self.bans.get(interface)
    }

    /// The file's new text, or `None` if it is right as it is.
    pub fn with(&self, interface: &str, ban: Option<&Ban>) -> Option<String> {
        let mut bans = self.bans.clone();
        bans.remove(interface);
        bans.extend(ban.map(|ban| (interface.into(), ban.clone())));
        Some(format!("{}{}", self.theirs, self.block(&bans))).filter(|text| *text != self.text)
    }

    fn block(&self, bans: &BTreeMap<String, Ban>) -> String {
        // As irqbalance does, we read the list only if there is no mask.
        let named = match self.variable("IRQBALANCE_BANNED_CPUS") {
            Some(mask) => Some(Cpus::from_mask(mask)),
            None => self.variable("IRQBALANCE_BANNED_CPULIST").map(Cpus::parse),
        };
        // Even one that names no CPU replaces the default.
        let theirs = named.as_ref().map_or(&self.default_ban[..], Option::as_slice);
        let cpus = bans.values().map(|ban| &ban.cpus).chain(theirs).flat_map(Cpus::iter);
        let Some(cpus) = Cpus::of(cpus).filter(|_| !bans.is_empty()) else { return String::new() };

        let reasons: String = bans.iter().map(|(name, ban)| format!("# {name}: {ban}\n")).collect();
        let irqs = bans.values().flat_map(|ban| &ban.irqs).map(|irq| format!("--banirq={irq}"));
        let arguments = self.variable("IRQBALANCE_ARGS").map(String::from).into_iter().chain(irqs);
        // The list is understood from irqbalance 1.8, and the mask before.
        format!(
            "{BEGIN}{reasons}IRQBALANCE_BANNED_CPULIST={cpus}\nIRQBALANCE_BANNED_CPUS={}\n\
             IRQBALANCE_ARGS=\"{}\"\n{END}",
            cpus.mask(),
            Vec::from_iter(arguments).join(" "),
        )
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let mut lines = self.theirs.lines().rev();
        let value = lines.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
        let unquoted =
            ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.rsplit_once(quote));
        Some(unquoted.map_or(value, |(inside, _)| inside)).filter(|value| !value.is_empty())
    }
}

impl Ban {
    fn parse(line: &str) -> Option<(String, Self)> {
        let (interface, rest) = line.strip_prefix("# ")?.split_once(": CPUs ")?;
        let (cpus, irqs) = rest.split_once(", IRQs ")?;
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse::<u16>().ok()?.into()..=last.parse::<u16>().ok()?.into())
        };
        let irqs = irqs.split(',').filter_map(range).flatten().collect();
        Some((interface.into(), Self { cpus: Cpus::parse(cpus)?, irqs }))
    }
}

impl fmt::Display for Ban {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CPUs {}, IRQs ", self.cpus)?;
        crate::cpus::write_ranges(f, self.irqs.iter().map(|&irq| irq as usize))
    }
}
