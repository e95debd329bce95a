//! What each command measures, and what it makes of that.

use std::slice::from_ref;
use std::time::Duration;

use serde_json::{Value, json};
use tessera_load::report::{Plot, Point, Varied, json, number, text, whole};
use tessera_load::{
    Class, Clients, Limit, Objective, Pace, Rounds, RunQueueReading, Series, Target, Trace,
    Workload, highest_rate,
};

use crate::Failure;
use crate::args::{ClientArgs, Command, MixArgs, SweepArgs};
use crate::class_setup;
use crate::runner::{self, ONCE, Runner};
use crate::setup::DEFAULT_CONNECTIONS;
use crate::values::MAX_CONNECTIONS;

pub struct Report {
    pub text: String,
    pub json: Value,
    pub plot: Plot,
    /// A failure that leaves the results worth showing.
    pub verdict: Result<(), Failure>,
}

/// What the commands with drawn keys have in common.
struct Experiment<'a> {
    servers: &'a [Target],
    clients: Clients,
    mix: &'a MixArgs,
    workload: Workload,
    limit: Limit,
    rounds: Rounds,
}

pub fn execute(command: &Command, clients: &ClientArgs) -> Result<Report, Failure> {
    let experiment = |servers, mix, rate, limit, rounds| {
        let (clients, workload) =
            (clients.clients(DEFAULT_CONNECTIONS)?, MixArgs::workload(mix, rate)?);
        Ok::<_, Failure>(Experiment { servers, clients, mix, workload, limit, rounds })
    };
    match command {
        Command::Run { server, time, classes, rate, mix, .. } if !classes.is_empty() => {
            run_classes(
                &class_setup::classes(classes, server, clients, mix, rate.rate)?,
                mix,
                *time,
            )
        }
        Command::Run { server, time, requests, rate, mix, .. } => {
            let limit = requests.map_or(Limit::Time(*time), Limit::Requests);
            let experiment = experiment(from_ref(server), mix, rate.rate, limit, ONCE)?;
            experiment.compare(|all| text::run(&all[0]))
        }
        Command::Compare { servers, rounds, round, rate, mix } => {
            let (limit, rounds) = (Limit::Time(round.time), round.rounds(*rounds));
            experiment(servers, mix, rate.rate, limit, rounds)?.compare(text::comparison)
        }
        Command::Sweep { servers, over, percentile, rounds, round, rate, mix } => {
            let rate = over.rates.as_ref().map(|rates| rates.0[0]).or(rate.rate);
            let (limit, rounds) = (Limit::Time(round.time), round.rounds(*rounds));
            let (varied, points) = experiment(servers, mix, rate, limit, rounds)?.sweep(over)?;
            Ok(at_several_loads(varied, &points, *percentile))
        }
        Command::Search { server, objective, rounds, round, mix } => {
            let (limit, rounds) = (Limit::Time(round.time), round.rounds(*rounds));
            let any_rate = Some(1);
            experiment(from_ref(server), mix, any_rate, limit, rounds)?.search(*objective)
        }
        Command::Replay { server, trace, format, first, rate, requests } => {
            let trace = Trace::read(trace, *format, first.map_or(usize::MAX, |n| n as usize))?;
            let heading =
                format!("{} keys, read as {:?}", whole(trace.length as u64), trace.format);
            let workload = requests.workload(trace.keys, trace.value_sizes, rate.rate)?;
            let workload = Workload { sets_after_miss: true, ..workload };
            let mut runner = Runner::connect(from_ref(server), clients.clients(1)?)?;
            let all = runner.measure("Replaying", &workload, Limit::None, ONCE)?;
            Ok(at_one_load(format!("{}\n\n{}", heading.to_lowercase(), text::run(&all[0])), &all))
        }
    }
}

impl<'a> Experiment<'a> {
    fn compare(&self, describe: fn(&[Series]) -> String) -> Result<Report, Failure> {
        self.fill()?;
        let mut runner = self.connect(self.clients.connections)?;
        let before = Vec::from_iter(self.servers.iter().map(RunQueueReading::take));
        let all = runner.measure("Measuring", &self.workload, self.limit, self.rounds)?;
        let mut report = at_one_load(describe(&all), &all);
        for (place, (server, before)) in self.servers.iter().zip(before).enumerate() {
            let readings = before.and_then(|before| Some((before, RunQueueReading::take(server)?)));
            let ratio = readings.and_then(|(before, after)| after.wait_ratio(&before));
            let is_shared = readings.map(|(before, after)| after.shows_shared_cpu(&before));
            report.json["servers"][place]["cpu_wait_ratio"] = ratio.into();
            report.json["servers"][place]["shares_cpu"] = is_shared.into();
            if let (Some(ratio), Some(true)) = (ratio, is_shared) {
                report.text += &format!(
                    "Note on {}: it shares a CPU, with the generator, another program or its own \
                     threads (it waited for one {ratio:.2} times as long as it ran).\n",
                    server.name
                );
            }
        }
        Ok(report)
    }

    fn sweep(&self, over: &SweepArgs) -> Result<(Varied, Vec<Point>), Failure> {
        let counts = over.connection_counts.as_ref().map_or(&[][..], |counts| &counts.0);
        let allowed = self.clients.threads as u64..=MAX_CONNECTIONS;
        if !counts.iter().all(|count| allowed.contains(count)) {
            let remedy = format!("each count lies between --threads and {MAX_CONNECTIONS}");
            return Err(Failure::Usage(format!("--connection-counts: {remedy}")));
        }
        self.fill()?;
        if let Some(rates) = &over.rates {
            let mut runner = self.connect(self.clients.connections)?;
            let points = rates.0.iter().map(|&rate| self.at_rate(&mut runner, rate as f64));
            return Ok((Varied::Rate, points.collect::<Result<_, _>>()?));
        }
        let point = |&count: &u64| {
            let (title, mut runner) =
                (format!("{count} connections"), self.connect(count as usize)?);
            let servers = runner.measure(&title, &self.workload, self.limit, self.rounds)?;
            Ok(Point { value: count as f64, servers })
        };
        Ok((Varied::Connections, counts.iter().map(point).collect::<Result<_, Failure>>()?))
    }

    fn search(mut self, objective: Objective) -> Result<Report, Failure> {
        self.workload.pace = Pace::Closed;
        self.fill()?;
        let mut runner = self.connect(self.clients.connections)?;
        let peak = runner.measure("Finding the peak", &self.workload, self.limit, ONCE)?;
        let mut points = Vec::new();
        let found = highest_rate(peak[0].total().per_second().max(1.0), |rate| {
            let point = self.at_rate(&mut runner, rate)?;
            let is_met = objective.is_met(&point.servers[0]);
            points.push(point);
            Ok::<_, Failure>(is_met)
        })?;
        points.sort_by(|a, b| a.value.total_cmp(&b.value));
        let mut report = at_several_loads(Varied::Rate, &points, objective.percentile);
        report.json["highest_rate"] = found.into();
        match found.map(number) {
            Some(rate) => {
                report.text += &format!("Highest rate with {objective}: {rate} a second\n")
            }
            None => report.verdict = report.verdict.and(Err(Failure::Unmet(objective))),
        }
        Ok(report)
    }

    fn at_rate(&self, runner: &mut Runner<'_>, rate: f64) -> Result<Point, Failure> {
        let workload = Workload { pace: self.mix.requests.pace(rate), ..self.workload.clone() };
        let title = format!("{} a second", number(rate));
        let servers = runner.measure(&title, &workload, self.limit, self.rounds)?;
        Ok(Point { value: rate, servers })
    }

    fn fill(&self) -> Result<(), Failure> {
        if self.mix.no_fill {
            return Ok(());
        }
        Ok(runner::fill(self.servers, self.clients, &self.workload)?)
    }

    fn connect(&self, connections: usize) -> Result<Runner<'a>, Failure> {
        let mut runner = Runner::connect(self.servers, Clients { connections, ..self.clients })?;
        if matches!(self.limit, Limit::Time(_)) {
            runner.warm_up(&self.workload, self.mix.warmup)?;
        }
        Ok(runner)
    }
}

fn run_classes(classes: &[Class], mix: &MixArgs, time: Duration) -> Result<Report, Failure> {
    if !mix.no_fill {
        runner::fill_classes(classes)?;
    }
    let outcomes = runner::measure_classes(classes, mix.warmup, time)?;
    let verdict = classes.iter().zip(&outcomes.each).try_for_each(|(class, outcome)| {
        outcome.check(&class.target.name).map_err(|cause| class.blame(cause).into())
    });
    Ok(Report {
        text: text::classes(classes, &outcomes),
        json: json::classes(classes, &outcomes),
        plot: Plot::by_percentile(&outcomes.series(classes)),
        verdict,
    })
}

fn at_one_load(text: String, all: &[Series]) -> Report {
    let json = json!({ "servers": json::servers(all) });
    Report { text, json, plot: Plot::by_percentile(all), verdict: check(all) }
}

fn at_several_loads(varied: Varied, points: &[Point], percentile: f64) -> Report {
    Report {
        text: text::sweep(varied, points),
        json: json!({ "points": json::points(varied, points) }),
        plot: Plot::by_sweep(varied, points, percentile),
        verdict: points.iter().try_for_each(|point| check(&point.servers)),
    }
}

fn check(all: &[Series]) -> Result<(), Failure> {
    Ok(all.iter().try_for_each(|series| series.total().check(&series.name))?)
}
