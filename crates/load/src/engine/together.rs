//! One measurement, of any number of sessions, against one clock.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use super::steal::StealClock;
use super::worker::Worker;
use super::{Limit, Run, Session};
use crate::{Error, Outcome, Pace, Workload};

/// An error, after the place of the session that met it.
type Fault = (usize, Error);

/// Gives each session's outcome. The `limit` holds for each, and `progress` follows the first.
pub(crate) fn measure_together(
    mut loads: Vec<(&mut Session, &Workload)>,
    limit: Limit,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Outcome>, Fault> {
    let read_cpu = |loads: &[(&mut Session, &Workload)]| {
        let times = loads.iter().map(|(session, _)| session.cpu.read(&session.target));
        let times = times.enumerate().map(|(place, time)| time.map_err(|cause| (place, cause)));
        times.collect::<Result<Vec<_>, _>>()
    };
    let (cpu_before, steal) = (read_cpu(&loads)?, StealClock::start());
    let mut outcomes = vec![Outcome::default(); loads.len()];
    let (started, has_failed) = (Instant::now(), AtomicBool::new(false));
    let workers_by_session =
        loads.iter_mut().map(|(Session { target, clients, workers, .. }, workload)| {
            (Run::new(&target.name, *clients, workload, limit, started, &has_failed), workers)
        });
    let (runs, workers_by_session): (Vec<_>, Vec<_>) = workers_by_session.unzip();
    work(&runs, workers_by_session, &|| progress(runs[0].share_done(limit)), &mut outcomes)?;
    let (stolen, cpu_after) = (steal.stolen(), read_cpu(&loads)?);
    for (place, outcome) in outcomes.iter_mut().enumerate() {
        outcome.stolen = stolen;
        let cpu = cpu_after[place].zip(cpu_before[place]);
        outcome.server_cpu = cpu.and_then(|(to, from)| to.checked_sub(from));
        if let Pace::Open { per_second, .. } = loads[place].1.pace {
            outcome.offered_per_second = Some(per_second);
        }
    }
    Ok(outcomes)
}

/// Each worker has a thread, and the very first has the caller's.
fn work(
    runs: &[Run<'_>],
    workers_by_session: Vec<&mut Vec<Worker>>,
    show_progress: &dyn Fn(),
    outcomes: &mut [Outcome],
) -> Result<(), Fault> {
    let workers_by_session = workers_by_session.into_iter().enumerate();
    let mut workers =
        workers_by_session.flat_map(|(place, own)| own.iter_mut().map(move |one| (place, one)));
    let Some((_, first)) = workers.next() else { return Ok(()) };
    thread::scope(|threads| {
        let mut others = Vec::new();
        for (place, worker) in workers {
            let run = &runs[place];
            let other = thread::Builder::new().spawn_scoped(threads, || worker.work(run, &|| ()));
            let other = other.inspect_err(|_| run.has_failed.store(true, Relaxed));
            others.push((place, other.map_err(|cause| (place, cause.into()))?));
        }
        let first = (0, first.work(&runs[0], show_progress));
        // All end before any adding up, which would take CPU time from those that still measure.
        let others = others.into_iter();
        let others =
            others.map(|(place, one)| (place, one.join().expect("a worker does not panic")));
        for (place, outcome) in Vec::from_iter([first].into_iter().chain(others)) {
            outcomes[place].add_concurrent(&outcome.map_err(|cause| (place, cause))?);
        }
        Ok(())
    })
}
