//! Classes of connections that load servers side by side, and are measured apart.

use std::collections::HashMap;
use std::time::Duration;

use crate::engine::measure_together;
use crate::{Clients, Error, Limit, Outcome, Series, Session, Target, Workload};

/// Connections that behave alike, on threads of their own.
#[derive(Clone)]
pub struct Class {
    pub name: String,
    pub target: Target,
    /// A class that shares a CPU with another should not spin.
    pub clients: Clients,
    /// Classes with different value sizes on one server need [`crate::Items::numbered_from`].
    pub workload: Workload,
}

pub struct ClassOutcomes {
    /// In the order of the classes. None has `server_cpu`, which cannot be split between them.
    pub each: Vec<Outcome>,
    /// It has `server_cpu` if all classes have one address, or each has a PID.
    pub total: Outcome,
}

/// Connects, warms up, and measures all classes over the same `time`. It fills no cache.
/// Meanwhile, `progress` is told what share is done. If one class fails, all stop.
pub fn measure_classes(
    classes: &[Class],
    warmup: Duration,
    time: Duration,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<ClassOutcomes, Error> {
    let mut sessions = connect(classes)?;
    let mut measure = |after: Duration, length: Duration| {
        let show =
            |share| progress((after + length.mul_f64(share)).div_duration_f64(warmup + time));
        let workloads = classes.iter().map(|class| &class.workload);
        let loads = sessions.iter_mut().zip(workloads).collect();
        let outcomes = measure_together(loads, Limit::Time(length), &show);
        outcomes.map_err(|(place, cause)| classes[place].blame(cause))
    };
    if !warmup.is_zero() {
        measure(Duration::ZERO, warmup)?;
    }
    let mut each = measure(warmup, time)?;
    let mut total = Outcome {
        server_cpu: server_cpu(classes, &each),
        offered_per_second: each.iter().map(|outcome| outcome.offered_per_second).sum(),
        ..Outcome::default()
    };
    for outcome in &mut each {
        outcome.server_cpu = None;
        total.add_concurrent(outcome);
    }
    Ok(ClassOutcomes { each, total })
}

impl ClassOutcomes {
    /// Each class as one round under its name, for reports.
    pub fn series(&self, classes: &[Class]) -> Vec<Series> {
        let pairs = classes.iter().zip(&self.each);
        pairs.map(|(class, outcome)| Series::of_one_round(&class.name, outcome)).collect()
    }
}

impl Class {
    /// Puts this class's name to an error.
    pub fn blame(&self, cause: Error) -> Error {
        Error::InClass { class: self.name.clone(), cause: cause.into() }
    }
}

fn connect(classes: &[Class]) -> Result<Vec<Session>, Error> {
    let mut earlier_threads = 0;
    let session = |class: &Class| {
        // With one seed, classes would ask for the same keys at the same moments.
        let seed = class.clients.seed.wrapping_add(earlier_threads);
        earlier_threads += class.clients.threads as u64;
        let session = Session::connect(&class.target, Clients { seed, ..class.clients });
        session.map_err(|cause| class.blame(cause))
    };
    classes.iter().map(session).collect()
}

/// Each server counts once, and only PIDs tell whether two addresses lead to the same one.
fn server_cpu(classes: &[Class], each: &[Outcome]) -> Option<Duration> {
    let address = &classes.first()?.target.address;
    if classes.iter().all(|class| class.target.address == *address) {
        return each[0].server_cpu;
    }
    let times = classes.iter().zip(each).map(|(class, one)| class.target.pid.zip(one.server_cpu));
    Some(times.collect::<Option<HashMap<_, _>>>()?.into_values().sum())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Items, Keys, Protocol, Sizes};

    #[test]
    fn each_server_s_cpu_time_counts_once_or_is_unknown() {
        let second = Duration::from_secs(1);
        let class = |server: &str| Class {
            name: server.into(),
            target: server.parse().unwrap(),
            clients: Clients {
                protocol: Protocol::Text,
                connections: 1,
                threads: 1,
                spins: false,
                timeout: second,
                seed: 0,
            },
            workload: Workload::gets(
                Items::new(Sizes::fixed(1), Sizes::fixed(1)),
                Keys::Uniform { count: 1 },
            ),
        };
        let each = [(); 2].map(|()| Outcome { server_cpu: Some(second), ..Outcome::default() });
        for (servers, expected) in [
            (["./a", "./a"], Some(second)),
            (["./a@1", "./b@1"], Some(second)),
            (["./a@1", "./b@2"], Some(2 * second)),
            (["./a@1", "./b"], None),
            (["./a", "./b"], None),
        ] {
            assert_eq!(server_cpu(&servers.map(class), &each), expected, "{servers:?}");
        }
    }
}
