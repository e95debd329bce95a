//! Time from a request until the thread that made it runs on its core: a free one, and one that a
//! busy holder of lower priority must release. Arguments are passed on to the arbiter, as in
//! `cargo bench -p tessera-cores --bench arbiter -- --cgroup FOLDER`.

use std::error::Error;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tessera_cores::{Client, Priority, Seat, SeatState};
use tessera_host::Cpus;

const ROUNDS: usize = 500;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Lets the arbiter finish the last round and fall asleep, as it is between real requests.
const PAUSE: Duration = Duration::from_millis(2);
const LOW: Priority = Priority::new(1).unwrap();
const HIGH: Priority = Priority::new(2).unwrap();

struct Arbiter(Child);

impl Drop for Arbiter {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        _ = self.0.wait();
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cpu = Cpus::of_this_thread()?.iter().nth(1).ok_or("this needs two CPUs")?;
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("socket");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tessera-arbiter"));
    command.arg("--socket").arg(&socket).arg(format!("--cpus={cpu}")).stdin(Stdio::null());
    command.args(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let _arbiter = Arbiter(command.spawn()?);

    let (client, holder) = (connect(&socket)?, connect(&socket)?);
    println!("{}", if client.is_exclusive() { "With cpusets" } else { "By affinity only" });
    let (held, is_over) = (holder.seat(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        // Started first, or it would inherit the granted core.
        scope.spawn(|| hold(&held, &is_over));
        let measured = measure("a free core", &client, || true).and_then(|()| {
            holder.request(1, LOW);
            measure("a reclaimed core", &client, || is_granted(held.wait(TIMEOUT)))
        });
        is_over.store(true, Relaxed);
        Ok(measured?)
    })
}

fn connect(socket: &Path) -> Result<Client, tessera_cores::ConnectError> {
    let start = Instant::now();
    loop {
        match Client::connect(socket, 1, || {}) {
            Err(_) if start.elapsed() < TIMEOUT => std::thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
}

fn hold(seat: &Seat, is_over: &AtomicBool) {
    seat.occupy();
    while !is_over.load(Relaxed) {
        match seat.state() {
            SeatState::Granted { .. } => std::hint::spin_loop(),
            SeatState::Recalled { .. } => seat.release(),
            SeatState::Unmanaged => _ = seat.wait(Duration::from_secs(1)),
        }
    }
}

fn measure(name: &str, client: &Client, is_ready: impl Fn() -> bool) -> Result<(), &'static str> {
    let seat = client.seat(0);
    seat.occupy();
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        is_ready().then_some(()).ok_or("the low-priority client got no core")?;
        std::thread::sleep(PAUSE);
        let start = Instant::now();
        client.request(1, HIGH);
        is_granted(seat.wait(TIMEOUT)).then_some(()).ok_or("no core was granted")?;
        times.push(start.elapsed());
        client.request(0, HIGH);
        while is_granted(seat.state()) {
            std::thread::sleep(PAUSE);
        }
    }
    times.sort_unstable();
    let [median, p90, p99] = [50, 90, 99].map(|percent| times[ROUNDS * percent / 100].as_micros());
    println!("{name:16}  median {median:5} µs  p90 {p90:5} µs  p99 {p99:5} µs");
    Ok(())
}

fn is_granted(state: SeatState) -> bool {
    matches!(state, SeatState::Granted { .. })
}
