//! The words and tables about a server, which the screen and the text report both show.

use crate::model::{Absent, Flash, HotKey, Section, Server};
use crate::units::{
    bandwidth, bytes, count, counted, duration, fraction, or_unknown, percent, rate, rough_percent,
};

#[derive(Default)]
pub struct Panel {
    pub title: &'static str,
    /// The answer to the title, above the table.
    pub answer: Option<String>,
    /// The first column names the row. A narrow screen drops columns from the right.
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
    /// Where the figures come from, or why there are none.
    pub note: Option<String>,
}

pub struct Row {
    pub cells: Vec<String>,
    /// From 0 to 1.
    pub bar: Option<f64>,
}

impl Panel {
    fn new<T>(title: &'static str, section: &Section<T>, fill: impl FnOnce(&T) -> Self) -> Self {
        let panel = section.as_ref().map_or_else(|absent| Self::saying(absent.to_string()), fill);
        Self { title, ..panel }
    }

    fn saying(note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..Self::default() }
    }

    fn table(columns: &'static [&str], rows: impl Iterator<Item = Row>, if_empty: &str) -> Self {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            Self::saying(if_empty)
        } else {
            Self { columns, rows, ..Self::default() }
        }
    }

    /// The age comes first, since a narrow screen cuts the note short.
    fn aged(self, seconds: Option<u64>) -> Self {
        let age = seconds.map(|seconds| format!("As of {} ago.", duration(seconds)));
        let sentences = Vec::from_iter(age.into_iter().chain(self.note));
        Self { note: (!sentences.is_empty()).then(|| sentences.join(" ")), ..self }
    }

    /// What each column needs, in characters.
    pub fn widths(&self) -> Vec<usize> {
        Vec::from_iter(self.columns.iter().enumerate().map(|(column, heading)| {
            self.rows.iter().map(|row| row.cells[column].len()).fold(heading.len(), usize::max)
        }))
    }
}

fn row<const N: usize>(bar: Option<f64>, cells: [String; N]) -> Row {
    Row { cells: cells.into(), bar }
}

fn share(part: Option<u64>, whole: Option<u64>) -> Option<f64> {
    fraction(part? as f64, whole? as f64)
}

/// The server's kind and size, in short phrases.
pub fn facts(server: &Server) -> Vec<String> {
    let Some(summary) = &server.summary else { return Vec::new() };
    let version = summary.version.as_deref().unwrap_or_default();
    let mut facts = vec![
        match version.split_once("-tessera-") {
            Some((_, own)) => format!("Tessera {own}"),
            None => format!("memcached {version}"),
        },
        format!("up {}", or_unknown(summary.uptime_seconds, duration)),
        format!(
            "{} of {}",
            or_unknown(summary.item_bytes, bytes),
            or_unknown(summary.limit_bytes, bytes)
        ),
        or_unknown(summary.items, |items| counted(items, "item")),
        or_unknown(summary.connections, |connections| counted(connections, "connection")),
    ];
    let flushes = summary.prefix_flushes_pending.filter(|&pending| pending > 0);
    facts.extend(flushes.map(|pending| format!("prefix flushes pending: {pending}")));
    facts
}

pub fn traffic(server: &Server) -> Panel {
    let rates = server.rates;
    let age = server.summary.as_ref().and_then(|summary| summary.eviction_age_seconds);
    let cells = [
        or_unknown(rates.map(|rates| rates.requests_per_second), rate),
        or_unknown(rates.and_then(|rates| rates.hit_ratio), percent),
        or_unknown(rates.and_then(|rates| rates.evictions_per_second), rate),
        or_unknown(age, duration),
        or_unknown(rates.and_then(|rates| rates.sent_bytes_per_second), bandwidth),
        or_unknown(rates.and_then(|rates| rates.received_bytes_per_second), bandwidth),
    ];
    Panel {
        title: "Traffic",
        columns: &["requests/s", "hit ratio", "evictions/s", "eviction age", "sent", "received"],
        rows: vec![row(None, cells)],
        ..Panel::default()
    }
}

pub fn prefixes(server: &Server) -> Panel {
    Panel::new("What fills the cache?", &server.prefixes, |prefixes| {
        let most = prefixes
            .list
            .iter()
            .map(|prefix| prefix.item_bytes)
            .fold(prefixes.unaccounted_bytes, u64::max);
        let line = |name: &str, size, items: Option<u64>| {
            let [bar, share] =
                [most, prefixes.item_bytes].map(|whole| share(Some(size), Some(whole)));
            let mean = items.and_then(|items| size.checked_div(items));
            let (items, mean) = (or_unknown(items, count), or_unknown(mean, bytes));
            row(bar, [name.into(), bytes(size), or_unknown(share, rough_percent), items, mean])
        };
        let mut rows = Vec::from_iter(prefixes.list.iter().map(|prefix| {
            let name = if prefix.pattern == "*" { "(no common prefix)" } else { &prefix.pattern };
            line(name, prefix.item_bytes, Some(prefix.items))
        }));
        let missed = prefixes.unaccounted_bytes;
        if missed > prefixes.item_bytes / 100 {
            let place = prefixes.list.partition_point(|prefix| prefix.item_bytes >= missed);
            rows.insert(place, line("(not accounted for)", missed, None));
        }
        let columns = if prefixes.includes_flash {
            &["prefix", "size", "share", "items", "mean size"]
        } else {
            &["prefix", "memory", "share", "items", "mean size"]
        };
        let mut panel = Panel::table(columns, rows.into_iter(), "The cache is empty.");
        panel.note.get_or_insert(match prefixes.sampled_keys {
            1 => "Counted from one key.".into(),
            keys if prefixes.is_complete => format!("Counted from all {keys} keys."),
            keys => format!("Estimated from a sample of {keys} keys."),
        });
        panel.aged(server.seconds_since(server.prefixes_at))
    })
}

const NO_EVICTIONS: &str = "Nothing has been evicted so far.";

pub fn sizing(server: &Server) -> Panel {
    let summary = server.summary.as_ref();
    let mut panel = Panel::new("Would more memory help?", &server.sizing, |sizing| {
        let answer = Some(sizing.advice.clone());
        if sizing.is_too_early {
            let has_evicted = summary.and_then(|summary| summary.evictions) != Some(0);
            let note = (!has_evicted).then(|| NO_EVICTIONS.into());
            return Panel { answer, note, ..Panel::default() };
        }
        let worst = sizing.curve.iter().map(|point| point.miss_ratio).fold(0.0, f64::max);
        let rows =
            sizing.curve.iter().zip(["half", "now", "twice", "four times"]).map(|(point, name)| {
                let limit = summary.and_then(|summary| summary.limit_bytes);
                let memory =
                    or_unknown(limit, |limit| bytes((limit as f64 * point.memory_factor) as u64));
                row(
                    fraction(point.miss_ratio, worst),
                    [name.into(), memory, percent(point.miss_ratio)],
                )
            });
        let window = or_unknown(sizing.window_seconds, duration);
        let note =
            format!("Estimated from {} sampled gets in {window}.", count(sizing.sampled_gets));
        Panel { answer, note: Some(note), ..Panel::table(&["", "memory", "misses"], rows, "") }
    });
    // Without a curve, the evictions still say something. With flash, items leave by another way.
    if server.sizing.is_err() && server.flash.is_none() {
        let refused = summary.and_then(|summary| summary.writes_refused_for_memory).unwrap_or(0);
        panel.answer =
            summary.and_then(|summary| summary.evictions).map(|evictions| match evictions {
                // Under -M, a full cache evicts nothing.
                0 if refused > 0 => {
                    format!("Yes: {} writes were refused for lack of memory.", count(refused))
                }
                0 => NO_EVICTIONS.into(),
                _ => format!("Perhaps: {} items have been evicted.", count(evictions)),
            });
    }
    if matches!(server.sizing, Err(Absent::Unsupported)) {
        panel.note = Some("This server does not estimate its misses at other sizes.".into());
    }
    panel
}

const NO_HOT_KEYS: &str = "No key stands out.";

pub fn hot_keys_by_bytes(server: &Server) -> Panel {
    Panel::new("Which keys fill the network link?", &server.hot_keys_by_bytes, |keys| {
        let most = keys.iter().filter_map(|key| key.bytes_per_second).fold(0.0, f64::max);
        let rows = keys.iter().map(|key| {
            row(
                key.bytes_per_second.and_then(|traffic| fraction(traffic, most)),
                [
                    key.key.clone(),
                    or_unknown(key.bytes_per_second, bandwidth),
                    or_unknown(key.value_bytes, bytes),
                    or_unknown(key.reads_per_second, rate),
                    or_unknown(key.writes_per_second, rate),
                ],
            )
        });
        Panel::table(&["key", "traffic", "value", "reads/s", "writes/s"], rows, NO_HOT_KEYS)
    })
}

pub fn hot_keys(server: &Server) -> Panel {
    Panel::new("Most requested keys", &server.hot_keys, |keys| {
        let requests = |key: &HotKey| {
            key.reads_per_second.unwrap_or(0.0) + key.writes_per_second.unwrap_or(0.0)
        };
        let most = keys.iter().map(requests).fold(0.0, f64::max);
        let rows = keys.iter().map(|key| {
            row(
                fraction(requests(key), most),
                [
                    key.key.clone(),
                    or_unknown(key.reads_per_second, rate),
                    or_unknown(key.writes_per_second, rate),
                    or_unknown(key.copies, count),
                    or_unknown(key.value_bytes, bytes),
                ],
            )
        });
        Panel::table(&["key", "reads/s", "writes/s", "copies", "value"], rows, NO_HOT_KEYS)
    })
}

pub fn big_keys(server: &Server) -> Panel {
    Panel::new("Biggest keys", &server.big_keys, |keys| {
        let most = keys.iter().filter_map(|key| key.value_bytes).max();
        let rows = keys.iter().map(|key| {
            let (value, idle) =
                (or_unknown(key.value_bytes, bytes), or_unknown(key.idle_seconds, duration));
            row(share(key.value_bytes, most), [key.key.clone(), value, idle])
        });
        Panel::table(&["key", "value", "idle"], rows, "The cache is empty.")
            .aged(server.seconds_since(server.big_keys_at))
    })
}

pub fn namespaces(server: &Server) -> Panel {
    Panel::new("Namespaces", &server.namespaces, |namespaces| {
        let total = server.summary.as_ref().and_then(|summary| summary.item_bytes);
        let rows = namespaces.list.iter().map(|namespace| {
            row(
                share(namespace.item_bytes, total),
                [
                    namespace.prefix.clone().unwrap_or_else(|| "(other keys)".into()),
                    or_unknown(namespace.item_bytes, bytes),
                    or_unknown(namespace.reserve_bytes, bytes),
                    or_unknown(namespace.hit_ratio, percent),
                    or_unknown(namespace.evictions_per_second, rate),
                    or_unknown(namespace.gets_per_second, rate),
                    or_unknown(namespace.writes_per_second, rate),
                    count(namespace.items),
                    or_unknown(namespace.flash_bytes, bytes),
                ],
            )
        });
        let columns = &[
            "prefix",
            "memory",
            "reserve",
            "hits",
            "evictions/s",
            "gets/s",
            "writes/s",
            "items",
            "flash",
        ];
        let mut panel = Panel::table(columns, rows, "None is configured.");
        if namespaces.is_counting {
            panel.note = Some("The server is still counting after a reload.".into());
        }
        panel
    })
}

pub fn reactors(server: &Server) -> Panel {
    Panel::new("Reactors", &server.reactors, |reactors| {
        let rows = reactors.iter().map(|reactor| {
            row(
                reactor.busy_ratio,
                [
                    format!(
                        "{}{}",
                        reactor.number,
                        if reactor.is_active { "" } else { " (parked)" }
                    ),
                    or_unknown(reactor.busy_ratio, rough_percent),
                    or_unknown(reactor.operations_per_second, rate),
                    or_unknown(reactor.connections, count),
                    or_unknown(reactor.cpu_wait_ratio, rough_percent),
                    or_unknown(reactor.partitions, count),
                ],
            )
        });
        Panel::table(
            &["#", "busy", "ops/s", "conns", "CPU wait", "partitions"],
            rows,
            "None is listed.",
        )
    })
}

pub fn flash(flash: &Flash) -> Panel {
    let used = format!("{} of {}", or_unknown(flash.used_bytes, bytes), bytes(flash.limit_bytes));
    let rows = [
        ("used", used),
        ("read", or_unknown(flash.read_bytes_per_second, bandwidth)),
        ("written", or_unknown(flash.written_bytes_per_second, bandwidth)),
        ("reads/s", or_unknown(flash.reads_per_second, rate)),
        ("evictions/s", or_unknown(flash.evictions_per_second, rate)),
        ("items", or_unknown(flash.items, count)),
    ];
    Panel {
        title: "Flash",
        answer: flash
            .is_bypassed
            .then(|| "The disk has stalled or failed, and is bypassed.".into()),
        columns: &["", ""],
        rows: rows.map(|(name, value)| row(None, [name.into(), value])).into(),
        note: None,
    }
}
