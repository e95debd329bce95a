//! A section's results. The docs get its figures, and the terminal gets its targets as well.

use std::path::{Path, PathBuf};

use tessera_load::report::{Plot, Table};
use tessera_load::{Outcome, Series};

use crate::Result;

const PERFORMANCE: &str = "docs/performance.md";

#[derive(Default)]
pub struct Report {
    blocks: Vec<Block>,
    plots: Vec<PlotFile>,
    remarks: Vec<String>,
    /// Each target, and whether it was met.
    targets: Vec<(String, bool)>,
}

/// It replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`.
struct Block {
    page: &'static str,
    name: &'static str,
    table: Table,
    notes: Vec<String>,
}

struct PlotFile {
    name: &'static str,
    caption: String,
    plot: Plot,
}

impl Report {
    /// The notes are sentences with further figures, which are listed below the table.
    pub fn table(&mut self, name: &'static str, table: Table, notes: Vec<String>) {
        self.blocks.push(Block { page: PERFORMANCE, name, table, notes });
    }

    pub fn readme_table(&mut self, name: &'static str, table: Table) {
        self.blocks.push(Block { page: "README.md", name, table, notes: Vec::new() });
    }

    /// The caption names the workload.
    pub fn plot(&mut self, name: &'static str, caption: String, plot: Plot) {
        self.plots.push(PlotFile { name, caption, plot });
    }

    /// A remark on how the run went. It is printed, and stays out of the docs.
    pub fn remark(&mut self, remark: String) {
        self.remarks.push(remark);
    }

    /// It is printed with its verdict, and stays out of the docs.
    pub fn target(&mut self, target: impl Into<String>, is_met: bool) {
        self.targets.push((target.into(), is_met));
    }

    pub fn meets_all_targets(&self) -> bool {
        self.targets.iter().all(|&(_, is_met)| is_met)
    }

    pub fn print(&self) {
        for Block { table, notes, .. } in self.blocks.iter().filter(|one| one.page == PERFORMANCE) {
            println!("{table}");
            notes.iter().for_each(|note| println!("{note}"));
        }
        self.remarks.iter().for_each(|remark| println!("{remark}"));
        for (target, is_met) in &self.targets {
            println!("Target {:7} {target}", if *is_met { "met:" } else { "MISSED:" });
        }
        println!();
    }

    pub fn write(&self) -> Result<()> {
        for Block { page, name, table, notes } in &self.blocks {
            let (start, end) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
            let text = std::fs::read_to_string(in_project(page))?;
            let parts = text.split_once(&start).zip(text.split_once(&end));
            let ((before, _), (_, after)) =
                parts.ok_or(format!("{page} has no place for {name}"))?;
            let notes: String = notes.iter().map(|note| format!("- {note}\n")).collect();
            let block = format!("{}\n{notes}", table.markdown());
            let text = format!("{before}{start}\n{}\n\n{end}{after}", block.trim_end());
            std::fs::write(in_project(page), text)?;
        }
        for PlotFile { name, caption, plot } in &self.plots {
            plot.write_with_caption(&in_project(&format!("docs/plots/{name}.svg")), caption)?;
        }
        Ok(())
    }
}

/// Says how many of these rounds the host disturbed.
pub fn describe_rounds<'a>(all: impl IntoIterator<Item = &'a Series>) -> String {
    let (mut kept, mut disturbed, mut dropped) = (0, 0, 0);
    for series in all {
        kept += series.rounds.len();
        disturbed += series.count(Outcome::is_disturbed);
        dropped += series.dropped;
    }
    format!(
        "Rounds: {kept} kept, of which {disturbed} lost over 1% to the host; {dropped} dropped."
    )
}

pub fn list(figures: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(figures.into_iter().map(|figure| figure.to_string())).join(", ")
}

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
