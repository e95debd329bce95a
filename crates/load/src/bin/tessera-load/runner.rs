//! Runs measurements for the commands, under a progress bar.

use std::collections::HashSet;
use std::slice::from_ref;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tessera_load::{
    Class, ClassOutcomes, Clients, Error, Limit, Outcome, Rounds, Series, Session, Target, Workload,
};

use crate::setup::DEFAULT_CONNECTIONS;

const BAR_STEPS: f64 = 1000.0;

/// A session with each server.
pub struct Runner<'a> {
    targets: &'a [Target],
    sessions: Vec<Session>,
}

impl<'a> Runner<'a> {
    pub fn connect(targets: &'a [Target], clients: Clients) -> Result<Self, Error> {
        let sessions = targets.iter().map(|target| Session::connect(target, clients));
        Ok(Self { targets, sessions: sessions.collect::<Result<_, _>>()? })
    }

    pub fn warm_up(&mut self, workload: &Workload, time: Duration) -> Result<(), Error> {
        if time.is_zero() {
            return Ok(());
        }
        self.measure("Warming up", workload, Limit::Time(time), ONCE).map(drop)
    }

    pub fn measure(
        &mut self,
        title: &str,
        workload: &Workload,
        limit: Limit,
        rounds: Rounds,
    ) -> Result<Vec<Series>, Error> {
        let bar = progress_bar(title.into());
        let all = (rounds.count * self.sessions.len()) as f64;
        let (mut done, mut retried) = (0.0, 0.0);
        let measure = |number: usize| {
            let show = |share: f64| {
                bar.set_position(((done + share) / (all + retried) * BAR_STEPS) as u64);
            };
            let outcome: Outcome = self.sessions[number].measure(workload, limit, &show)?;
            done += 1.0;
            // An estimate: the last try is not repeated.
            if outcome.is_disturbed() {
                retried += rounds.retries as f64 / (rounds.retries + 1) as f64;
            }
            Ok(outcome)
        };
        rounds.interleave(self.targets.iter().map(|target| target.name.clone()), measure)
    }
}

pub fn fill(targets: &[Target], clients: Clients, workload: &Workload) -> Result<(), Error> {
    // The depth stays as given, because some servers cannot take a pipeline.
    let connections = clients.connections.max(DEFAULT_CONNECTIONS);
    let sessions = Runner::connect(targets, Clients { connections, ..clients })?.sessions;
    targets.iter().zip(sessions).try_for_each(|(target, mut session)| {
        session.fill(workload, &progress(format!("Filling {}", target.name)))
    })
}

/// Through each address, since nothing tells whether two lead to the same server.
pub fn fill_classes(classes: &[Class]) -> Result<(), Error> {
    let mut filled = HashSet::new();
    for class @ Class { target, clients, workload, .. } in classes {
        if filled.insert((&target.address, Arc::as_ptr(&workload.items))) {
            fill(from_ref(target), *clients, workload).map_err(|cause| class.blame(cause))?;
        }
    }
    Ok(())
}

pub fn measure_classes(
    classes: &[Class],
    warmup: Duration,
    time: Duration,
) -> Result<ClassOutcomes, Error> {
    tessera_load::measure_classes(classes, warmup, time, &progress("Measuring".into()))
}

pub const ONCE: Rounds = Rounds { count: 1, retries: 0 };

/// Moves a bar to the share that is done.
fn progress(title: String) -> impl Fn(f64) + Sync {
    let bar = progress_bar(title);
    move |done| bar.set_position((done * BAR_STEPS) as u64)
}

/// It shows only on a terminal.
fn progress_bar(title: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%");
    ProgressBar::new(BAR_STEPS as u64)
        .with_style(style.expect("the template is valid"))
        .with_message(title)
        .with_finish(ProgressFinish::AndClear)
}
