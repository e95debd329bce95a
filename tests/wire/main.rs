//! Plays the byte-level cases in `cases/` against the server, three ways each.

mod case;
mod link;
mod play;
#[path = "../support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::scope;

use crate::case::Case;
use crate::play::Delivery;
use crate::support::{Server, churning_servers};

const CLIENTS_AT_ONCE: usize = 8;

on_each_driver!(all_cases_pass_at_1_2_and_4_reactors_and_in_each_mode);

fn all_cases_pass_at_1_2_and_4_reactors_and_in_each_mode(driver: &str) {
    let files = [
        include_str!("cases/text.toml"),
        include_str!("cases/meta.toml"),
        include_str!("cases/binary.toml"),
    ];
    let cases = &files.into_iter().flat_map(case::load).collect::<Vec<_>>();
    let run = |flags: String| {
        let flags = format!("{driver} {flags}");
        let server = Server::start_tunnelled(&flags);
        let failures = play_all(cases, &server);
        server.assert_churned(&flags, 0);
        assert!(failures.is_empty(), "with {flags}:\n{}", failures.join("\n"));
    };
    // Side by side, because the cases spend most of their time asleep.
    let all = ["-t 1", "-t 2", "-t 4"].into_iter().map(String::from).chain(churning_servers());
    scope(|threads| all.for_each(|flags| _ = threads.spawn(move || run(flags))));
}

#[test]
fn the_runner_notices_what_is_wrong() {
    let server = Server::start("");
    for steps in [
        r#"{ expect = "ENd\r\n" }"#,
        r#"{ expect = "END" }"#,
        r#"{ expect = "END\r\n" }, { send = "quit\r\n" }, { expect = { regex = "x" } }"#,
        r#"{ expect_close = true }"#,
    ] {
        let file = format!("[[case]]\nname = 'x'\nsteps = [{{ send = \"get k\\r\\n\" }}, {steps}]");
        assert_eq!(play_all(&case::load(&file), &server).len(), 3, "{steps}");
    }
}

fn play_all(cases: &[Case], server: &Server) -> Vec<String> {
    let plays = cases.iter().flat_map(|case| Delivery::all_for(case).map(move |way| (case, way)));
    let (alone, together): (Vec<_>, Vec<_>) = plays.enumerate().partition(|(_, play)| play.0.alone);
    let mut failures = Vec::new();
    for (plays, clients) in [(together, CLIENTS_AT_ONCE), (alone, 1)] {
        let next = AtomicUsize::new(0);
        let client = || -> Vec<String> {
            let taken = std::iter::from_fn(|| plays.get(next.fetch_add(1, Ordering::Relaxed)));
            taken
                .filter_map(|&(serial, (case, way))| {
                    play::play(case, way, serial, server.address(serial)).err()
                })
                .collect()
        };
        scope(|threads| {
            let clients: Vec<_> = (0..clients).map(|_| threads.spawn(client)).collect();
            failures.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
        });
    }
    failures
}
