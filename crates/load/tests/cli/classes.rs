//! `run --class`.

use serde_json::{Value, json};

use crate::{load, mock, results};

const BRIEFLY: &str = "-k 20 -c 2 --time 500ms --warmup 10ms";

fn count(figures: &Value, name: &str) -> u64 {
    figures[name].as_u64().unwrap()
}

#[test]
fn each_class_finds_its_own_values_on_its_own_server_and_counts_apart() {
    let [first, second] = [mock::start(Some), mock::start(Some)];
    let run = results(&format!(
        "run {first} {BRIEFLY} --class bulk:connections=3,threads=2,depth=4,sets=1 \
         --class large:value-size=2k,multiget=5 --class light:address={second},rate=1k"
    ));
    let classes = run["classes"].as_array().unwrap();
    let expected = [
        (json!(["bulk", first, 3, null]), 0),
        (json!(["large", first, 2, null]), 5),
        (json!(["light", second, 2, 1000.0]), 1),
    ];
    assert_eq!(classes.len(), expected.len());
    for (class, (labels, hits_per_request)) in classes.iter().zip(expected) {
        let found = ["name", "server", "connections", "offered_per_second"].map(|key| &class[key]);
        assert_eq!(json!(found), labels);
        let (requests, sets) = (count(class, "requests"), count(class, "sets"));
        assert!(requests > 0, "{class}");
        assert_eq!(count(class, "hits"), hits_per_request * requests, "{class}");
        assert_eq!(sets, if hits_per_request == 0 { requests } else { 0 }, "{class}");
        assert_eq!(count(&class["set_us"], "count"), sets, "{class}");
    }
    for name in ["requests", "hits", "sets"] {
        let sum: u64 = classes.iter().map(|class| count(class, name)).sum();
        assert_eq!(count(&run["total"], name), sum, "{name}");
    }
    assert_eq!(run["total"]["offered_per_second"], Value::Null);
}

#[test]
fn the_table_and_the_plot_have_each_class() {
    let (server, plot) = (mock::start(Some), tempfile::NamedTempFile::new().unwrap());
    let (status, table, errors) = load(&format!(
        "run {server} {BRIEFLY} -r 500 --class one --class other:rate=1k --plot {}",
        plot.path().display()
    ));
    assert_eq!(status, 0, "{errors}");
    let rows = table.lines().take(4).map(|row| Vec::from_iter(row.split_whitespace().take(3)));
    assert_eq!(
        Vec::from_iter(rows),
        [
            ["class", "connections", "offered/s"],
            ["one", "2", "500"],
            ["other", "2", "1,000"],
            ["total", "4", "1,500"]
        ]
    );
    assert!(["get p50", "get p99", "misses", "errors"].iter().all(|part| table.contains(part)));
    let plot = std::fs::read_to_string(plot).unwrap();
    assert!(["one", "other"].iter().all(|name| plot.lines().any(|line| line == *name)), "{plot}");
}

#[test]
fn a_fault_names_its_class() {
    let faults: [(mock::Tamper, &str); 2] = [
        (|_| None, "class bad: lost a connection"),
        (|_| Some("SERVER_ERROR busy\r\n".into()), "of the requests with an error"),
    ];
    for (tamper, expected) in faults {
        let [good, bad] = [mock::start(Some), mock::start(tamper)];
        let (status, _, errors) =
            load(&format!("run {good} {BRIEFLY} --no-fill --class good --class bad:address={bad}"));
        let is_named = ["class bad: ", expected, &bad].iter().all(|part| errors.contains(part));
        assert!(status == 1 && is_named, "{errors}");
    }
}

#[test]
fn a_bad_class_is_refused_with_what_is_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("absent").display().to_string();
    let too_many = Vec::from_iter((0..65).map(|name| name.to_string())).join(" --class ");
    let runs = [
        ("a:colour=red", "the keys are address, connections"),
        ("a:\x1b[2J=1", "\"\\u{1b}[2J\" is no key"),
        ("a:depth=1,depth=2", "depth only once"),
        ("a --class a:depth=2", "a name of its own"),
        ("a\x1b[2J:depth=1", "letters, digits"),
        (":depth=1", "letters, digits"),
        ("depth=1", "NAME:KEY=VALUE"),
        ("total", "other than \"total\""),
        ("a:connections=0", "from 1 to 1000000"),
        ("a:connections=99999999999999999999", "from 1 to 1000000"),
        ("a:depth", "from 1 to 100000"),
        ("a:rate=0", "above 0"),
        ("a:sets=2", "a share from 0 to 1"),
        ("a:value-size=9G", "0 to 1073741824 bytes"),
        ("a:sleep=maybe", "true or false"),
        ("a:address=", "HOST[:PORT]"),
        ("a:address=127.0.0.1:99999", "up to 65535"),
        ("a:address=./\x1b", "without control characters"),
        ("a:connections=1 -t 2", "--class a: each of the --threads needs a connection"),
        ("a:connections=1000000 --class b", "at most 1000000 connections"),
        ("a:threads=1024 --class b", "at most 1024 threads"),
        (&too_many, "at most 64 times"),
        ("a --gaps etc", "--rate"),
        ("a:rate=1,depth=9 --in-flight 8", "--class a: --in-flight must be at least"),
        ("a --requests 5", "cannot be used with"),
    ];
    let runs = runs.map(|(rest, expected)| (format!("run {absent} --class {rest}"), expected));
    let others = ["compare", "sweep", "search", "replay"]
        .map(|command| (format!("{command} {absent} --class=a"), "only `run` takes --class"));
    for (arguments, expected) in runs.into_iter().chain(others) {
        let (status, _, errors) = load(&arguments);
        let is_clear = errors.contains(expected) && !errors.contains('\x1b');
        assert!(status == 2 && is_clear, "{arguments:?}: {errors}");
    }
}
