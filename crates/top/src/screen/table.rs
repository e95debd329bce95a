//! Draws a panel into whatever room there is.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::theme::{self, FAINT};
use crate::panels::Panel;

const GAP: usize = 2;
/// Figures are dropped before a name is cut shorter than this.
const MIN_NAME: usize = 21;
const MIN_BAR: usize = 8;

/// Skips up to `scroll` rows, and returns how many it could skip at most.
pub fn draw(
    frame: &mut Frame<'_>,
    area: Rect,
    panel: &Panel,
    colour: Color,
    scroll: usize,
) -> usize {
    let mut block = theme::frame(panel.title, colour);
    let inner = block.inner(area);
    let answer = panel.answer.as_deref().unwrap_or_default();
    if panel.rows.is_empty() {
        let note = panel.note.as_deref().map(|note| Line::styled(note, FAINT));
        let lines = panel.answer.iter().map(|_| Line::from(answer.bold())).chain(note);
        let text = Paragraph::new(Vec::from_iter(lines)).wrap(Wrap { trim: true });
        frame.render_widget(text.block(block), area);
        return 0;
    }
    let mut lines =
        Vec::from_iter(wrap(answer, inner.width.into()).map(|line| Line::from(line.bold())));
    let columns = Columns::fit(panel, inner.width.into());
    if panel.columns.iter().any(|heading| !heading.is_empty()) {
        lines.push(columns.line(panel.columns, None, colour).style(FAINT));
    }
    let room = usize::from(inner.height).saturating_sub(lines.len());
    let max_scroll = panel.rows.len().saturating_sub(room);
    let scroll = scroll.min(max_scroll);
    let rows = panel.rows.iter().skip(scroll).take(room);
    lines.extend(rows.map(|row| columns.line(&row.cells, row.bar, colour)));

    if let Some(note) = &panel.note {
        block = block.title_bottom(Line::from(format!(" {note} ").reset().dim()));
    }
    if scroll < max_scroll {
        let more = format!(" {} more ", max_scroll - scroll);
        block = block.title(Line::from(more.reset().dim()).right_aligned());
    }
    frame.render_widget(Paragraph::new(lines).block(block), area);
    max_scroll
}

/// ratatui does not tell how many lines its own wrapping takes.
fn wrap(mut text: &str, width: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let cut = text.get(..=width).and_then(|fitting| fitting.rfind(' '));
        let (line, rest) = text.split_at(cut.unwrap_or(text.len()));
        text = rest.trim_start();
        Some(line).filter(|line| !line.is_empty())
    })
}

struct Columns {
    name: usize,
    bar: usize,
    figures: Vec<usize>,
}

impl Columns {
    fn fit(panel: &Panel, width: usize) -> Self {
        let mut figures = panel.widths();
        let name = figures.remove(0);
        let min_bar =
            if panel.rows.iter().any(|row| row.bar.is_some()) { MIN_BAR + GAP } else { 0 };
        let left =
            |figures: &[usize]| width.saturating_sub(figures.iter().map(|width| width + GAP).sum());
        // The first two figures matter more than the bar.
        let needed =
            |figures: &[usize]| name.min(MIN_NAME) + if figures.len() > 2 { min_bar } else { 0 };
        while figures.len() > 1 && left(&figures) < needed(&figures) {
            figures.pop();
        }
        let left = left(&figures);
        if min_bar == 0 || left < name.min(MIN_NAME) + min_bar {
            return Self { name: left, bar: 0, figures };
        }
        let name = name.min(left - min_bar);
        Self { name, bar: left - name - GAP, figures }
    }

    fn line(&self, cells: &[impl AsRef<str>], share: Option<f64>, colour: Color) -> Line<'static> {
        let mut spans =
            vec![Span::raw(format!("{:1$}", shorten(cells[0].as_ref(), self.name), self.name))];
        if self.bar > 0 {
            spans.push(
                format!("{:GAP$}{:2$}", "", bar(share.unwrap_or(0.0), self.bar), self.bar)
                    .fg(colour),
            );
        }
        let figures = cells[1..].iter().zip(&self.figures);
        spans.extend(
            figures.map(|(cell, width)| Span::raw(format!("{:>1$}", cell.as_ref(), width + GAP))),
        );
        Line::from(spans)
    }
}

/// Cuts out the middle, since keys that begin alike differ at their ends.
pub fn shorten(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let tail = width.saturating_sub(1) / 2;
    let head = text.chars().take(width.saturating_sub(tail + 1));
    head.chain(['…']).chain(text.chars().skip(length - tail)).take(width).collect()
}

fn bar(share: f64, width: usize) -> String {
    let halves = (share * width as f64 * 2.0).round() as usize;
    "━".repeat(halves / 2) + if halves % 2 == 1 { "╸" } else { "" }
}
