//! The main figures over time, with one column for each reading.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{RenderDirection, Sparkline};

use super::theme;
use crate::model::{Moment, Server};
use crate::units::{duration, fraction, or_unknown, percent, rate};

/// Sparklines take integers.
const STEPS: f64 = 1000.0;
/// From this width, the title and the present value fit on one line.
const ROOMY: u16 = 25;

struct Chart {
    title: &'static str,
    colour: Color,
    value: fn(&Moment) -> Option<f64>,
    show: fn(f64) -> String,
    /// The value at the top, if that is not the peak.
    top: Option<f64>,
}

const CHARTS: [Chart; 4] = [
    Chart {
        title: "Requests/s",
        colour: theme::TRAFFIC,
        value: |moment| Some(moment.rates?.requests_per_second),
        show: rate,
        top: None,
    },
    Chart {
        title: "Hit ratio",
        colour: theme::HITS,
        value: |moment| moment.rates?.hit_ratio,
        show: percent,
        top: Some(1.0),
    },
    Chart {
        title: "Evictions/s",
        colour: theme::EVICTIONS,
        value: |moment| moment.rates?.evictions_per_second,
        show: rate,
        top: None,
    },
    Chart {
        title: "Eviction age",
        colour: theme::AGE,
        value: |moment| Some(moment.eviction_age_seconds? as f64),
        show: |seconds| duration(seconds as u64),
        top: None,
    },
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, server: &Server) {
    let areas = Layout::horizontal([Constraint::Fill(1); 4]).split(area);
    for (chart, &area) in CHARTS.iter().zip(areas.iter()) {
        let mut block = theme::frame(chart.title, chart.colour);
        let columns = block.inner(area).width.into();
        let values = Vec::from_iter(server.history.iter().rev().take(columns).map(chart.value));
        let now = format!(" {} ", or_unknown(values.first().copied().flatten(), chart.show));
        let now = Line::from(now.reset().bold()).right_aligned();
        let peak = values.iter().flatten().copied().reduce(f64::max);
        if area.width < ROOMY {
            block = block.title_bottom(now);
        } else {
            let peak =
                peak.map(|peak| format!(" peak {} ", (chart.show)(peak))).unwrap_or_default();
            block = block.title(now).title_bottom(Line::from(peak.reset().dim()));
        }
        let heights = values.iter().map(|&value| {
            value
                .zip(chart.top.or(peak))
                .and_then(|(value, top)| fraction(value, top))
                .map_or(0, |share| (share * STEPS) as u64)
        });
        let sparkline = Sparkline::default().data(heights).max(STEPS as u64).style(chart.colour);
        let inner = block.inner(area);
        frame.render_widget(block, area);
        frame.render_widget(sparkline.direction(RenderDirection::RightToLeft), inner);
    }
}
