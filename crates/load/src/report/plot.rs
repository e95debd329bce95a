//! Latency as SVG: by percentile, by load and by connections. Gets and sets have a panel each.
//!
//! From the top, a plot has its caption, its panels, and each panel's legend. These get separate
//! parts of the page, so that no text can cover a curve.

use std::io;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Point, Varied, Verb, whole};
use crate::{Error, Series};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, Box<dyn std::error::Error>>;

// Lengths are in pixels.
const PANEL_WIDTH: u32 = 520;
const PANEL_HEIGHT: u32 = 400;
const MARGIN: u32 = 12;
const LINE_HEIGHT: u32 = 18;
/// The viewer chooses the font, so this is an estimate, and allows for a wide one.
const CHARACTER_WIDTH: u32 = 7;
/// The stretch of line that shows a curve's colour in the legend.
const SAMPLE_WIDTH: u32 = 20;
const SAMPLE_GAP: u32 = 6;

const FONT: &str = "sans-serif";
const TEXT: (&str, u32) = (FONT, 14);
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
    /// The x and y of each. The y is a latency in µs, unless the axis is [`Axis::Reactors`].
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
        self.write_with_caption(path, "")
    }

    /// The caption stands above the panels, and is meant to name the workload.
    pub fn write_with_caption(&self, path: &Path, caption: &str) -> Result<(), Error> {
        let svg = self.svg(caption).map_err(|cause| io::Error::other(cause.to_string()));
        let written = svg.and_then(|svg| std::fs::write(path, svg));
        written.map_err(|cause| Error::Output { path: path.into(), cause })
    }

    fn svg(&self, caption: &str) -> Drawn<String> {
        let has_points = |curves: &[Curve]| curves.iter().any(|curve| !curve.points.is_empty());
        let panels: Vec<_> = self.panels.iter().filter(|(_, curves)| has_points(curves)).collect();
        if panels.is_empty() {
            return Err("no request was answered, so there is nothing to plot".into());
        }
        let width = PANEL_WIDTH * panels.len() as u32;
        let caption = wrap(caption, ((width - 2 * MARGIN) / CHARACTER_WIDTH) as usize);
        let caption_height = if caption.is_empty() { 0 } else { line_top(caption.len()) };
        let legends = Vec::from_iter(panels.iter().map(|(_, curves)| Legend::new(curves)));
        let legend_height = legends.iter().map(Legend::height).max().unwrap_or(0);

        let (mut svg, height) = (String::new(), caption_height + PANEL_HEIGHT + legend_height);
        {
            let page = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
            page.fill(&WHITE)?;
            let (top, rest) = page.split_vertically(caption_height);
            for (number, line) in caption.iter().enumerate() {
                top.draw_text(line, &TEXT.into(), (MARGIN as i32, line_top(number) as i32))?;
            }
            let columns = rest.split_evenly((1, panels.len()));
            for ((column, (title, curves)), legend) in columns.iter().zip(panels).zip(legends) {
                let (panel, below) = column.split_vertically(PANEL_HEIGHT);
                self.draw_panel(&panel, title, curves)?;
                legend.draw(&below)?;
            }
            page.present()?;
        }
        Ok(svg)
    }

    fn draw_panel(&self, area: &Area<'_>, title: &str, curves: &[Curve]) -> Drawn {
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
            .margin(MARGIN)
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
            .label_style(TEXT)
            .bold_line_style(BLACK.mix(0.12))
            .max_light_lines(0)
            .draw()?;
        for (number, curve) in curves.iter().enumerate() {
            let mut points = curve.points.clone();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let dot_size = if matches!(self.axis, Axis::Percentile) { 0 } else { 3 };
            chart.draw_series(LineSeries::new(points, curve_style(number)).point_size(dot_size))?;
        }
        Ok(())
    }
}

/// The names of a panel's curves, side by side, on as many lines as they need.
struct Legend<'a> {
    /// Each name, with the left end and the middle height of its entry.
    entries: Vec<(&'a str, (u32, u32))>,
}

impl<'a> Legend<'a> {
    fn new(curves: &'a [Curve]) -> Self {
        let (mut x, mut y) = (MARGIN, LINE_HEIGHT / 2);
        let place = |curve: &'a Curve| {
            let name_width = curve.name.chars().count() as u32 * CHARACTER_WIDTH;
            let width = SAMPLE_WIDTH + SAMPLE_GAP + name_width + MARGIN;
            if x > MARGIN && x + width > PANEL_WIDTH {
                (x, y) = (MARGIN, y + LINE_HEIGHT);
            }
            x += width;
            (curve.name.as_str(), (x - width, y))
        };
        Self { entries: curves.iter().map(place).collect() }
    }

    fn height(&self) -> u32 {
        self.entries.last().map_or(0, |&(_, (_, y))| y + LINE_HEIGHT)
    }

    fn draw(&self, area: &Area<'_>) -> Drawn {
        let text = TextStyle::from(TEXT).pos(Pos::new(HPos::Left, VPos::Center));
        for (number, &(name, (x, y))) in self.entries.iter().enumerate() {
            let at = |offset: u32| ((x + offset) as i32, y as i32);
            area.draw(&PathElement::new([at(0), at(SAMPLE_WIDTH)], curve_style(number)))?;
            area.draw_text(name, &text, at(SAMPLE_WIDTH + SAMPLE_GAP))?;
        }
        Ok(())
    }
}

fn curve_style(number: usize) -> ShapeStyle {
    COLOURS[number % COLOURS.len()].filled().stroke_width(2)
}

fn line_top(number: usize) -> u32 {
    MARGIN + number as u32 * LINE_HEIGHT
}

/// Breaks between words. A word that is longer than a line gets a line to itself.
fn wrap(text: &str, max_characters: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < max_characters => {
                line.extend([" ", word]);
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// Round numbers from below `lowest` to over twice `highest`, so that no curve touches the title.
fn ticks(lowest: f64, highest: f64) -> Vec<f64> {
    let steps: &[f64] = if highest / lowest < 1000.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decades = (0..16).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
    let all = Vec::from_iter(decades);
    let place = |value: f64| all.partition_point(|&tick| tick <= value);
    all[place(lowest) - 1..=place(highest * 2.0)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each text of the SVG, with its x and y.
    fn texts(svg: &str) -> Vec<(&str, u32, u32)> {
        let lines = svg.lines().zip(svg.lines().skip(1));
        let texts = lines.filter(|(tag, _)| tag.starts_with("<text"));
        texts.map(|(tag, text)| (text, attribute(tag, "x"), attribute(tag, "y"))).collect()
    }

    fn attribute(tag: &str, name: &str) -> u32 {
        let (_, rest) = tag.split_once(&format!(" {name}=\"")).unwrap();
        rest.split('"').next().unwrap().parse().unwrap()
    }

    #[test]
    fn the_caption_and_the_legend_stay_on_the_page_and_off_the_data() {
        let caption = "gets of 200 bytes ".repeat(12);
        for (panels, curves) in [(1, 1), (1, 9), (2, 6)] {
            let curve = |number| Curve {
                name: format!("server number {number}"),
                points: vec![(0.0, 9e5), (5.0, f64::from(number + 1)), (10.0, 1.0)],
            };
            let panel = |_| ("p99".into(), (0..curves).map(curve).collect());
            let plot = Plot { axis: Axis::Reactors, panels: (0..panels).map(panel).collect() };
            let svg = plot.svg(&caption).unwrap();
            let [width, height] = ["width", "height"].map(|name| attribute(&svg, name));
            // The grid spans all the space that data can take.
            let grid = svg.lines().filter(|line| line.starts_with("<line"));
            let grid = grid.flat_map(|line| ["y1", "y2"].map(|name| attribute(line, name)));
            let (top, bottom) = (grid.clone().min().unwrap(), grid.max().unwrap());

            let with = |part| texts(&svg).into_iter().filter(move |text| text.0.contains(part));
            let (lines, names) = (Vec::from_iter(with("bytes")), Vec::from_iter(with("server")));
            assert_eq!(Vec::from_iter(lines.iter().map(|line| line.0)).join(" "), caption.trim());
            assert!(lines.iter().all(|&(_, _, y)| y + LINE_HEIGHT < top), "{lines:?}");
            assert_eq!(names.len() as u32, panels * curves);
            assert!(names.iter().all(|&(_, _, y)| y > bottom + LINE_HEIGHT), "{names:?}");
            let right = |(text, x, _): (&str, u32, u32)| x + text.len() as u32 * CHARACTER_WIDTH;
            for &text in lines.iter().chain(&names) {
                assert!(right(text) <= width && text.2 + LINE_HEIGHT <= height, "{text:?}");
            }
            for pair in names.windows(2).filter(|pair| pair[0].2 == pair[1].2) {
                assert!(right(pair[0]) + SAMPLE_WIDTH < pair[1].1, "{pair:?}");
            }
        }
    }

    #[test]
    fn ticks_enclose_the_data() {
        assert_eq!(super::ticks(3156.0, 5296.0), [2e3, 5e3, 1e4, 2e4]);
        assert_eq!(super::ticks(1.0, 2000.0), [1.0, 10.0, 100.0, 1e3, 1e4]);
    }
}
