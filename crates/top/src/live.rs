//! The loop that draws the screen and takes keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};

use crate::client::Target;
use crate::poll::{Plan, Watched};
use crate::screen::View;
use crate::terminal::FullScreen;

const REDRAW: Duration = Duration::from_millis(250);

pub fn run(targets: &[Target], plan: Plan) -> io::Result<()> {
    let [must_quit, must_suspend] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&must_quit))?;
    }
    signal_hook::flag::register(SIGTSTP, Arc::clone(&must_suspend))?;
    let mut screen = FullScreen::enter()?;
    let plan = Arc::new(plan);
    let watched = Vec::from_iter(targets.iter().map(|target| Watched::start(target, &plan)));

    // On a thread of its own, because crossterm may never return once the terminal has hung up.
    let (sender, events) = mpsc::sync_channel(64);
    thread::spawn(move || while sender.send(event::read()).is_ok() {});

    let mut view = View::default();
    while !must_quit.load(Relaxed) {
        if must_suspend.swap(false, Relaxed) {
            screen.suspend()?;
        }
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
        match key.map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('q'), _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)) => break,
            Some((KeyCode::Char('z'), KeyModifiers::CONTROL)) => screen.suspend()?,
            Some((code, _)) => view.press(code, watched.len()),
            None => {}
        }
    }
    Ok(())
}
