//! The screen, as a function of the servers, the time and the keys that were pressed.

mod charts;
mod pages;
mod servers;
mod table;
mod theme;

use std::time::Instant;

use pages::Page;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use crate::model::Server;

const PAGE_ROWS: usize = 10;

#[derive(Debug, Default)]
pub struct View {
    page: Page,
    server: usize,
    scroll: usize,
}

impl View {
    pub fn press(&mut self, key: KeyCode, servers: usize) {
        match key {
            KeyCode::Char(digit @ '1'..='6') => {
                (self.page, self.scroll) = (Page::ALL[digit as usize - '1' as usize].0, 0);
            }
            KeyCode::Tab | KeyCode::Right => self.server = (self.server + 1) % servers,
            KeyCode::BackTab | KeyCode::Left => self.server = (self.server + servers - 1) % servers,
            KeyCode::Down | KeyCode::Char('j') => self.scroll += 1,
            KeyCode::Up | KeyCode::Char('k') => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::PageDown => self.scroll += PAGE_ROWS,
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(PAGE_ROWS),
            _ => {}
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, servers: &[&Server], now: Instant) {
        let (area, server) = (frame.area(), servers[self.server]);
        let mut top = Vec::new();
        let listed = usize::from(area.height / 6);
        if servers.len() > 1 && listed > 1 {
            top = servers::list(servers, self.server, (area.width.into(), listed), now);
        }
        top.extend(servers::heading(server, area.width.into(), now));
        let [header, body, footer] = Layout::vertical([
            Constraint::Length(top.len() as u16),
            Constraint::Fill(1),
            Constraint::Length((area.height > 3).into()),
        ])
        .areas(area);
        frame.render_widget(Paragraph::new(top), header);
        self.scroll = self.scroll.min(self.page.draw(frame, body, server, self.scroll));
        let menus = [true, false].map(|is_long| self.menu(servers.len(), is_long));
        frame.render_widget(&menus[usize::from(menus[0].width() > area.width.into())], footer);
    }

    fn menu(&self, servers: usize, is_long: bool) -> Line<'static> {
        let item = |key: &str, name: &str| {
            [format!(" {key}").bold(), Span::styled(format!(" {name}"), theme::FAINT)]
        };
        let mut line = Line::default();
        for (number, (page, name)) in (1..).zip(Page::ALL) {
            if page == self.page {
                line.push_span(format!(" {number} {name} ").reversed());
            } else if is_long {
                line.extend(item(&number.to_string(), &format!("{name} ")));
            } else {
                line.push_span(format!(" {number}").bold());
            }
        }
        if servers > 1 {
            line.extend(item("Tab", "Server "));
        }
        line.extend(item("q", "Quit"));
        line
    }
}
