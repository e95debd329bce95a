//! Only the terminal's own colours, so that the screen suits a light background as well as a dark.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Padding};

pub const TRAFFIC: Color = Color::Cyan;
pub const HITS: Color = Color::Green;
pub const EVICTIONS: Color = Color::Yellow;
pub const AGE: Color = Color::Magenta;
pub const MEMORY: Color = Color::Blue;

pub const FAINT: Style = Style::new().dim();
pub const ALARM: Style = Style::new().red().bold();

pub fn frame(title: &str, colour: Color) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .padding(Padding::horizontal(1))
        .title(Line::from(format!(" {title} ").fg(colour).bold()))
}
