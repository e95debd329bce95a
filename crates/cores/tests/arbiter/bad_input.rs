use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::unistd::Pid;
use tessera_cores::protocol::{Channel, SeatReport, ToArbiter, ToClient, Wishes};
use tessera_cores::{Client, SeatState};
use tessera_host::Cpus;

use crate::support::{Arbiter, PATIENCE, eventually, run};

fn hello() -> Vec<u8> {
    ToArbiter::Hello { seats: 1 }.encode()
}

fn wishes(threads: &[u32]) -> Vec<u8> {
    let seats = threads.iter().map(|&thread| SeatReport { thread, ..Default::default() }).collect();
    ToArbiter::Wishes(Wishes { cores: [255; 8], seats }).encode()
}

fn send(arbiter: &Arbiter, packets: &[Vec<u8>]) -> Channel {
    let channel = Channel::connect(&arbiter.socket).unwrap();
    packets.iter().for_each(|packet| channel.send(packet, None).unwrap());
    channel
}

fn refusal(channel: &Channel) -> String {
    let mut refusal = None;
    eventually("it is refused", || {
        if let Ok(ToClient::Refused(reason)) = channel.receive(&mut [0; 999]).map(|x| x.message) {
            refusal = Some(reason);
        }
        refusal.is_some()
    });
    refusal.unwrap()
}

#[test]
fn a_malformed_or_silent_client_is_told_why_it_is_dropped() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let (_client, sitter) = arbiter.client(0);
    sitter.seat.wait(PATIENCE);
    for (packets, expected) in [
        (vec![b"get key\r\n".to_vec()], "not of the arbiter's protocol"),
        (vec![b"H\x09\x01".to_vec()], "speaks version 9"),
        (vec![wishes(&[0])], "hello first"),
        (vec![hello(), hello()], "hello already"),
        (vec![hello(), wishes(&[0, 0])], "number of seats"),
        (vec![hello(), wishes(&[0; 9000])], "not of the arbiter's protocol"),
        (vec![], "hello within"),
    ] {
        let reason = refusal(&send(&arbiter, &packets));
        assert!(reason.contains(expected), "{reason:?} should have {expected:?}");
    }
    assert_eq!(sitter.seat.state(), SeatState::Granted { cpu: arbiter.cpu });
}

#[test]
fn only_a_clients_own_threads_are_moved() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let mut other = Command::new(env!("CARGO_BIN_EXE_tessera-arbiter"));
    let socket = format!("--socket={}.other", arbiter.socket.display());
    let mut other = other.arg(socket).stderr(std::process::Stdio::null()).spawn().unwrap();
    let _claims =
        [other.id(), u32::MAX].map(|thread| send(&arbiter, &[hello(), wishes(&[thread])]));
    eventually("both are heard", || arbiter.log().matches("a thread that it lacks").count() == 2);
    let cpus = Cpus::of_thread(Pid::from_raw(other.id() as i32)).unwrap();
    other.kill().and_then(|()| other.wait()).unwrap();
    assert_eq!(cpus, Cpus::of_this_thread().unwrap());
    assert_eq!(arbiter.column(5), ["-", "-"]);
}

#[test]
fn a_flood_holds_up_nobody_and_fills_no_log() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let (flooder, is_over) = (send(&arbiter, &[hello()]), AtomicBool::new(false));
    let state = std::thread::scope(|scope| {
        scope.spawn(|| {
            let start = std::time::Instant::now();
            for round in (0..).take_while(|_| !is_over.load(Relaxed) && start.elapsed() < PATIENCE)
            {
                _ = flooder.send(&wishes(&[u32::MAX - round % 1000]), None);
            }
        });
        eventually("the log is paused", || arbiter.log().contains("too much to log"));
        let (_client, sitter) = arbiter.client(0);
        let state = sitter.seat.wait(PATIENCE);
        is_over.store(true, Relaxed);
        state
    });
    assert_eq!(state, SeatState::Granted { cpu: arbiter.cpu });
    assert!(arbiter.log().lines().count() < 400);
}

#[test]
fn a_user_has_only_so_many_connections() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let connect = || Client::connect(&arbiter.socket, 1, || {});
    let mut clients = Vec::from_iter((0..64).map(|_| connect().unwrap()));
    assert!(connect().err().unwrap().to_string().contains("has 64 connections"));
    clients.pop();
    eventually("there is room again", || connect().is_ok());
}

#[test]
fn a_process_name_stays_text() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    std::fs::write("/proc/self/comm", b"a\n\x1b[2J) Z\xff").unwrap();
    let _client = arbiter.client(0);
    for text in [arbiter.status(), arbiter.log()] {
        assert!(text.contains(r"a\n\u{1b}[2J) Z\u{fffd}"), "{text}");
    }
}

#[test]
fn mistakes_get_a_cause_and_a_remedy() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let (taken, free) = (arbiter.socket.to_str().unwrap(), arbiter.socket.with_extension("free"));
    let error = |seats| Client::connect(&free, seats, || {}).err().unwrap().to_string();
    assert!(error(1).contains("No such file") && error(1).contains("start tessera-arbiter"));
    assert!(error(0).contains("1 to 255") && error(256).contains("1 to 255"));

    let (free, all) = (free.to_str().unwrap(), Cpus::of_this_thread().unwrap().to_string());
    let (folder, file) = (env!("CARGO_MANIFEST_DIR"), arbiter.socket.with_file_name("log"));
    let cases: [(&[&str], _, _); 10] = [
        (&["status", "--socket", free], 71, "start tessera-arbiter"),
        (&["--socket", taken], 71, "another arbiter has"),
        (&["--socket", file.to_str().unwrap()], 71, "cannot listen"),
        (&["--socket", free, "--cpus", &all], 64, "leave one out"),
        (&["--socket", free, "--cpus", "1-"], 64, "as in 2-7,10"),
        (&["--socket", free, "--cgroup", free], 64, "is not a cgroup"),
        (&["--socket", free, "--cgroup", &format!("{folder}/absent")], 64, "create it"),
        (&["--socket", free, "--confine", folder], 64, "--cgroup"),
        (&["--socket", free, "--allow", "no such user"], 64, "there is no user"),
        (&["--socket", free, "--allow", "0,priority=8"], 64, "from 0 to 7"),
    ];
    for (flags, code, expected) in cases {
        let output = run(flags);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && message.contains(expected), "{message}");
    }
    assert!(file.is_file(), "what is not a socket is never replaced");
}
