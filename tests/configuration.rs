//! Flags and configuration files, as an operator meets them.

mod support;

use std::path::{Path, PathBuf};
use std::process::Command;

use support::{BINARY, Server, tesserad};

/// What `--print-config` prints, or else the error. Nothing is bound.
fn print(file: &[u8], flags: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.toml"), file).unwrap();
    let mut command = Command::new(BINARY);
    command.current_dir(folder.path()).args(["--print-config", "--config", "a.toml"]);
    let output = command.args(flags).env_remove("MEMCACHED_SASL_PWDB").output().unwrap();
    let [printed, error] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(output.status.success(), error.is_empty(), "{error}");
    if output.status.success() { Ok(printed) } else { Err(error) }
}

fn configs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../configs")
}

#[test]
fn the_commented_file_has_every_key_at_its_default() {
    let file = std::fs::read_to_string(configs().join("tessera.toml")).unwrap();
    let defaults = print(b"", &[]).unwrap();
    assert_eq!(file.parse::<toml::Table>().unwrap(), defaults.parse().unwrap());
    assert_eq!(print(file.as_bytes(), &[]), Ok(defaults));
}

#[test]
fn only_what_differs_can_be_printed_and_it_means_the_same() {
    let changed = |flags: &str| {
        print(b"", &Vec::from_iter(flags.split(' ').chain(["--print-config=changed"]))).unwrap()
    };
    assert_eq!(changed("-m 64 -c 9"), "[network]\nmax_connections = 9\n");
    for flags in
        ["-m 1g -l 127.0.0.1", "-U 5 -p 11211", "--set listener.address=127.0.0.1:5 -p 11211"]
    {
        let whole = print(b"", &Vec::from_iter(flags.split(' ')));
        assert_eq!(print(changed(flags).as_bytes(), &[]), whole, "{flags}");
    }
}

#[test]
fn debians_file_of_flags_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--flags-file", file.path().to_str().unwrap()];
    std::fs::write(&file, "# it's old\n-d\nlogfile /var/log/x\n\n -m 96 # more\n-P '/run/a b'\n")
        .unwrap();
    assert_eq!(print(b"", &flags), print(b"", &["-m", "96", "-P", "/run/a b"]));
    std::fs::write(&file, "-m 96\n-P 'a").unwrap();
    assert!(print(b"", &flags).unwrap_err().contains(":2: a quote is not closed"));
}

#[test]
fn the_keys_for_tests_work_but_are_not_offered_to_users() {
    let guide = std::fs::read_to_string(configs().join("../docs/testing.md")).unwrap();
    let list_of_keys = print(b"", &["--set", "nothing.like_any_known_name=1"]).unwrap_err();
    assert!(list_of_keys.contains("the keys are") && !list_of_keys.contains("churn"));
    assert!(!print(b"", &[]).unwrap().contains("churn"));
    for section in ["partition", "scheduler", "cores"] {
        assert!(
            guide.contains(&format!("{section}.churn")),
            "docs/testing.md lacks {section}.churn"
        );
        let printed = print(b"", &["--set", &format!("{section}.churn=true")]).unwrap();
        assert_eq!(printed.parse::<toml::Table>().unwrap()[section]["churn"], true.into());
        assert_eq!(print(printed.as_bytes(), &[]), Ok(printed));
        let typo = print(b"", &["--set", &format!("{section}.chrun=true")]).unwrap_err();
        assert!(!typo.contains("churn"), "{typo}");
    }
}

#[test]
fn every_shipped_file_starts_a_server() {
    let files: Vec<_> = configs().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 3);
    for file in files {
        let mut command = tesserad("--config");
        command.arg(&file);
        assert_eq!(Server::spawn(command).connect().set("key", b"value"), "STORED", "{file:?}");
    }
}

#[test]
fn flags_beat_the_file_and_the_last_flag_wins() {
    let file = b"[memory]\nlimit = 100\n[network]\nlisten = ['127.0.0.3']\nbacklog = 0x10";
    for (flags, expected) in [
        (&[][..], "limit = \"100 MiB\""),
        (&[], "backlog = 16"),
        (&["-m", "512MB"], "limit = \"512 MiB\""),
        (&["-m 8192"], "limit = \"8 GiB\""),
        (&["-m1g", "--memory-limit=2g", "-m", "3g"], "limit = \"3 GiB\""),
        (&["-m", "1g", "--set", "memory.limit=2 GiB"], "limit = \"2 GiB\""),
        (&["--set", "memory.limit='2 GiB'", "-m", "1g"], "limit = \"1 GiB\""),
        (&["-l", "127.0.0.1", "-l", "127.0.0.2:5"], "listen = [\"127.0.0.1\", \"127.0.0.2:5\"]"),
        (&["-vv", "-v"], "verbosity = 3"),
        (&["-M", "-M"], "evictions = false"),
        (&["-U", "5"], "port = 5"),
        (&["-D", "/"], "detail = true"),
        (&["-o", "idle_timeout=1,no_modern", "-o", "idle_timeout=2"], "idle_timeout = 2"),
        (&["--extended=no_modern,lru_crawler"], "crawler = true"),
        (&["--conn=7"], "max_connections = 7"),
        (&["-I", "2048"], "max_item_size = \"2 KiB\""),
    ] {
        let printed = print(file, flags).unwrap();
        assert!(printed.lines().any(|line| line == expected), "{flags:?} gave {printed}");
    }
}

#[test]
fn what_is_printed_loads_as_the_same() {
    let file = b"[[listener]]\naddress = '127.0.0.1:1'\n[[listener]]\nreactor = 2\npriority = 'high'\naddress = '127.0.0.1:2'";
    let printed = print(file, &["-t", "3", "-M", "--set", "io.backend=epoll"]).unwrap();
    assert!(
        printed.matches("[[listener]]").count() == 2 && !printed.contains("\nport"),
        "{printed}"
    );
    assert!(printed.contains("1:2\"\npriority = \"high\"\nreactor = 2\n"), "{printed}");
    assert_eq!(print(printed.as_bytes(), &[]), Ok(printed));
}

#[test]
fn a_file_saved_on_windows_works() {
    let text = "\u{feff}# Größe\r\n[memory]\r\nlimit = \"1 GiB\"\r\n";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        assert_eq!(print(file, &[]), print(b"", &["-m", "1024"]));
    }
}

#[test]
fn a_bad_setting_gets_one_line_that_says_where_and_what_is_allowed() {
    for (file, flags, expected) in [
        ("\n[steering]\nmode = 'x'", "", &["a.toml:3: steering.mode", "eventfd, busy-poll"][..]),
        ("[steering]\nmode = eventfd", "", &["a.toml:2: ", "steering.mode", "quotes", "busy-poll"]),
        ("[steering]\nmdoe = 'eventfd'", "", &["a.toml:2: ", "did you mean steering.mode?"]),
        ("[reactor]\ncount = 2", "", &["a.toml:2: ", "did you mean reactors.count?"]),
        ("port = 1", "", &["a.toml:1: ", "did you mean network.port?"]),
        ("[io]\n[io]", "", &["a.toml:2: ", "duplicate"]),
        ("[io.backend]\nname = 1", "", &["a.toml:1: io.backend", "epoll"]),
        ("[[listener]]\naddress = '127.0.0.1'", "", &["a.toml:2: listener.address", "with a port"]),
        ("[[listener]]", "", &["a.toml:1: ", "listener.address"]),
        (
            "[[listener]]\naddress = '127.0.0.1:1'\n[[listener]]\naddress = '127.0.0.1:1'\nreactor = 0",
            "--set listener.address=127.0.0.1:2",
            &["a.toml:4: listener.address", "another priority or reactor"],
        ),
        (
            "[[listener]]\naddress = '127.0.0.1:1'\n[[listener]]\naddress = 'proto[binary]:127.0.0.1:1'",
            "--set listener.address=127.0.0.1:2",
            &["a.toml:4: listener.address", "other prefixes"],
        ),
        (
            "[[listener]]\naddress = '127.0.0.1:1'",
            "--set listener.address=127.0.0.1:1 --set listener.priority=high",
            &["--set: listener.address", "another priority or reactor"],
        ),
        ("[[listener]]\npriority = 'high'", "", &["a.toml:1: ", "listener.address"]),
        (
            "[[listener]]\naddress = 'a:1'\nreactor = 2",
            "-t 2",
            &["a.toml:3: listener.reactor", "0 to 1"],
        ),
        ("", "--set listener.priority=high", &["--set: ", "needs a listener.address"]),
        ("[cores]\nmin = 3\nmax = 2", "", &["a.toml:2: cores.min is 3", "cores.max is 2"]),
        ("[cores]\nelastic = true\nmin = 3", "-t 2", &["a.toml:3: cores.min", "comes to 2"]),
        ("[cores]\nelastic = true\nmax = 3", "-t 2", &["a.toml:3: cores.max", "leave -t out"]),
        ("[cores]\nload_factor = nan", "", &["a.toml:2: cores.load_factor", "0.5 to 1000"]),
        (
            "[cores]\nelastic = true\n[[listener]]\naddress = 'a:1'\nreactor = 1",
            "-t 2",
            &["a.toml:5: listener.reactor", "may be parked", "raise cores.min"],
        ),
        ("[scheduler]\nrtshare = 0", "", &["a.toml:2: scheduler.rtshare", "1 to 100"]),
        ("[scheduler]\nrtfreq = 0", "", &["a.toml:2: scheduler.rtfreq", "1 to 100000"]),
        ("[reactors]\ncpus = '1023'", "", &["a.toml:2: reactors.cpus", "may only use"]),
        ("[partition]\ncount = 2", "-t 4", &["a.toml:2: partition.count", "4 to 2048"]),
        (
            "[partition]\nmode = 'shared-something'\ngroup = 3",
            "-t 4",
            &["a.toml:3: partition.group", "1, 2, 4"],
        ),
        ("", "-t 0", &["-t: reactors.count", "1 to 512"]),
        ("", "-p 65536", &["-p: network.port", "65535"]),
        ("", "-l mtls:127.0.0.1", &["-l: network.listen", "add -Z"]),
        ("", "-Z", &["tls.chain_cert", "must be given"]),
        ("", "-o ssl_verify_mode=2", &["tls.enabled", "add -Z"]),
        ("", "--set auth.sasl_file=a.toml", &["auth.sasl_file", "add -S"]),
        ("", "-l 127.0.0.1,proto[binary]:127.0.0.1", &["-l: network.listen", "other prefixes"]),
        ("", "-o ssl_key=a.toml", &["tls.enabled", "add -Z"]),
        (
            "",
            "-Z -o ssl_chain_cert=absent.pem",
            &["-o: tls.chain_cert", "absent.pem", "No such file"],
        ),
        ("", "-Z -o ssl_chain_cert=a.toml", &["-o: tls.chain_cert", "a.toml", "no certificate"]),
        ("", "-Y absent", &["-Y: auth.file", "absent", "No such file"]),
        ("# nobody", "-Y a.toml", &["-Y: auth.file", "line 1", "user:password"]),
        ("#user:password", "-Y a.toml -U 11211", &["-U: network.udp_port", "no login"]),
        ("#user:password", "-Y a.toml -B binary", &["-B: network.protocol", "ascii with -Y"]),
        (
            "#user:password",
            "-Y a.toml -l proto[binary]:127.0.0.1",
            &["-l: network.listen", "could not log in"],
        ),
        ("", "-S", &["-S: auth.sasl", "MEMCACHED_SASL_PWDB"]),
        ("", "-m 64XB", &["-m: memory.limit", "512MB"]),
        ("", "-I 33m", &["-I: memory.max_item_size", "half of the memory"]),
        ("[memory]\nlimit = '1m'", "", &["a.toml:2: memory.limit", "half of the memory"]),
        ("", "--set io.backnd=epoll", &["--set: ", "did you mean io.backend?"]),
        ("", "--config absent.toml", &["absent.toml", "No such file"]),
    ] {
        let flags: Vec<_> = flags.split_whitespace().collect();
        let error = print(file.as_bytes(), &flags).unwrap_err();
        let is_complete = expected.iter().all(|part| error.contains(part));
        assert!(is_complete && error.lines().count() == 1, "{file:?} {flags:?} gave {error}");
    }
}

#[test]
fn what_has_no_effect_says_so_and_what_would_mislead_is_refused() {
    let check = |flags: &str| {
        let output = tesserad(flags).arg("--check-config").output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for flag in ["-f 1.1", "-n 64", "-R 5", "-o hashpower=20", "-o slab_automove"] {
        let (code, text) = check(flag);
        let name = flag.split('=').next().filter(|_| flag.starts_with("-o")).unwrap_or(&flag[..2]);
        assert!(
            code == Some(0) && text.contains(&format!("{name} has no effect: ")),
            "{flag}: {text}"
        );
    }
    for (flag, named) in [
        ("-o modern,proxy_config=routelib", "proxy_config is not supported"),
        ("-o proxy_config=routes.lua", "proxy_config is not supported"),
        ("-o drop_privileges", "drop_privileges is not supported"),
        ("-o idle_timeout", "needs a value"),
        ("-o nonsense", "nonsense"),
        ("-f 1", "above 1"),
        ("-N 0", "above 0"),
        ("--auth-file=", "must not be empty"),
        ("-l ,", "must not be empty"),
    ] {
        let (code, text) = check(flag);
        assert!(code == Some(1) && text.contains(named), "{flag}: {text}");
    }
}

/// Holds `good.toml`, `bad.toml`, `settings` and `log`.
fn folder_of_files() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let good = "memory.limit = 24";
    for (name, text) in
        [("good.toml", good), ("settings", good), ("bad.toml", "[["), ("log", "a b")]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[test]
fn a_file_that_is_named_is_read_or_refused() {
    let folder = folder_of_files();
    for (words, code, expected) in [
        ("--check-config good.toml", 0, "24 MiB"),
        ("--check-config bad.toml", 64, "bad.toml:1: "),
        ("--check-config absent", 64, "cannot read absent"),
        ("--check-config -c 9 log", 64, "log:1: "),
        ("bad.toml --check-config", 64, "bad.toml:1: "),
        ("--check-config good.toml >> log 2>&1", 0, "24 MiB"),
        ("--check-config >> log 2>&1", 0, "64 MiB"),
        ("--check-config good.toml bad.toml", 1, "only one file"),
        ("--config good.toml --check-config bad.toml", 1, "only one file"),
        ("--print-config settings", 0, "limit = \"24 MiB\""),
        ("--print-config bad.toml", 64, "bad.toml:1: "),
        ("doctor good.toml", 0, "24 MiB"),
        ("doctor --json bad.toml", 64, "bad.toml:1: "),
        ("doctor --config good.toml bad.toml", 1, "only one file"),
        ("good.toml", 1, "write `--config good.toml`"),
        ("absent.TOML", 1, "write `--config absent.TOML`"),
        ("settings", 1, "write `--config settings`"),
        ("--config good.toml >> log bad.toml", 1, "write `--config bad.toml`"),
    ] {
        let output = tesserad(words).current_dir(&folder).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && text.contains(expected), "{words}: {text}");
    }
}

#[test]
fn other_stray_words_do_not_stop_a_start() {
    let folder = folder_of_files();
    for words in
        [">> log 2>&1", ">>log", "2> good.toml &", "| tee settings", "log", "word /dev/zero"]
    {
        let mut command = tesserad(words);
        command.current_dir(&folder);
        let mut server = Server::spawn(command);
        server.await_log("has no effect: it belongs to no flag");
        assert_eq!(server.connect().stat("settings", "maxbytes"), 64 << 20, "{words}");
    }
}

#[test]
fn the_command_lines_of_packages_and_charts_start_it() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("memcached");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let lines: [&[&str]; 5] = [
        &["-m", "64", "-p", "11211", "-u", "memcache", "-P", "/nonexistent/memcached.pid"],
        &[
            "-p",
            "11211",
            "-u",
            "memcached",
            "-m",
            "64",
            "-c",
            "1024",
            "-l",
            "127.0.0.1,::1,localhost",
        ],
        &[
            "-u",
            "memcached",
            "-p",
            "11211",
            "-v",
            "-m",
            "64",
            "-c",
            "1024",
            "-t",
            "4",
            "-I",
            "1m",
            "--memory-file=state",
        ],
        &["-m 8192", "--extended=modern,track_sizes", "-I 5m", "-c 16384", "-v", "-u 11211"],
        &["-m 512", "-o", "modern", "-I 1m", "-c 16384", "-v", "-u 11211"],
    ];
    for line in lines {
        // The last `-p` and `-u` win, which keeps the test off real ports and users.
        let mut command = Command::new(&link);
        command.args(line).args(support::LOOPBACK).current_dir(&folder);
        let server = Server::spawn(command);
        assert_eq!(server.connect().set("key", b"value"), "STORED", "{line:?}");
        assert_eq!(
            std::fs::read_to_string(format!("/proc/{}/comm", server.pid())).unwrap(),
            "memcached\n"
        );
    }
    let version = Command::new(&link).arg("-V").output().unwrap().stdout;
    assert!(version.starts_with(b"memcached 1.6.45-tessera-"));
}
