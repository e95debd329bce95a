//! The background copy: one connection lists the source's keys, and another fetches them.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tessera_protocol::client::{DumpLine, parse_dump_line, parse_stat};

use super::client::{Client, unexpected};
use super::{Keys, Shipper};
use crate::plan::source::Source;

/// No request waits for the copy, so it gives the source so many times the timeout.
const PATIENCE: u32 = 10;
const KEYS_PER_BATCH: u32 = 512;
/// Under a limit on the rate.
const MIN_BATCHES_PER_SECOND: u32 = 20;
const RETRY_EVERY: Duration = Duration::from_millis(100);

pub fn run(source: &Source, mut shipper: Shipper) -> io::Result<()> {
    let patience = PATIENCE * source.timeout;
    let (mut lister, mut fetcher) =
        (Client::connect(source, patience)?, Client::connect(source, patience)?);
    let items = count_items(&mut lister, &shipper)?;
    shipper.cache.progress().source_items.store(items, Relaxed);
    if source.rate.is_some_and(|rate| items / u64::from(rate) > source.time_limit.as_secs()) {
        tracing::warn!("at this warm.rate, {items} items will take longer than warm.limit_seconds");
    }
    let mut line = begin_dump(&mut lister, &shipper)?;
    let batch = source
        .rate
        .map_or(KEYS_PER_BATCH, |rate| (rate / MIN_BATCHES_PER_SECOND).clamp(1, KEYS_PER_BATCH));
    let (mut keys, mut due) = (Keys::new(), Instant::now());
    while shipper.is_running() {
        let is_last = line == DumpLine::End;
        if let DumpLine::Key(key) = line {
            keys.push(key.into());
        }
        if keys.len() >= batch as usize || is_last {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            due = Instant::now()
                + source
                    .rate
                    .map_or(Duration::ZERO, |rate| Duration::from_secs(batch.into()) / rate);
            fetcher.fetch(&keys, false, &mut shipper)?;
            keys.clear();
            if is_last {
                break;
            }
            if shipper.cache.is_full() {
                tracing::warn!("the memory is full, so the rest of {} is left out", source.address);
                break;
            }
        }
        line = next_line(&mut lister)?;
    }
    fetcher.await_installed(&shipper);
    Ok(())
}

fn count_items(client: &mut Client, shipper: &Shipper) -> io::Result<u64> {
    client.send(b"stats\r\n")?;
    let mut items = 0;
    while shipper.is_running() {
        match client.line()? {
            b"END" => break,
            b"STAT warm_state running" => {
                return Err(io::Error::other("it is this server, or is still warming itself"));
            }
            line if line.starts_with(b"STAT ") => {
                items = parse_stat(line, "curr_items").unwrap_or(items)
            }
            line => return Err(unexpected(line)),
        }
    }
    Ok(items)
}

/// Gives the first line. Unlike `all`, the walk by hash meets every item, however they move.
fn begin_dump(client: &mut Client, shipper: &Shipper) -> io::Result<DumpLine> {
    // memcached's own crawl may take minutes, and requests are served meanwhile.
    while shipper.is_running() {
        client.send(b"lru_crawler metadump hash\r\n")?;
        match next_line(client)? {
            DumpLine::Busy => std::thread::sleep(RETRY_EVERY),
            line => return Ok(line),
        }
    }
    Err(io::Error::other("it is busy with another dump"))
}

fn next_line(client: &mut Client) -> io::Result<DumpLine> {
    let line = client.line()?;
    parse_dump_line(line).ok_or_else(|| unexpected(line))
}
