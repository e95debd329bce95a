//! The default driver against epoll, with more connections ready than a ring has buffers.

use std::time::Duration;

use tessera_load::{Items, Keys, Limit, Outcome, Rounds, Session, Sizes, Spread, Workload};

use crate::Fallible;
use crate::server::{Server, clients};

const MOST_TIMES_EPOLL: f64 = 1.25;
const ROUNDS: Rounds = Rounds { count: 11, retries: 1 };
const ROUND: Limit = Limit::Time(Duration::from_secs(1));
const CONNECTIONS: usize = 1000;

pub fn by_default(binary: &str) -> Fallible<String> {
    against_epoll(binary, "")
}

/// Nearly all connections are then ready at once.
pub fn with_one_reactor(binary: &str) -> Fallible<String> {
    against_epoll(binary, "-t 1")
}

fn against_epoll(binary: &str, flags: &str) -> Fallible<String> {
    let servers = [
        Server::start(binary, &format!("{flags} --set io.backend=epoll"), "epoll")?,
        Server::start(binary, flags, "io-uring")?,
    ];
    let items = Items::new(Sizes::fixed(30), Sizes::fixed(200));
    let workload = Workload::gets(items, Keys::Uniform { count: 2000 });
    let mut sessions = Vec::new();
    for server in &servers {
        let mut session = Session::connect(&server.target, clients(CONNECTIONS))?;
        session.fill(&workload, &|_| {})?;
        session.measure(&workload, ROUND, &|_| {})?;
        sessions.push(session);
    }
    let names = servers.iter().map(|server| server.target.name.clone());
    let all = ROUNDS.interleave(names, |at| sessions[at].measure(&workload, ROUND, &|_| {}))?;
    all.iter().try_for_each(|series| series.total().check(&series.name))?;

    let ratio = |figure: fn(&Outcome) -> Option<f64>| {
        all[1].ratio_to(&all[0], figure).ok_or("no request was answered")
    };
    let Spread { low, median, high } = ratio(|round| round.gets.percentile_us(99.0))?;
    let finding = format!(
        "times epoll's at {CONNECTIONS} connections: p99 {median:.2} (quartiles {low:.2} and {high:.2}), \
         throughput {:.2}, CPU per request {:.2}",
        ratio(|round| Some(round.per_second()))?.median,
        ratio(Outcome::server_cpu_us)?.median,
    );
    if median <= MOST_TIMES_EPOLL { Ok(finding) } else { Err(finding.into()) }
}
