//! Prometheus's text format. Labels are the server's own, or come escaped from `stats`.

use std::fmt::{Display, Write};

use tessera_reactor::Histogram;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    /// By Prometheus's convention, a counter's name ends in `_total`.
    pub fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    /// Of the last family. `labels` is empty, or as in `a="1",b="2"`.
    pub fn sample(&mut self, labels: &str, value: impl Display) {
        self.line("", labels, value);
    }

    pub fn histogram(&mut self, name: &'static str, help: &str, histogram: &Histogram) {
        self.begin(name, help, "histogram");
        let bounds = Histogram::BOUNDS_US.iter().map(|&us| (us as f64 / 1e6).to_string());
        let mut so_far = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(histogram.counts) {
            so_far += count;
            self.line("_bucket", &format!("le=\"{bound}\""), so_far);
        }
        self.line("_sum", "", histogram.sum_ns as f64 / 1e9);
        self.line("_count", "", so_far);
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn begin(&mut self, name: &'static str, help: &str, kind: &str) -> &mut Self {
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.family = name;
        self
    }

    fn line(&mut self, suffix: &str, labels: &str, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        let _ = writeln!(self.text, "{}{suffix}{open}{labels}{close} {value}", self.family);
    }
}
