//! Asks the arbiter for cores, and prints what happens to each seat until it is killed.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use tessera_cores::{Client, Priority, Seat, SeatState};

#[derive(Parser)]
struct Args {
    socket: PathBuf,
    cores: usize,
    priority: u8,
    /// Ignore recalls
    #[arg(long)]
    stubborn: bool,
}

fn main() -> Result<(), String> {
    let args = Args::parse();
    let priority = Priority::new(args.priority).ok_or("the priority must be from 0 to 7")?;
    let client = Client::connect(&args.socket, args.cores, || {}).map_err(|x| x.to_string())?;
    client.request(args.cores, priority);
    std::thread::scope(|scope| {
        for index in 0..args.cores {
            let seat = client.seat(index);
            let thread = std::thread::Builder::new().name(format!("seat{index}"));
            let hold = move || hold(&seat, index, args.stubborn);
            thread.spawn_scoped(scope, hold).map_err(|cause| cause.to_string())?;
        }
        Ok(())
    })
}

fn hold(seat: &Seat, index: usize, is_stubborn: bool) {
    seat.occupy();
    let mut shown = SeatState::Unmanaged;
    loop {
        let state = seat.state();
        if std::mem::replace(&mut shown, state) != state {
            println!("seat{index} {state:?}");
        }
        match state {
            SeatState::Unmanaged => _ = seat.wait(Duration::from_secs(60)),
            SeatState::Recalled { .. } if !is_stubborn => seat.release(),
            // Stands for a short piece of work.
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}
