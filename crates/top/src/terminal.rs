//! Takes the terminal over, and gives it back however the program ends.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::{panic, process};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::layout::Rect;
use ratatui::{Frame, Terminal, TerminalOptions, Viewport};

/// ratatui allocates for every cell, and a terminal may claim 65,535 by 65,535. A failed allocation
/// aborts without the panic hook, which would leave the terminal raw.
const MAX_AREA: Rect = Rect::new(0, 0, 1024, 256);

/// ratatui's own `drop` panics if the terminal has hung up, and its panic hook leaves the cursor
/// hidden. So neither is used.
pub struct FullScreen(ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>);

impl FullScreen {
    pub fn enter() -> io::Result<Self> {
        let print_panic = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            print_panic(panic);
            // Also in builds that unwind, where the other threads would go on drawing.
            process::exit(101);
        }));
        let options = TerminalOptions { viewport: Viewport::Fixed(Rect::ZERO) };
        let backend = CrosstermBackend::new(io::stdout());
        let screen = Self(ManuallyDrop::new(Terminal::with_options(backend, options)?));
        take_over()?;
        Ok(screen)
    }

    /// Takes the terminal over again after [`restore`].
    pub fn resume(&mut self) -> io::Result<()> {
        take_over()?;
        // So that the next frame is drawn in full.
        self.0.resize(Rect::ZERO)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        let area = MAX_AREA.intersection(self.0.size()?.into());
        if area != self.0.get_frame().area() {
            self.0.resize(area)?;
        }
        self.0.draw(draw).map(drop)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        restore();
    }
}

fn take_over() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))
}

/// If this fails the terminal has gone, and there is nobody to tell.
pub(crate) fn restore() {
    // Leaving the screen twice would move the shell's cursor.
    if terminal::is_raw_mode_enabled().is_ok_and(|is_raw| is_raw) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    }
}
