//! Queue counts and the RSS table. Values are written as `ethtool`'s own arguments.

use std::io;

use super::Kernel;

/// An RSS table that `ethtool` could not put back.
pub(super) const CUSTOM_TABLE: &str = "custom";

pub(super) struct Ethtool<'a> {
    pub kernel: &'a dyn Kernel,
    pub device: &'a str,
}

/// The kinds of queue that a device uses: `combined`, or else `rx` and `tx`.
pub(super) struct Channels(Vec<ChannelKind>);

struct ChannelKind {
    name: &'static str,
    count: usize,
    most: usize,
}

struct RssTable {
    rings: usize,
    entries: Vec<usize>,
}

impl Ethtool<'_> {
    /// `None` if the driver has no such setting.
    pub fn channels(&self) -> Option<Channels> {
        Channels::parse(&self.run("-l", "").ok()?)
    }

    pub fn table(&self) -> Option<String> {
        Some(self.read_table()?.describe())
    }

    pub fn set_channels(&self, wanted: &str) -> io::Result<()> {
        let resize = || self.run("-L", wanted).map(drop);
        // A configured table may be in the way. The kernel keeps each queue that it names, and
        // bnxt keeps its size. Where a driver has no default to go back to, a narrow one may do.
        let narrow = count_in(wanted, "rx").map(|rings| format!("equal {rings}"));
        let mut outcome = resize();
        for table in ["default"].into_iter().chain(narrow.as_deref()) {
            if outcome.is_err() && self.run("-X", table).is_ok() {
                outcome = resize();
            }
        }
        outcome
    }

    pub fn set_table(&self, wanted: &str) -> io::Result<()> {
        // The default follows later changes of the queue count, which a configured table does not.
        let is_default =
            self.read_table().is_some_and(|table| wanted == format!("equal {}", table.rings));
        if is_default
            && self.run("-X", "default").is_ok()
            && self.table().as_deref() == Some(wanted)
        {
            return Ok(());
        }
        self.run("-X", wanted).map(drop)
    }

    fn read_table(&self) -> Option<RssTable> {
        RssTable::parse(&self.run("-x", "").ok()?)
    }

    fn run(&self, option: &str, value: &str) -> io::Result<String> {
        let arguments = [option, self.device].into_iter().chain(value.split_whitespace());
        self.kernel.run("ethtool", &Vec::from_iter(arguments))
    }
}

/// The queues of a direction, `rx` or `tx`, in a value such as `combined 4`.
pub(super) fn count_in(channels: &str, direction: &str) -> Option<usize> {
    let mut words = channels.split(' ');
    words.find(|&word| word == "combined" || word == direction)?;
    words.next()?.parse().ok()
}

impl Channels {
    fn parse(printed: &str) -> Option<Self> {
        let (most, current) = printed.split_once("Current hardware settings:")?;
        let kind = |name: &'static str| {
            let number = |part: &str| {
                let mut pairs = part.lines().filter_map(|line| line.split_once(':'));
                let (_, value) =
                    pairs.find(|(label, _)| label.trim().eq_ignore_ascii_case(name))?;
                value.trim().parse().ok().filter(|&count| count > 0)
            };
            Some(ChannelKind { name, count: number(current)?, most: number(most)? })
        };
        let apart = || Some(vec![kind("rx")?, kind("tx")?]);
        kind("combined").map(|combined| vec![combined]).or_else(apart).map(Self)
    }

    pub fn current(&self) -> String {
        self.describe(|kind| kind.count)
    }

    pub fn nearest_to(&self, count: usize) -> String {
        self.describe(|kind| kind.most.min(count))
    }

    fn describe(&self, count: impl Fn(&ChannelKind) -> usize) -> String {
        Vec::from_iter(self.0.iter().map(|kind| format!("{} {}", kind.name, count(kind)))).join(" ")
    }
}

impl RssTable {
    fn parse(printed: &str) -> Option<Self> {
        let mut lines = printed.lines();
        let rings = lines.next()?.split_once(" with ")?.1.split(' ').next()?.parse().ok()?;
        let rows = lines.map_while(|line| {
            line.split_once(':').filter(|(offset, _)| offset.trim().parse::<usize>().is_ok())
        });
        let entries =
            rows.flat_map(|(_, row)| row.split_whitespace().map(|ring| ring.parse().ok()));
        let entries: Vec<_> = entries.collect::<Option<_>>()?;
        (!entries.is_empty()).then_some(Self { rings, entries })
    }

    /// The arguments of `ethtool -X` that give exactly this table.
    fn describe(&self) -> String {
        let (entries, first) = (&self.entries, self.entries[0]);
        let last = entries.iter().copied().max().unwrap_or(first);
        let count = last - first + 1;
        if entries.iter().enumerate().all(|(place, &ring)| ring == first + place % count) {
            let start = if first == 0 { String::new() } else { format!("start {first} ") };
            format!("{start}equal {count}")
        } else if entries.is_sorted() {
            let weight = |ring| entries.iter().filter(|&&one| one == ring).count().to_string();
            format!("weight {}", Vec::from_iter((0..=last).map(weight)).join(" "))
        } else {
            CUSTOM_TABLE.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_described_by_what_would_make_them() {
        for (rows, expected) in [
            ("0: 0 1 2 0\n4: 1 2 0 1", Some("equal 3")),
            ("0: 0 0 0 0", Some("equal 1")),
            ("0: 2 3 2 3", Some("start 2 equal 2")),
            ("0: 1 1 1 3", Some("weight 0 3 0 1")),
            ("0: 1 0 3 2", Some(CUSTOM_TABLE)),
            ("Operation not supported", None),
        ] {
            let printed = format!(
                "RX flow hash indirection table for a with 4 RX ring(s):\n{rows}\n\
                 RSS hash key:\n12:34:56\n"
            );
            assert_eq!(
                RssTable::parse(&printed).map(|table| table.describe()).as_deref(),
                expected
            );
        }
    }
}
