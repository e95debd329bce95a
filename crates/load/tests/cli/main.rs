//! `tessera-load` as a user runs it.

mod classes;
mod mock;

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

/// Gives the exit status, the output and the errors.
fn load(arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tessera-load"));
    let output = command.args(arguments.split(' ')).arg("--sleep").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn results(arguments: &str) -> Value {
    let (status, output, errors) = load(&format!("{arguments} --json -"));
    assert_eq!(status, 0, "{errors}");
    serde_json::from_str(&output).unwrap()
}

fn slow_gets(reply: String) -> Option<String> {
    std::thread::sleep(Duration::from_millis(if reply.ends_with("END\r\n") { 10 } else { 0 }));
    Some(reply)
}

#[test]
fn a_run_gives_a_table_json_and_a_plot() {
    let (server, folder) = (mock::start(Some), tempfile::tempdir().unwrap());
    let [json, plot] = ["run.json", "run.svg"].map(|name| folder.path().join(name));
    let files = format!("--json {} --plot {}", json.display(), plot.display());
    let (status, table, _) =
        load(&format!("run <a>={server} -k 50 -m 3 -s 0.5 --requests 400 {files}"));
    assert_eq!(status, 0);
    assert!(
        ["p99.99", "\nget ", "\nset ", "Misses      0 of"].iter().all(|part| table.contains(part)),
        "{table}"
    );

    let json: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let count = |name: &str| json["servers"][0]["total"][name].as_u64().unwrap();
    assert_eq!([count("requests"), count("hits") / 3 + count("sets")], [400; 2]);
    assert_eq!(json["servers"][0]["total"]["server_cpu_us_per_key"], Value::Null);
    let plot = std::fs::read_to_string(plot).unwrap();
    assert!(
        ["Latency of gets", "Latency of sets", "&lt;a&gt;"].iter().all(|part| plot.contains(part))
    );
}

#[test]
fn each_fault_of_a_server_is_named() {
    let faults: [(mock::Tamper, &str); 10] = [
        (|reply| Some(reply.replace("VALUE 0", "VALUE 1")), "which this get did not ask for"),
        (|reply| Some(reply.replace('a', "b")), "differs from the 200 that this workload stores"),
        (|reply| Some(reply.replace(" 200\r", " 199\r")), "has another length"),
        (|reply| Some(reply.replace(" 200\r", " 2000000000\r")), "where none has more than 200"),
        (|reply| Some(reply.replace("END", "STORED")), "came when a get was to be answered"),
        (|reply| Some(reply.replace("END", "\x1b[2J")), "\"\\x1b[2J\" is no answer"),
        (|_| Some("x".repeat(5000)), "does not end in"),
        (|_| Some("SERVER_ERROR busy\r\n".into()), "answered 5 of the requests with an error"),
        (|_| None, "lost a connection"),
        (|_| Some(String::new()), "left a request unanswered"),
    ];
    for (tamper, expected) in faults {
        let timeout = if expected.contains("unanswered") { "200ms" } else { "30s" };
        let server = mock::start(tamper);
        let (status, _, errors) =
            load(&format!("run {server} -k 5 --requests 50 --timeout {timeout}"));
        assert!(status == 1 && errors.contains(expected) && errors.contains(&server), "{errors}");
    }
}

#[test]
fn a_binary_miss_names_the_key_that_was_asked_for_or_none() {
    for (key, expected_status, expected) in
        [("0", 0, "3 of 3 keys"), ("", 0, "3 of 3 keys"), ("7", 1, "a miss came for \"7\"")]
    {
        // The PID spares the mock a `stats` in text.
        let server = format!("{}@{}", mock::start_missing(key), std::process::id());
        let (status, table, errors) =
            load(&format!("run {server} -p binary -k 1 -K 1 --no-fill --requests 3"));
        let output = table + &errors;
        assert!(status == expected_status && output.contains(expected), "{key}: {output}");
    }
}

#[test]
fn bad_input_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let [absent, trace] =
        ["absent", "trace"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&trace, "a 1\nb c\n").unwrap();
    for (arguments, expected_status, expected) in [
        (format!("run {absent}"), 1, "cannot reach"),
        (format!("replay {absent} {trace}"), 1, "line 2"),
        (format!("run {absent} --plot {absent}/plot.svg"), 1, "cannot write"),
        (format!("run {absent} --popularity hot:5:2"), 2, "a share from 0 to 1"),
        (format!("run {absent} --gaps etc"), 2, "--rate"),
        (format!("run {absent} -c 1 -t 2"), 2, "--threads"),
        ("run 127.0.0.1:99999".into(), 2, "up to 65535"),
        (format!("sweep {absent}"), 2, "--rates"),
        (format!("search {absent} --objective p99=1"), 2, "with its unit"),
    ] {
        let (status, _, errors) = load(&arguments);
        assert!(status == expected_status && errors.contains(expected), "{arguments}: {errors}");
    }
}

#[test]
fn an_open_loop_counts_the_wait_to_be_sent() {
    let server = mock::start(slow_gets);
    let run = results(&format!("run {server} -k 5 -c 1 --in-flight 1 -r 2000 --time 1 --warmup 0"));
    let total = &run["servers"][0]["total"];
    // The server answers a twentieth of the load, and each reply takes it only 10 ms.
    assert!(total["get_us"]["p50"].as_f64().unwrap() > 300_000.0, "{total}");
    assert!((1800..2100).contains(&total["get_us"]["count"].as_u64().unwrap()), "{total}");
    assert!(run["servers"][0]["doubts"].as_array().unwrap().contains(&json!("behind")));

    let run = results(&format!("run {server} -k 5 -c 1 --in-flight 1 -r 2000 --requests 30"));
    assert!(run["servers"][0]["doubts"].as_array().unwrap().contains(&json!("behind")));
}

#[test]
fn a_replay_sets_each_key_that_misses_once() {
    let (server, trace) = (mock::start(Some), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&trace, "a 5\nb 0\na 5\nc 70000\nb 0\nd 1\nc 70000\n").unwrap();
    let run = results(&format!("replay {server} {} -m 3", trace.path().display()));
    let total = &run["servers"][0]["total"];
    assert_eq!([&total["hits"], &total["misses"], &total["sets"]], [3, 4, 4]);
    let [rate, seconds] = ["requests_per_second", "seconds"].map(|name| total[name].as_f64());
    assert_eq!((rate.unwrap() * seconds.unwrap()).round(), 3.0, "only the gets count");
}

#[test]
fn a_comparison_and_a_sweep_cover_each_server() {
    let servers = format!(
        "quick={} slow={} -k 5 --time 30ms --warmup 0 --retries 0",
        mock::start(Some),
        mock::start(slow_gets)
    );
    let compared = results(&format!("compare {servers} --rounds 3"));
    let [quick, slow] = &compared["servers"].as_array().unwrap()[..] else { panic!("{compared}") };
    let rate = |server: &Value, round: usize| {
        server["rounds"][round]["requests_per_second"].as_f64().unwrap()
    };
    let mut ratios = [0, 1, 2].map(|round| rate(slow, round) / rate(quick, round));
    ratios.sort_by(f64::total_cmp);
    let median = slow["ratios"]["requests_per_second"]["median"].as_f64().unwrap();
    assert!((median / ratios[1] - 1.0).abs() < 1e-9, "{compared}");

    let swept = results(&format!("sweep {servers} --rounds 1 --connection-counts 1:5:2"));
    let points = swept["points"].as_array().unwrap().iter();
    let points = points.map(|point| json!([point["connections"], point["servers"][1]["name"]]));
    assert_eq!(Value::from_iter(points), json!([[1, "slow"], [3, "slow"], [5, "slow"]]));
    let (_, table, _) = load(&format!("sweep {servers} --rounds 1 --rates 500,1k"));
    assert_eq!(table.lines().filter(|line| line.starts_with("slow")).count(), 2, "{table}");
}

#[test]
fn a_search_keeps_to_its_objective() {
    let search =
        format!("search {} -k 5 -c 2 --rounds 1 --retries 0 --time 200ms", mock::start(slow_gets));
    let found =
        results(&format!("{search} --in-flight 4 --objective p50=20s"))["highest_rate"].as_f64();
    assert!(found.is_some_and(|rate| rate < 600.0), "it can answer 200 a second, not {found:?}");
    let (status, _, errors) = load(&format!("{search} --objective p50=5ms"));
    assert!(
        status == 1 && errors.contains("no rate that was tried kept p50 within 5ms"),
        "{errors}"
    );
}
