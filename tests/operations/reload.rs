use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use crate::support::{PATIENCE, Server, eventually, tesserad};
use crate::tools::run;

struct Configured(Server, NamedTempFile);

impl Configured {
    fn start(text: &str, flags: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Self(Server::start(&format!("--config {} {flags}", file.path().display())), file)
    }

    /// Gives the log, up to the line that has `last`.
    fn reload(&mut self, text: &str, last: &str) -> String {
        std::fs::write(&self.1, text).unwrap();
        self.0.take_log();
        self.0.signal(Signal::SIGHUP);
        self.0.await_log(last);
        self.0.take_log()
    }

    fn settings(&self) -> String {
        let settings = self.0.connect().stats("settings");
        ["maxbytes", "verbosity", "steering_mode", "maxconns"]
            .map(|name| &*settings[name])
            .join(" ")
    }

    /// Whether every reactor is running or runnable, at each of many looks.
    fn is_polling(&self) -> bool {
        let is_awake = |thread: std::fs::DirEntry| {
            let stat = std::fs::read_to_string(thread.path().join("stat")).unwrap();
            !stat.contains("(reactor-") || stat.contains(") R ")
        };
        let threads = || std::fs::read_dir(format!("/proc/{}/task", self.0.pid())).unwrap();
        (0..20).all(|_| threads().flatten().all(is_awake))
    }
}

#[test]
fn what_can_change_does_and_the_rest_is_named() {
    let mut server = Configured::start("memory.limit = 32", "-t 2");
    let mut client = server.0.connect();
    (0..300).for_each(|key| _ = client.set(&key.to_string(), &[0; 80_000]));
    assert_eq!(client.stat("", "evictions"), 0);

    let text = "memory.limit = 8\nlog.verbosity = 1\nnetwork.max_connections = 9\n\
                steering = { mode = 'busy-poll', ring_slots = 2 }";
    let log = server.reload(text, "reloaded");
    assert!(log.contains("restart is needed for network.max_connections, steering.ring_slots\n"));
    assert!(log.contains("memory.limit = \"8 MiB\", steering.mode = \"busy-poll\""), "{log}");
    assert_eq!(server.settings(), "8388608 1 busy-poll 1024");
    eventually("the cache has shrunk", || client.stat("", "bytes") < 8 << 20);
    eventually("the reactors poll", || server.is_polling());

    assert!(server.reload(text, "nothing to apply").contains("restart is needed"));
    assert!(!server.reload("", "reloaded").contains("restart"));
    assert_eq!(server.settings(), "67108864 0 adaptive 1024");
    eventually("the reactors sleep", || !server.is_polling());
}

#[test]
fn namespaces_come_and_go_and_the_items_stay() {
    let mut server = Configured::start("[[namespace]]\nreserve = 8\nprefix = 'a'", "-t 2");
    let mut client = server.0.connect();
    ["a1", "ab1", "ab2", "c"].into_iter().for_each(|key| _ = client.set(key, b"value"));
    assert_eq!(["1:items", "1:reserve"].map(|name| client.stat("namespaces", name)), [3, 8 << 20]);

    let text = "namespace = [{ prefix = 'ab' }, { prefix = 'a' }]";
    assert!(server.reload(text, "reloaded").contains("namespaces (2 in all)"));
    eventually("the items are counted", || client.stat("namespaces", "counting") == 0);
    let items = ["1:items", "2:items", "other:items"].map(|name| client.stat("namespaces", name));
    assert_eq!(items, [1, 2, 1]);
    server.reload(text, "nothing to apply");

    assert_eq!(client.ask("cache_memlimit 16"), "OK");
    let log = server.reload("[[namespace]]\nprefix = 'a'\nreserve = 9", "keeping the old");
    assert!(log.contains("over half of the 16 MiB"), "{log}");
    server.reload("", "reloaded");
    assert!(client.stats("namespaces").is_empty() && client.get("ab1").is_some());
}

#[test]
fn a_bad_file_changes_nothing() {
    let too_many: String =
        (0..257).map(|one| format!("[[namespace]]\nprefix = 'p{one}'\n")).collect();
    let mut server = Configured::start("", "-t 1");
    for (line, expected) in [
        ("[memory", ":2: `[memory` is not valid TOML"),
        ("steering.mdoe = 1", "did you mean steering.mode?"),
        ("memory.limit = 4", "without a restart it can be 8 MiB to 16 GiB"),
        ("memory.limit = '17g'", "without a restart"),
        ("reactors.cpus = '1023'", "may only use"),
        ("auth.file = '/nonexistent'", "No such file"),
        ("memory.file = '/nonexistent/cache'", "create the folder /nonexistent"),
        ("tls.enabled = true", "must be given"),
        ("namespace = [{ prefix = 'a' }, { prefix = 'a' }]", "namespace \"a\" is given twice"),
        (&too_many, "namespace \"p256\" is one too many"),
        (
            "namespace = [{ prefix = 'a', reserve = 20 }, { prefix = 'b', reserve = 13 }]",
            "\"b\" brings the reserves to 33 MiB",
        ),
        ("[[namespace]]\nprefix = 'a: '", "namespace.prefix cannot be \"a: \""),
        ("[[namespace]]\nreserve = 1", "each [[namespace]] needs namespace.prefix"),
        ("[[namespace]]\nprefix = ''", "namespace.prefix cannot be \"\""),
        ("[[listener]]\naddress = 'mtls:127.0.0.1:1'", "add -Z"),
    ] {
        let log = server.reload(&format!("log.verbosity = 1\n{line}"), "keeping the old config");
        assert!(log.contains(expected), "{log}");
        assert_eq!(server.settings(), "67108864 0 adaptive 1024", "{line}");
    }
    std::fs::remove_file(&server.1).unwrap();
    nix::unistd::mkfifo(server.1.path(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    server.0.signal(Signal::SIGHUP);
    server.0.await_log("is not a regular file");
}

#[test]
fn flags_and_commands_outlast_a_reload() {
    let mut server = Configured::start("memory.limit = 32", "--set steering.mode=eventfd");
    assert_eq!(server.0.connect().ask("cache_memlimit 16"), "OK");
    let log = server.reload("memory.limit = 32\nsteering.mode = 'busy-poll'", "nothing to apply");
    assert!(log.contains("steering.mode has no effect, because --set sets it"), "{log}");
    assert_eq!(server.settings(), "16777216 0 eventfd 1024");

    let mut server = Configured::start("memory.limit = 8", "-L");
    server.reload("memory.limit = 16", "a restart is needed for memory.limit");
}

#[test]
fn the_reload_command_fails_on_whatever_the_server_refuses() {
    let passwords = NamedTempFile::new().unwrap();
    std::fs::write(&passwords, "user:word").unwrap();
    let server = Configured::start("", &format!("-t 1 -Y {}", passwords.path().display()));
    for (text, logins, code, expected) in [
        ("memory.limit = 32", "user:word", 0, "memory.limit = \"32 MiB\""),
        // This file would do for a start.
        ("memory.limit = 4", "user:word", 64, "without a restart it can be"),
        ("[memory", "user:word", 64, "is not valid TOML"),
        ("memory.limit = 32", "nobody", 64, "apply; keeping the old passwords"),
        ("memory.limit = 32", "user:word", 0, "nothing to apply"),
        (
            "memory.limit = 32\nsteering.ring_slots = 8",
            "user:word",
            0,
            "restart is needed for steer",
        ),
    ] {
        std::fs::write(&server.1, text).unwrap();
        std::fs::write(&passwords, logins).unwrap();
        let (found, said) = run(&format!("reload {}", server.0.pid()));
        assert!(found == code && said.contains(expected), "{text}: {found} {said}");
    }
}

#[test]
fn json_logs_are_one_object_a_line() {
    let mut server = Configured::start("log.format = 'json'", "-f 2");
    let taken = format!("--set log.format=json -p {}", server.0.addresses[0].port());
    let refusal = String::from_utf8(tesserad(&taken).output().unwrap().stderr).unwrap();
    let log = server.0.take_log() + &server.reload("\"a\\\"\\n\" = 1", "keeping") + &refusal;
    // Root does not get that line.
    let levels =
        log.lines().filter(|line| !line.contains("only root can change user")).map(|line| {
            let event: serde_json::Value = serde_json::from_str(line).expect(line);
            assert!(event["message"].is_string() && event["timestamp"].is_string(), "{line}");
            event["level"].as_str().unwrap().to_string()
        });
    let mut levels = Vec::from_iter(levels);
    levels.dedup();
    assert_eq!(levels, ["WARN", "INFO", "WARN", "ERROR"]);
}

#[test]
fn systemd_hears_of_the_start_a_reload_and_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify").display().to_string();
    for (name, address) in [
        (path.clone(), SocketAddr::from_pathname(&path)),
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ] {
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let hear = || {
            let mut message = [0; 512];
            let bytes = socket.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..bytes]).lines().next().unwrap().to_string()
        };
        let mut command = tesserad("-L -m 8");
        command.env("NOTIFY_SOCKET", name);
        let server = Server::launch(command);
        let is_asking = |message: &String| message.starts_with("EXTEND_TIMEOUT_USEC=");
        assert!(is_asking(&hear()));
        assert_eq!(std::iter::repeat_with(hear).find(|one| !is_asking(one)).unwrap(), "READY=1");
        server.signal(Signal::SIGHUP);
        assert_eq!([hear(), hear()], ["RELOADING=1", "READY=1"]);
        assert!(server.stop(Signal::SIGTERM).success());
        assert_eq!(hear(), "STOPPING=1");
    }
}

#[test]
fn the_eviction_policy_changes_and_leaves_the_limit_alone() {
    let mut server = Configured::start("", "-t 2");
    let mut client = server.0.connect();
    assert_eq!(client.stats("settings")["eviction_policy"], "balanced");
    assert_eq!(client.ask("cache_memlimit 32"), "OK");
    server.reload("memory.eviction = 'frequency'", "memory.eviction = \"frequency\"");
    assert_eq!(client.stats("settings")["eviction_policy"], "frequency");
    assert_eq!(client.stat("", "limit_maxbytes"), 32 << 20);
}
