//! Latency as SVG: by percentile, by load and by connections. Gets and sets have a panel each.

use std::io;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Point, Varied, Verb, whole};
use crate::{Error, Series};

const PANEL_SIZE: (u32, u32) = (520, 400);
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

#[derive(Clone, Copy)]
pub enum Axis {
    /// In nines: 1 is the 90th, and 2 the 99th.
    Percentile,
    Swept(Varied),
    /// As the power of two, with thousands of requests a second in place of latency.
    Reactors,
}

pub struct Curve {
    pub name: String,
    /// Each has a latency in µs second.
    pub points: Vec<(f64, f64)>,
}

pub struct Plot {
    pub axis: Axis,
    /// Each has a title. One without a point is left out.
    pub panels: Vec<(String, Vec<Curve>)>,
}

impl Plot {
    pub fn by_percentile(servers: &[Series]) -> Self {
        let nines = (0..=37).map(|tenths| f64::from(tenths) / 10.0 + 0.3);
        let panel = |verb: Verb| {
            let curve = |series: &Series| {
                let point = |x: f64| {
                    let percentile = 100.0 - 100.0 * 0.1f64.powf(x);
                    Some((x, series.spread(verb.percentile_us(percentile))?.median))
                };
                Curve { name: series.name.clone(), points: nines.clone().flat_map(point).collect() }
            };
            (format!("Latency of {}s", verb.name()), servers.iter().map(curve).collect())
        };
        Self { axis: Axis::Percentile, panels: Verb::BOTH.map(panel).into() }
    }

    pub fn by_sweep(varied: Varied, points: &[Point], percentile: f64) -> Self {
        let servers = points.first().map_or(&[][..], |point| &point.servers);
        let panel = |verb: Verb| {
            let curve = |(place, series): (usize, &Series)| {
                let point = |Point { value, servers }: &Point| {
                    Some((*value, servers[place].spread(verb.percentile_us(percentile))?.median))
                };
                Curve { name: series.name.clone(), points: points.iter().flat_map(point).collect() }
            };
            let title = format!("p{percentile} of {}s", verb.name());
            (title, servers.iter().enumerate().map(curve).collect())
        };
        Self { axis: Axis::Swept(varied), panels: Verb::BOTH.map(panel).into() }
    }

    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let svg = self.svg().map_err(|cause| io::Error::other(cause.to_string()));
        let written = svg.and_then(|svg| std::fs::write(path, svg));
        written.map_err(|cause| Error::Output { path: path.into(), cause })
    }

    fn svg(&self) -> Result<String, Box<dyn std::error::Error>> {
        let has_points = |curves: &[Curve]| curves.iter().any(|curve| !curve.points.is_empty());
        let panels: Vec<_> = self.panels.iter().filter(|(_, curves)| has_points(curves)).collect();
        if panels.is_empty() {
            return Err("no request was answered, so there is nothing to plot".into());
        }
        let (mut svg, size) = (String::new(), (PANEL_SIZE.0 * panels.len() as u32, PANEL_SIZE.1));
        {
            let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            page.fill(&WHITE)?;
            for (area, (title, curves)) in page.split_evenly((1, panels.len())).iter().zip(panels) {
                self.draw(area, title, curves)?;
            }
            page.present()?;
        }
        Ok(svg)
    }

    fn draw(
        &self,
        area: &DrawingArea<SVGBackend<'_>, Shift>,
        title: &str,
        curves: &[Curve],
    ) -> Result<(), Box<dyn std::error::Error>> {
        let points = || curves.iter().flat_map(|curve| &curve.points);
        let right = points().map(|point| point.0).fold(0.0, f64::max);
        let lowest = points().map(|point| point.1).fold(f64::MAX, f64::min).max(1.0);
        let highest = points().map(|point| point.1).fold(lowest, f64::max);
        let ticks = ticks(lowest, highest);
        let heights = (ticks[0]..ticks[ticks.len() - 1]).log_scale().with_key_points(ticks);
        let (x_name, x_labels) = match self.axis {
            Axis::Percentile => ("percentile", 5),
            Axis::Swept(Varied::Rate) => ("requests offered per second", 6),
            Axis::Swept(Varied::Connections) => ("connections", 9),
            Axis::Reactors => ("reactors", right as usize + 2),
        };
        let x_label = |&x: &f64| match self.axis {
            Axis::Percentile => {
                format!("{:.*}", (x as usize).max(2) - 2, 100.0 - 100.0 * 0.1f64.powf(x))
            }
            Axis::Reactors if x.fract() == 0.0 => whole(x.exp2() as u64),
            _ if x.fract() == 0.0 => whole(x as u64),
            _ => String::new(),
        };
        let mut chart = ChartBuilder::on(area)
            .caption(title, (FONT, 18))
            .margin(12)
            .margin_right(28)
            .x_label_area_size(42)
            .y_label_area_size(68)
            .build_cartesian_2d(0.0..right * 1.02, heights)?;
        chart
            .configure_mesh()
            .x_desc(x_name)
            .x_labels(x_labels)
            .x_label_formatter(&x_label)
            .y_desc(if matches!(self.axis, Axis::Reactors) {
                "thousand requests a second"
            } else {
                "µs"
            })
            .y_label_formatter(&|&us| whole(us.round() as u64))
            .label_style((FONT, 14))
            .bold_line_style(BLACK.mix(0.12))
            .max_light_lines(0)
            .draw()?;
        for (curve, colour) in curves.iter().zip(COLOURS.iter().cycle()) {
            let (mut points, style) = (curve.points.clone(), colour.filled().stroke_width(2));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let dot_size = if matches!(self.axis, Axis::Percentile) { 0 } else { 3 };
            chart
                .draw_series(LineSeries::new(points, style).point_size(dot_size))?
                .label(&curve.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .background_style(WHITE.mix(0.8))
            .label_font((FONT, 14))
            .draw()?;
        Ok(())
    }
}

/// Round numbers from below `lowest` to well above `highest`, which leaves room for the legend.
fn ticks(lowest: f64, highest: f64) -> Vec<f64> {
    let steps: &[f64] = if highest / lowest < 1000.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decades = (0..16).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
    let all = Vec::from_iter(decades);
    let place = |value: f64| all.partition_point(|&tick| tick <= value);
    all[place(lowest) - 1..=place(highest * 2.0)].into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ticks_enclose_the_data() {
        assert_eq!(super::ticks(3156.0, 5296.0), [2e3, 5e3, 1e4, 2e4]);
        assert_eq!(super::ticks(1.0, 2000.0), [1.0, 10.0, 100.0, 1e3, 1e4]);
    }
}
