//! From each `--class` and the run's options to classes, with the checks that span several.

use std::fmt::Display;
use std::sync::Arc;

use tessera_load::{Class, Clients, Items, Pace, Sizes, Target, Workload};

use crate::Failure;
use crate::args::{ClientArgs, MixArgs};
use crate::class_spec::ClassSpec;
use crate::setup::DEFAULT_CONNECTIONS;
use crate::values::{MAX_CONNECTIONS, MAX_THREADS};

const MAX_CLASSES: usize = 64;

/// The run's options, which give a class what it leaves out.
struct Defaults<'a> {
    server: &'a Target,
    clients: &'a ClientArgs,
    mix: &'a MixArgs,
    rate: Option<u64>,
    workload: Workload,
    /// The items of each value size so far, beginning with the run's.
    items: Vec<(Sizes, Arc<Items>)>,
}

pub fn classes(
    texts: &[String],
    server: &Target,
    clients: &ClientArgs,
    mix: &MixArgs,
    rate: Option<u64>,
) -> Result<Vec<Class>, Failure> {
    let specs = parse(texts)?;
    // One open loop is enough for --gaps and --in-flight to have a use.
    let workload = mix.workload(rate.or(specs.iter().find_map(|spec| spec.rate)))?;
    let items = vec![(mix.requests.value_sizes(None), Arc::clone(&workload.items))];
    let mut defaults = Defaults { server, clients, mix, rate, workload, items };
    let class = |spec| defaults.complete(spec).map_err(|problem| usage(&spec.name, problem));
    let classes = specs.iter().map(class).collect::<Result<Vec<_>, _>>()?;
    check_sum(&classes, "connections", MAX_CONNECTIONS, |clients| clients.connections)?;
    check_sum(&classes, "threads", MAX_THREADS, |clients| clients.threads)?;
    Ok(classes)
}

fn parse(texts: &[String]) -> Result<Vec<ClassSpec>, Failure> {
    if texts.len() > MAX_CLASSES {
        return Err(Failure::Usage(format!("give --class at most {MAX_CLASSES} times")));
    }
    let mut specs = Vec::<ClassSpec>::new();
    for text in texts {
        let spec: ClassSpec = text.parse().map_err(|remedy| usage(text, remedy))?;
        if specs.iter().any(|earlier| earlier.name == spec.name) {
            return Err(usage(text, "give each class a name of its own"));
        }
        specs.push(spec);
    }
    Ok(specs)
}

impl Defaults<'_> {
    fn complete(&mut self, spec: &ClassSpec) -> Result<Class, Failure> {
        let (requests, rate) = (&self.mix.requests, spec.rate.or(self.rate));
        let clients = ClientArgs {
            connections: spec.connections.or(self.clients.connections),
            threads: spec.threads.unwrap_or(self.clients.threads),
            // An open loop mostly waits, on a CPU that another class may need.
            sleep: spec.sleep.unwrap_or(self.clients.sleep || rate.is_some()),
            ..self.clients.clone()
        };
        let mut workload = Workload {
            keys_per_get: spec.multiget.unwrap_or(self.workload.keys_per_get),
            set_share: spec.sets.unwrap_or(self.workload.set_share),
            depth: spec.depth.unwrap_or(self.workload.depth),
            pace: rate.map_or(Pace::Closed, |rate| requests.pace(rate as f64)),
            ..self.workload.clone()
        };
        if rate.is_some() {
            requests.check_depth(workload.depth)?;
        }
        if let Some(sizes) = &spec.value_size {
            workload.items = self.items_with(sizes);
        }
        Ok(Class {
            name: spec.name.clone(),
            target: spec.address.as_ref().unwrap_or(self.server).clone(),
            clients: clients.clients(DEFAULT_CONNECTIONS)?,
            workload,
        })
    }

    /// A key has one right value, so each value size has keys of its own.
    fn items_with(&mut self, sizes: &Sizes) -> Arc<Items> {
        if let Some((_, items)) = self.items.iter().find(|(known, _)| known == sizes) {
            return Arc::clone(items);
        }
        let items = Items::new(self.mix.requests.key_size.clone(), sizes.clone());
        let items = Arc::new(items.numbered_from(self.items.len() as u64 * self.mix.keys));
        self.items.push((sizes.clone(), Arc::clone(&items)));
        items
    }
}

fn check_sum(
    classes: &[Class],
    what: &str,
    most: u64,
    count: fn(&Clients) -> usize,
) -> Result<(), Failure> {
    if classes.iter().map(|class| count(&class.clients) as u64).sum::<u64>() > most {
        return Err(Failure::Usage(format!("give all classes together at most {most} {what}")));
    }
    Ok(())
}

fn usage(class: &str, problem: impl Display) -> Failure {
    Failure::Usage(format!("--class {}: {problem}", class.escape_debug()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::{Cli, Command};

    fn classes_of(options: &str) -> Vec<Class> {
        let cli = Cli::parse_from(format!("tessera-load run ./cache {options}").split(' '));
        let Command::Run { server, classes: texts, rate, mix, .. } = &cli.command else {
            panic!("the command is `run`")
        };
        classes(texts, server, &cli.clients, mix, rate.rate).unwrap()
    }

    #[test]
    fn a_class_takes_what_it_leaves_out_from_the_run() {
        let own = "address=./other,connections=7,threads=3,depth=8,rate=9k,multiget=6,sets=1";
        let run = "-c 5 -t 2 -d 4 -r 1k -m 3 -s 0.5 -V 10";
        let classes = classes_of(&format!("{run} --class a --class b:{own},value-size=2k"));
        let found = classes.iter().map(|Class { target, clients, workload, .. }| {
            let Workload { depth, keys_per_get, set_share, pace, items, .. } = workload;
            let Pace::Open { per_second, .. } = *pace else { panic!("{pace:?}") };
            let counts =
                [clients.connections, clients.threads, *depth, *keys_per_get, items.value(0).len()];
            (target.address.as_str(), counts, *set_share, per_second)
        });
        assert_eq!(
            Vec::from_iter(found),
            [("./cache", [5, 2, 4, 3, 10], 0.5, 1e3), ("./other", [7, 3, 8, 6, 2000], 1.0, 9e3)]
        );
    }

    #[test]
    fn only_a_closed_loop_spins_unasked() {
        for (options, spins) in [
            ("--class a", true),
            ("--class a --class b:rate=1 --gaps etc", true),
            ("--class a --sleep", false),
            ("--class a:sleep=true", false),
            ("--class a:rate=1k", false),
            ("--class a -r 1k", false),
            ("--class a:rate=1k,sleep=false", true),
        ] {
            assert_eq!(classes_of(options)[0].clients.spins, spins, "{options}");
        }
    }

    #[test]
    fn each_value_size_has_keys_of_its_own() {
        let classes = classes_of(
            "-k 100 -K 3 --class a:value-size=1k --class b --class c:value-size=5 \
             --class d:value-size=1000 --class e:value-size=200",
        );
        let first_key = |class: &Class| class.workload.items.key(0, &mut <_>::default()).to_vec();
        let first_keys = Vec::from_iter(classes.iter().map(first_key));
        assert_eq!(first_keys, [b"100", b"000", b"200", b"100", b"000"]);
    }
}
