//! What it costs two CPUs to work together.

use std::hint::{black_box, spin_loop};
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

use nix::sys::eventfd::EventFd;
use nix::time::ClockId;
use rtrb::RingBuffer;

use super::{mean_ns, pin};
use crate::Costs;

const TRIPS: u32 = 2000;
const WAKEUPS: u32 = 500;
/// About a batch's replies.
const CHUNK_LINES: usize = 128;

pub(super) fn measure(other_cpu: usize, costs: &mut Costs) -> io::Result<()> {
    let flag = AtomicU32::new(0);
    let pass_flag = |side: u32| {
        while flag.load(SeqCst) != side {
            spin_loop();
        }
        flag.store(1 - side, SeqCst);
        Ok(())
    };
    costs.line_transfer = together(other_cpu, TRIPS, || pass_flag(0), || pass_flag(1))? / 2.0;

    let turn = Mutex::new(0);
    let pass_lock = |side: u32| loop {
        if let Some(mut turn) = turn.try_lock().ok().filter(|turn| **turn == side) {
            *turn = 1 - side;
            return Ok(());
        }
        (0..4).for_each(|_| spin_loop());
    };
    costs.lock_handover = together(other_cpu, TRIPS, || pass_lock(0), || pass_lock(1))? / 2.0;

    let (mut producer, mut consumer) = RingBuffer::new(8 * CHUNK_LINES);
    let (sent, mut received) = ([[1u8; 64]; CHUNK_LINES], [[0; 64]; CHUNK_LINES]);
    let send = || spin_until(|| producer.push_entire_slice(black_box(&sent)).is_ok());
    let receive = || spin_until(|| consumer.pop_entire_slice(black_box(&mut received)).is_ok());
    costs.line_stream = 2.0 * together(other_cpu, TRIPS, send, receive)? / CHUNK_LINES as f64;

    let (there, back, mut calling) = (EventFd::new()?, EventFd::new()?, Duration::ZERO);
    let wake = || {
        let started = Instant::now();
        there.write(1)?;
        calling += started.elapsed();
        Ok(back.read().map(drop)?)
    };
    let answer = || Ok(there.read().and_then(|_| back.write(1)).map(drop)?);
    let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let cpu_time_before = cpu_time()?;
    costs.wakeup = together(other_cpu, WAKEUPS, wake, answer)? / 2.0;
    let sleeping = (cpu_time()? - cpu_time_before).saturating_sub(calling);
    [costs.wakeup_call, costs.sleep] =
        [calling, sleeping].map(|time| time.as_nanos() as f64 / f64::from(WAKEUPS));
    Ok(())
}

fn spin_until(mut is_done: impl FnMut() -> bool) -> io::Result<()> {
    while !is_done() {
        spin_loop();
    }
    Ok(())
}

/// The mean time of a call of `ours`, while the other CPU calls `theirs` as often.
fn together(
    other_cpu: usize,
    calls: u32,
    ours: impl FnMut() -> io::Result<()>,
    theirs: impl FnMut() -> io::Result<()> + Send,
) -> io::Result<f64> {
    let (start, is_pinned) = (Barrier::new(2), Mutex::new(false));
    let may_start = || {
        start.wait();
        *is_pinned.lock().expect("nobody panics")
    };
    std::thread::scope(|threads| {
        let other = threads.spawn(|| {
            let pinned = pin(other_cpu);
            *is_pinned.lock().expect("nobody panics") = pinned.is_ok();
            if may_start() { mean_ns(calls, theirs).map(drop) } else { pinned }
        });
        let ns = if may_start() { mean_ns(calls, ours) } else { Ok(0.0) };
        other.join().expect("it does not panic").and(ns)
    })
}
