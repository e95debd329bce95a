//! The loop that draws the screen and takes keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::client::Target;
use crate::job::Job;
use crate::poll::{Plan, Watched};
use crate::screen::View;
use crate::terminal::{self, FullScreen};

const REDRAW: Duration = Duration::from_millis(250);

pub fn run(targets: &[Target], plan: Plan) -> io::Result<()> {
    let (job, must_quit) = (Job::new()?, Arc::new(AtomicBool::new(false)));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&must_quit))?;
    }
    let mut screen = FullScreen::enter()?;
    let plan = Arc::new(plan);
    let watched = Vec::from_iter(targets.iter().map(|target| Watched::start(target, &plan)));

    // On a thread of its own, because crossterm may never return once the terminal has hung up.
    let (sender, events) = mpsc::sync_channel(64);
    thread::spawn(move || while sender.send(event::read()).is_ok() {});

    let mut view = View::default();
    while !must_quit.load(Relaxed) {
        screen.draw(|frame| {
            // The locks are released before anything is written to a terminal that may be slow.
            let guards = Vec::from_iter(watched.iter().map(|watched| watched.lock()));
            view.draw(frame, &Vec::from_iter(guards.iter().map(|guard| &**guard)), Instant::now());
        })?;
        let key = match events.recv_timeout(REDRAW) {
            Ok(event) => event.map(|event: Event| event.as_key_press_event())?,
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        let mut must_suspend = job.take_request_to_suspend()?;
        match key.map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('q'), _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)) => break,
            Some((KeyCode::Char('z'), KeyModifiers::CONTROL)) => must_suspend = true,
            Some((code, _)) => view.press(code, watched.len()),
            None => {}
        }
        if must_suspend {
            terminal::restore();
            job.suspend(&must_quit)?;
            // In the background, touching the terminal would stop it again.
            if !must_quit.load(Relaxed) {
                screen.resume()?;
            }
        }
    }
    Ok(())
}
