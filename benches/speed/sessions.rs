//! Items that are written first and read later, as logins are, in a cache that is full and warm.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;

use tessera_load::report::Table;

use crate::misses::{MEMORY_MIB, SERVERS};
use crate::report::Report;
use crate::{Bench, Result};

/// With its key and header, an item nearly fills one of memcached's chunks.
const VALUE_BYTES: usize = 1100;
const ITEM_BYTES: usize = VALUE_BYTES + 40;
const ITEMS: usize = (MEMORY_MIB << 20) / ITEM_BYTES;
/// Each step writes a hundredth of the memory.
const ITEMS_PER_STEP: usize = ITEMS / 100;
const STEPS: usize = 500;
const COUNTED_STEPS: usize = 100;

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut report = Report::default();
    let names = SERVERS.map(|(name, ..)| name);
    let head =
        ["Sessions among the writes", "Written before a session is read"].into_iter().chain(names);
    let mut table = Table::new(head);
    // The last is the target: the percentage of the sessions that may miss.
    for (session_percent, delay_percent, most_percent) in
        [(100, 20, 0.0), (100, 45, 0.0), (100, 70, 5.0), (2, 45, 0.0)]
    {
        let mut percents = Vec::new();
        for (_, kind, flags) in SERVERS {
            let flags = format!("-m {MEMORY_MIB} -t 2 {flags}");
            let server = bench.start_with(kind, &flags, &[bench.server_cpu, bench.client_cpu])?;
            let client = Client(BufReader::new(TcpStream::connect(&server.target.address)?));
            percents.push(client.run(delay_percent, ITEMS_PER_STEP * session_percent / 100)?);
        }
        let labels = [format!("{session_percent}%"), format!("{delay_percent}% of `-m`")];
        report.target(
            format!(
                "{} sessions, read after {}: at most {most_percent}% miss",
                labels[0], labels[1]
            ),
            percents[0] <= most_percent,
        );
        let cells = percents.iter().map(|percent| format!("{percent:.1}%"));
        table.push(labels.into_iter().chain(cells));
    }
    report.table("sessions", table, Vec::new());
    Ok(report)
}

struct Client(BufReader<TcpStream>);

impl Client {
    /// The other writes of each step are read at once. Gives the percentage of sessions that miss.
    fn run(mut self, delay_steps: usize, sessions_per_step: usize) -> Result<f64> {
        self.0.get_ref().set_nodelay(true)?;
        let (of_step, mut hits) = (|step: usize, count| step * count..(step + 1) * count, 0);
        for step in 0..STEPS {
            let is_warming = step < COUNTED_STEPS;
            let sessions = if is_warming { 0 } else { sessions_per_step };
            let pages = of_step(step, ITEMS_PER_STEP - sessions);
            let prefix = if is_warming { "old" } else { "page" };
            self.write(prefix, pages.clone())?;
            (0..2).try_for_each(|_| self.read(prefix, pages.clone()).map(drop))?;
            self.write("session", of_step(step, sessions))?;
            if let Some(due) = step.checked_sub(delay_steps).filter(|&due| due >= COUNTED_STEPS) {
                let found = self.read("session", of_step(due, sessions))?;
                hits += if step >= STEPS - COUNTED_STEPS { found } else { 0 };
            }
        }
        Ok(100.0 - 100.0 * hits as f64 / (COUNTED_STEPS * sessions_per_step) as f64)
    }

    fn write(&mut self, prefix: &str, ids: Range<usize>) -> Result<usize> {
        let value = "v".repeat(VALUE_BYTES);
        self.exchange(ids.map(|id| format!("ms {prefix}:{id:08} {VALUE_BYTES}\r\n{value}\r\n")))
    }

    fn read(&mut self, prefix: &str, ids: Range<usize>) -> Result<usize> {
        self.exchange(ids.map(|id| format!("mg {prefix}:{id:08}\r\n")))
    }

    /// Gives how many of the requests succeeded.
    fn exchange(&mut self, requests: impl ExactSizeIterator<Item = String>) -> Result<usize> {
        let count = requests.len();
        self.0.get_mut().write_all(String::from_iter(requests).as_bytes())?;
        let replies = (&mut self.0).lines().take(count).collect::<std::io::Result<Vec<_>>>()?;
        Ok(replies.iter().filter(|reply| reply.starts_with("HD")).count())
    }
}
