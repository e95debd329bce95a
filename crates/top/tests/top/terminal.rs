//! The live view on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tessera_top::terminal::FullScreen;

use crate::fixtures::tessera;
use crate::mock::{PROGRAM, converse, listen, plain};

const LEAVE_AND_SHOW_CURSOR: &str = "\x1b[?1049l\x1b[?25h";

struct Session {
    child: Child,
    keyboard: File,
    terminal: OwnedFd,
    output: Arc<Mutex<Vec<u8>>>,
}

fn wait_until(mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while Instant::now() < deadline {
        if is_done() {
            return true;
        }
        thread::sleep(Duration::from_millis(10));
    }
    false
}

impl Session {
    fn start(command: &mut Command) -> Self {
        Self::start_at(command, 120, 36)
    }

    fn start_at(command: &mut Command, ws_col: u16, ws_row: u16) -> Self {
        let pty = openpty(&Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let (keyboard, output) = (File::from(pty.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut display, seen) = (keyboard.try_clone().unwrap(), Arc::clone(&output));
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut buffer) {
                seen.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child, keyboard, terminal: pty.slave, output }
    }

    /// Forgets the output up to these words.
    #[track_caller]
    fn expect(&self, words: &str) {
        let has_come = wait_until(|| {
            let mut output = self.output.lock().unwrap();
            let place = output.windows(words.len()).position(|window| window == words.as_bytes());
            place.map(|place| drop(output.drain(..place + words.len()))).is_some()
        });
        assert!(has_come, "no {words:?} in {}", self.output.lock().unwrap().escape_ascii());
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn press_or_signal(&mut self, way: Result<&str, Signal>) {
        match way {
            Ok(key) => self.keyboard.write_all(key.as_bytes()).unwrap(),
            Err(signal) => kill(self.pid(), signal).unwrap(),
        }
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.terminal)
            .unwrap()
            .local_flags
            .contains(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    fn exit_code(&mut self) -> Option<i32> {
        assert!(wait_until(|| self.child.try_wait().unwrap().is_some()), "it does not exit");
        self.child.wait().unwrap().code()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn every_way_out_restores_the_terminal() {
    let address = plain(tessera);
    for way in [Ok("q"), Ok("\x03"), Err(Signal::SIGTERM), Err(Signal::SIGHUP), Err(Signal::SIGINT)]
    {
        let mut session = Session::start(Command::new(PROGRAM).arg(&address));
        session.expect(&address);
        assert!(session.is_raw());
        session.press_or_signal(way);
        session.expect(LEAVE_AND_SHOW_CURSOR);
        assert_eq!((session.exit_code(), session.is_raw()), (Some(0), false), "{way:?}");
    }
}

#[test]
fn the_shell_has_the_terminal_while_it_is_suspended() {
    let address = plain(tessera);
    // The child would inherit it if the signal were ignored here.
    signal_hook::flag::register(Signal::SIGTSTP as i32, Arc::default()).unwrap();
    let mut session = Session::start(Command::new(PROGRAM).arg(&address).process_group(0));
    session.expect(&address);
    for way in [Ok("\x1a"), Err(Signal::SIGTSTP)] {
        session.press_or_signal(way);
        session.expect(LEAVE_AND_SHOW_CURSOR);
        let status = waitpid(session.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
        assert_eq!(status, WaitStatus::Stopped(session.pid(), Signal::SIGTSTP), "{way:?}");
        assert!(!session.is_raw());
        kill(session.pid(), Signal::SIGCONT).unwrap();
        // It has not changed, so only a whole frame has it.
        session.expect(&address);
        assert!(session.is_raw());
    }
}

#[test]
fn a_huge_terminal_takes_bounded_memory() {
    let address = plain(tessera);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 4000000 && exec "$@""#, "sh", PROGRAM, &address]);
    let mut session = Session::start_at(&mut command, u16::MAX, u16::MAX);
    session.expect("Quit");
    session.keyboard.write_all(b"q").unwrap();
    assert_eq!((session.exit_code(), session.is_raw()), (Some(0), false));
}

#[test]
fn a_panic_restores_the_terminal_before_its_message() {
    const IN_CHILD: &str = "TESSERA_TOP_TEST_PANIC";
    if env::var_os(IN_CHILD).is_some() {
        // As under `panic = "abort"`, nothing is dropped.
        std::mem::forget(FullScreen::enter().unwrap());
        panic!("on purpose");
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let mut session =
        Session::start(command.args(["a_panic_restores", "--nocapture"]).env(IN_CHILD, "1"));
    session.expect(LEAVE_AND_SHOW_CURSOR);
    session.expect("on purpose");
    assert_eq!((session.exit_code(), session.is_raw()), (Some(101), false));
}

#[test]
fn the_figures_outlast_a_stuck_walk_and_come_back_after_a_stall() {
    static IS_WALKING: AtomicBool = AtomicBool::new(false);
    static IS_STALLED: AtomicBool = AtomicBool::new(false);
    static CONNECTIONS: AtomicU32 = AtomicU32::new(0);
    static READINGS: AtomicU32 = AtomicU32::new(0);
    let address = listen(|stream| {
        CONNECTIONS.fetch_add(1, Relaxed);
        converse(stream, tessera, |line| {
            IS_WALKING.fetch_or(line == "stats bigkeys", Relaxed);
            let is_silent = line == "stats bigkeys" || IS_STALLED.load(Relaxed);
            READINGS.fetch_add(u32::from(line == "stats sizing" && !is_silent), Relaxed);
            is_silent.then(String::new)
        })
    });
    let (connections, readings) = (|| CONNECTIONS.load(Relaxed), || READINGS.load(Relaxed));
    let goes_on = || {
        let before = readings();
        wait_until(|| readings() > before + 2)
    };
    let mut session =
        Session::start(Command::new(PROGRAM).args([&address, "-i", "0.1", "--timeout", "1"]));
    assert!(wait_until(|| IS_WALKING.load(Relaxed)) && goes_on());

    let before = connections();
    IS_STALLED.store(true, Relaxed);
    assert!(wait_until(|| connections() > before), "it does not connect again");
    IS_STALLED.store(false, Relaxed);
    assert!(goes_on());
    session.keyboard.write_all(b"q").unwrap();
    assert_eq!(session.exit_code(), Some(0));
}
