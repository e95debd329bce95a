//! One case, delivered one way.

use std::net::SocketAddr;

use crate::case::{Case, Names, Part, Step};
use crate::link::Link;

/// A case that sends more takes too long a byte at a time.
const MAX_BYTEWISE_BYTES: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    AsWritten,
    /// All sends that need no earlier reply share one write.
    Pipelined,
    Bytewise,
}

impl Delivery {
    pub fn all_for(case: &Case) -> impl Iterator<Item = Self> + use<> {
        let names = names_for(0);
        let sent = case.steps.iter().flat_map(|step| match step {
            Step::Send(parts) => &parts[..],
            _ => &[],
        });
        let bytes: usize = sent.filter_map(|part| Some(part.render(&names)?.len())).sum();
        let bytewise = (bytes <= MAX_BYTEWISE_BYTES).then_some(Self::Bytewise);
        [Self::AsWritten, Self::Pipelined].into_iter().chain(bytewise)
    }
}

pub fn play(case: &Case, way: Delivery, serial: usize, server: SocketAddr) -> Result<(), String> {
    let (mut link, mut names, mut sent_steps) = (Link::connect(server), names_for(serial), 0);
    let failure =
        |number: usize, why| format!("{} ({way:?}), step {}: {why}", case.name, number + 1);
    for (number, step) in case.steps.iter().enumerate() {
        match step {
            Step::Send(_) if number < sent_steps => {}
            Step::Send(_) => {
                let last = if way == Delivery::Pipelined { case.steps.len() - 1 } else { number };
                let (bytes, steps) = join_sends(&case.steps[number..=last], &names);
                assert!(steps > 0, "{} uses a name that nothing has matched", case.name);
                link.send(&bytes, way == Delivery::Bytewise);
                sent_steps = number + steps;
            }
            Step::Expect(parts) => {
                let expected = parts.iter().try_for_each(|part| match part {
                    Part::Pattern(pattern) => link.expect_pattern(pattern, &mut names),
                    _ => link.expect_bytes(&part.render(&names).expect("its names are known")),
                });
                expected.map_err(|why| failure(number, why))?;
            }
            Step::Sleep(time) => std::thread::sleep(*time),
            Step::HalfClose => link.half_close(),
            Step::ExpectClose => link.expect_nothing(true).map_err(|why| failure(number, why))?,
            Step::Reconnect => link = Link::connect(server),
        }
    }
    let has_closed = matches!(case.steps.last(), Some(Step::ExpectClose));
    link.expect_nothing(has_closed).map_err(|why| failure(case.steps.len(), why))
}

/// What can be sent without waiting for anything, and how many steps that covers.
fn join_sends(steps: &[Step], names: &Names) -> (Vec<u8>, usize) {
    let sends = steps.iter().map_while(|step| match step {
        Step::Send(parts) => parts.iter().map(|part| part.render(names)).collect(),
        Step::Expect(_) => Some(Vec::new()),
        _ => None,
    });
    let sends: Vec<Vec<Vec<u8>>> = sends.collect();
    (sends.concat().concat(), sends.len())
}

fn names_for(serial: usize) -> Names {
    Names::from([("k".into(), format!("wc{serial:05}:"))])
}
