//! `tessera-sim` as a user runs it.

use std::process::Command;

use tessera_sim::Costs;

const COSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/costs.toml");

fn sim(arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tessera-sim"));
    let arguments = arguments.split(' ').map(|word| word.replace("COSTS", COSTS));
    let output = command.args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Million requests a second, by row.
fn rates(arguments: &str) -> Vec<f64> {
    let table = sim(&format!("run -k 2000 {arguments}")).unwrap();
    let rows = table.lines().filter(|line| line.starts_with("shared-"));
    rows.map(|row| row.split_whitespace().nth(2).unwrap().parse().unwrap()).collect()
}

#[test]
fn a_seed_gives_one_run_which_says_that_it_is_simulated() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let run = "run --costs COSTS -t 2,4 --group 2 -k 2000 -s 0.1 --popularity zipf:1";
    let table = sim(&format!("{run} --plot {}", plot.path().display())).unwrap();
    assert!(table.starts_with("Simulated") && table.matches("\nshared-").count() == 6, "{table}");
    assert!(std::fs::read_to_string(plot.path()).unwrap().contains("Simulated"));
    assert_eq!(sim(run).unwrap(), table);
    assert_ne!(sim(&format!("{run} --seed 2")).unwrap(), table);
}

#[test]
fn time_follows_the_costs() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (get, set, forward, serve) = (1000.0, 1000.0, 500.0, 1000.0);
    let costs = Costs { turn: 10.0, get, set, forward, serve, ..Costs::default() };
    std::fs::write(&file, costs.to_string()).unwrap();
    let flags = "-c 4 --milliseconds 30 --no-rebalance --steering busy-poll";
    let run = format!("--costs {} {flags}", file.path().display());
    let one_key =
        "-t 4 --popularity hot:1:1 --no-hot-keys --modes shared-nothing,shared-everything";
    // Half of two reactors' requests cost half as much again. One key is served by one CPU at a
    // time: for all of a get at its owner, or for the half that lies under the lock.
    for (arguments, expected) in
        [("-t 1,2 --modes shared-nothing", [1.0, 1.6]), (one_key, [1.0, 2.0])]
    {
        let rates = rates(&format!("{run} {arguments}"));
        let is_near = |(rate, expected): (&f64, f64)| (rate / expected - 1.0).abs() < 0.1;
        assert!(
            rates.len() == 2 && rates.iter().zip(expected).all(is_near),
            "{arguments}: {rates:?}"
        );
    }
}

#[test]
fn eviction_takes_time_and_so_does_sleeping() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (get, set, eviction_kib, sleep) = (1000.0, 1000.0, 4000.0, 5000.0);
    let costs = Costs { turn: 10.0, get, set, eviction_kib, sleep, ..Costs::default() };
    std::fs::write(&file, costs.to_string()).unwrap();
    let figure = |arguments: &str, column: usize| -> f64 {
        let costs = file.path().display();
        let table =
            sim(&format!("run --costs {costs} --modes shared-nothing {arguments}")).unwrap();
        let row = table.lines().find(|line| line.starts_with("shared-")).unwrap();
        row.split_whitespace().nth(column).unwrap().parse().unwrap()
    };
    // Nearly each set frees a quarter of a KiB.
    let evicting = figure("-t 1 -s 1 -k 200000 -m 4", 2);
    assert!((0.45..0.6).contains(&evicting), "{evicting}");
    // A borrower sleeps once for a request. Three in four of those that are steered add two sleeps.
    let light = "-t 4 -k 2000 -r 2k";
    let [borrowing, steering] =
        ["adaptive", "eventfd"].map(|mode| figure(&format!("{light} --steering {mode}"), 8));
    assert!((5.5..6.5).contains(&borrowing) && steering > 12.0, "{borrowing} {steering}");
}

#[test]
fn a_file_of_costs_from_an_earlier_release_still_serves() {
    let (file, costs) = (tempfile::NamedTempFile::new().unwrap(), std::fs::read_to_string(COSTS));
    let costs = costs.unwrap().replace("\nsleep =", "\n#").replace("\neviction_kib =", "\n#");
    std::fs::write(&file, costs).unwrap();
    let run = |more| sim(&format!("run --costs {} -t 2 -k 2000{more}", file.path().display()));
    assert!(run("").unwrap().contains("shared-nothing"));
    for more in [" -m 64", " -r 1k"] {
        assert!(run(more).unwrap_err().contains("calibrate again"));
    }
}

#[test]
fn calibration_prints_a_file_of_costs_or_asks_for_two_cpus() {
    let outcome = sim("calibrate --items 2000 --rounds 1");
    if tessera_host::Cpus::of_this_thread().unwrap().count() < 2 {
        return assert!(outcome.unwrap_err().contains("needs two CPUs"));
    }
    // One round on a busy machine may make any difference of two times zero.
    let costs: toml::Table = outcome.unwrap().parse().unwrap();
    for name in ["turn", "serve", "line_transfer", "lock_handover", "socket", "wakeup"] {
        assert!(costs[name].as_float().unwrap() > 0.0, "{name}");
    }
}

#[test]
fn each_policy_gets_a_row_at_each_rate() {
    let run = "schedule --costs COSTS -t 2 -c 100 --warm-up 0 --milliseconds 5";
    let table = sim(&format!("{run} -r 20k,10M --policies hybrid,cpu-affinity")).unwrap();
    let rows = Vec::from_iter(table.lines().filter(|line| line.contains('%')));
    let overloaded = Vec::from_iter(rows.iter().map(|row| row.contains("overloaded")));
    assert!(table.starts_with("Simulated") && overloaded == [false, false, true, true], "{table}");
    for (arguments, expected) in
        [("--mix 95:0", "1 to 1000 keys"), ("-r 5", "1k to 10M"), ("--mix 999:1,1:9", "raise -c")]
    {
        assert!(sim(&format!("{run} {arguments}")).unwrap_err().contains(expected));
    }
}

#[test]
fn a_ramp_takes_fewer_cores_when_they_are_elastic() {
    let table = sim("ramp --costs COSTS -t 3 --milliseconds 600 --peak 60").unwrap();
    let core_seconds = |name| -> f64 {
        let row = table.lines().find(|line| line.starts_with(name)).unwrap();
        row.split_whitespace().nth_back(1).unwrap().parse().unwrap()
    };
    assert!(table.starts_with("Simulated") && table.contains("reactors: 1 2"), "{table}");
    assert!(core_seconds("elastic") < core_seconds("fixed"), "{table}");
    assert!(sim("ramp --costs COSTS --low 50 --peak 40").unwrap_err().contains("exchange"));
}

#[test]
fn bad_input_is_named() {
    let (file, good) =
        (tempfile::NamedTempFile::new().unwrap(), std::fs::read_to_string(COSTS).unwrap());
    for (costs, arguments, expected) in [
        (String::new(), "-t 1", "turn is missing; `tessera-sim calibrate"),
        (good.replace("\nget = ", "\nget = -"), "-t 1", "get must be 0 to"),
        (good.clone() + "gte = 1", "-t 1", "\"gte\" is no cost"),
        (Costs::default().to_string(), "-t 1", "1 at least"),
        (good.clone(), "-t 0", "1..=512"),
        (good.clone(), "--modes shared", "shared-everything"),
        (good.clone(), "--popularity zipf", "zipf:EXPONENT"),
        (good.clone(), "-k 100000000", "fewer --keys"),
        (good.clone(), "-t 64 -m 8", "--memory of 128 at least"),
    ] {
        std::fs::write(&file, costs).unwrap();
        let error = sim(&format!("run --costs {} {arguments}", file.path().display())).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
