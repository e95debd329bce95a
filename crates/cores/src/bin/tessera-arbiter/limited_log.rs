//! Log lines that clients can cause, at a bounded rate.

use std::fmt::Arguments;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const LINES: u32 = 50;
const PERIOD: Duration = Duration::from_secs(10);

pub fn info(line: Arguments<'_>) {
    if has_room() {
        tracing::info!("{line}");
    }
}

pub fn warn(line: Arguments<'_>) {
    if has_room() {
        tracing::warn!("{line}");
    }
}

fn has_room() -> bool {
    static SPENT: Mutex<Option<(Instant, u32)>> = Mutex::new(None);
    let mut spent = SPENT.lock().expect("there is one thread");
    spent.take_if(|(since, _)| since.elapsed() > PERIOD);
    let (_, lines) = spent.get_or_insert((Instant::now(), 0));
    *lines += 1;
    if *lines == LINES + 1 {
        tracing::warn!("too much to log about clients; pausing that for up to {PERIOD:?}");
    }
    *lines <= LINES
}
