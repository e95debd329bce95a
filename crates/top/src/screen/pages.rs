//! Which panels each page has, and where they go.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;

use super::theme::{AGE, EVICTIONS, HITS, MEMORY, TRAFFIC};
use super::{charts, table};
use crate::model::Server;
use crate::panels::{self, Panel};

/// Panels stand side by side from this width.
const WIDE: u16 = 76;

type Tile = (Panel, Color);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    Overview,
    Memory,
    HotKeys,
    BigKeys,
    Namespaces,
    Reactors,
}

impl Page {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Overview, "Overview"),
        (Self::Memory, "Memory"),
        (Self::HotKeys, "Hot keys"),
        (Self::BigKeys, "Big keys"),
        (Self::Namespaces, "Namespaces"),
        (Self::Reactors, "Reactors"),
    ];

    /// Returns how far the page can be scrolled.
    pub fn draw(self, frame: &mut Frame<'_>, area: Rect, server: &Server, scroll: usize) -> usize {
        let tiles = match self {
            Self::Overview => {
                overview(frame, area, server);
                return 0;
            }
            Self::Memory => {
                vec![(panels::prefixes(server), MEMORY), (panels::sizing(server), HITS)]
            }
            Self::HotKeys => vec![
                (panels::hot_keys_by_bytes(server), TRAFFIC),
                (panels::hot_keys(server), EVICTIONS),
            ],
            Self::BigKeys => vec![(panels::big_keys(server), AGE)],
            Self::Namespaces => vec![(panels::namespaces(server), MEMORY)],
            Self::Reactors => {
                [(panels::reactors(server), TRAFFIC)].into_iter().chain(flash(server)).collect()
            }
        };
        // A short panel takes what it needs, and leaves the rest to the other.
        let heights =
            tiles.iter().enumerate().map(|(index, (panel, _))| match panel.rows.len() + 5 {
                needed if index > 0 && needed < usize::from(area.height / 2) => {
                    Constraint::Length(needed as u16)
                }
                _ => Constraint::Fill(1),
            });
        let areas = Layout::vertical(heights).split(area);
        let placed = tiles.iter().zip(areas.iter());
        placed
            .map(|((panel, colour), &area)| table::draw(frame, area, panel, *colour, scroll))
            .fold(0, usize::max)
    }
}

fn flash(server: &Server) -> Option<Tile> {
    server.flash.as_ref().map(|flash| (panels::flash(flash), AGE))
}

fn overview(frame: &mut Frame<'_>, area: Rect, server: &Server) {
    const ROW_HEIGHT: u16 = 8;
    const MIN_ROW_HEIGHT: u16 = 6;
    let is_wide = area.width >= WIDE;
    let [top, rest] = Layout::vertical([
        Constraint::Length(if is_wide { (area.height / 5).clamp(4, 9) } else { 4 }),
        Constraint::Fill(1),
    ])
    .areas(area);
    if is_wide {
        charts::draw(frame, top, server);
    } else {
        table::draw(frame, top, &panels::traffic(server), TRAFFIC, 0);
    }

    // The three questions come first and always. The others are here if they have something to show.
    let mut tiles = vec![
        (panels::prefixes(server), MEMORY),
        (panels::sizing(server), HITS),
        (panels::hot_keys_by_bytes(server), TRAFFIC),
    ];
    let others = [(panels::reactors(server), TRAFFIC)].into_iter().chain(flash(server)).chain([
        (panels::namespaces(server), MEMORY),
        (panels::big_keys(server), AGE),
        (panels::hot_keys(server), EVICTIONS),
    ]);
    tiles.extend(others.filter(|(panel, _)| !panel.rows.is_empty()));

    let rows = tiles.chunks(if is_wide { 2 } else { 1 });
    // In a window of 80 by 24, the third question is worth shorter rows.
    let count = (rest.height / ROW_HEIGHT).max((rest.height / MIN_ROW_HEIGHT).clamp(1, 2));
    let rows = Vec::from_iter(rows.take(count.into()));
    let weights = rows.iter().enumerate().map(|(index, tiles)| {
        let is_empty = tiles.iter().all(|(panel, _)| panel.rows.is_empty());
        match index {
            _ if is_empty => Constraint::Length(4),
            0 => Constraint::Fill(6),
            _ => Constraint::Fill(4),
        }
    });
    for (tiles, &area) in rows.iter().zip(Layout::vertical(weights).split(rest).iter()) {
        let areas = Layout::horizontal(tiles.iter().map(|_| Constraint::Fill(1))).split(area);
        for ((panel, colour), &area) in tiles.iter().zip(areas.iter()) {
            table::draw(frame, area, panel, *colour, 0);
        }
    }
}
