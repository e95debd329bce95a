//! The lines at the top: the chosen server, and one for each server if there are several.

use std::time::Instant;

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::table::shorten;
use super::theme::{ALARM, FAINT, TRAFFIC};
use crate::model::Server;
use crate::panels;
use crate::units::{bandwidth, or_unknown};

const MAX_NAME: usize = 28;
const COLUMN: usize = 14;

pub fn heading(server: &Server, width: usize, now: Instant) -> Vec<Line<'static>> {
    let mut facts = panels::facts(server);
    let sent = server.rates.map(|rates| rates.sent_bytes_per_second);
    facts.extend(sent.map(|sent| format!("{} out", or_unknown(sent, bandwidth))));
    let mut line = Line::from(format!(" {} ", server.name).fg(TRAFFIC).reversed().bold());
    for (index, fact) in facts.into_iter().enumerate() {
        let separator = Span::styled(if index == 0 { " " } else { " · " }, FAINT);
        if line.width() + separator.width() + fact.len() > width {
            break;
        }
        line.extend([separator, fact.into()]);
    }
    let trouble = server.trouble(now).map(|trouble| Line::styled(format!(" {trouble}"), ALARM));
    [line].into_iter().chain(trouble).collect()
}

/// A heading and up to `rows` servers, among them the chosen one.
pub fn list(
    servers: &[&Server],
    chosen: usize,
    (line_width, rows): (usize, usize),
    now: Instant,
) -> Vec<Line<'static>> {
    let title = format!("server {} of {}", chosen + 1, servers.len());
    let names = servers.iter().map(|server| server.name.chars().count());
    let width = names.fold(title.len(), usize::max).min(MAX_NAME);
    // A figure that is cut short would read as another.
    let fitting = line_width.saturating_sub(3 + width) / COLUMN;
    let figures = |cells: &[&str]| {
        String::from_iter(cells.iter().take(fitting).map(|cell| format!("{cell:>COLUMN$}")))
    };
    let columns = figures(panels::traffic(servers[chosen]).columns);
    let mut lines = vec![Line::styled(format!("   {title:width$}{columns}"), FAINT)];
    let first = (chosen + 1).saturating_sub(rows);
    for (index, server) in servers.iter().enumerate().skip(first).take(rows) {
        let mark = if index == chosen { '▶' } else { ' ' };
        let name = Span::raw(format!(" {mark} {:width$}", shorten(&server.name, width)));
        let state = match server.trouble(now) {
            Some(trouble) => Span::styled(format!("   {trouble}"), ALARM),
            None => {
                let cells = &panels::traffic(server).rows[0].cells;
                figures(&Vec::from_iter(cells.iter().map(String::as_str))).into()
            }
        };
        let line = Line::from(vec![name, state]);
        lines.push(if index == chosen { line.bold() } else { line });
    }
    lines
}
