//! A section's results, and their place in the docs.

use std::path::{Path, PathBuf};

use tessera_load::report::{Plot, Table};
use tessera_load::{Outcome, Series};

use crate::Result;

const PERFORMANCE: &str = "docs/performance.md";

pub struct Findings {
    blocks: Vec<Block>,
    plots: Vec<(&'static str, Plot)>,
    pub all_met: bool,
}

/// It replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`.
struct Block {
    page: &'static str,
    name: &'static str,
    table: Table,
    notes: Vec<String>,
}

impl Findings {
    pub fn new() -> Self {
        Self { blocks: Vec::new(), plots: Vec::new(), all_met: true }
    }

    /// Gives the target's cell.
    pub fn judge(&mut self, target: impl std::fmt::Display, is_met: bool) -> String {
        self.all_met &= is_met;
        format!("{target}: {}", if is_met { "met" } else { "**missed**" })
    }

    pub fn table(&mut self, name: &'static str, table: Table, notes: Vec<String>) {
        self.blocks.push(Block { page: PERFORMANCE, name, table, notes });
    }

    pub fn headline(&mut self, name: &'static str, table: Table) {
        self.blocks.push(Block { page: "README.md", name, table, notes: Vec::new() });
    }

    pub fn plot(&mut self, name: &'static str, plot: Plot) {
        self.plots.push((name, plot));
    }

    pub fn print(&self) {
        for Block { table, notes, .. } in self.blocks.iter().filter(|one| one.page == PERFORMANCE) {
            println!("{table}{}\n", notes.join("\n"));
        }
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
        for (name, plot) in &self.plots {
            plot.write(&in_project(&format!("docs/plots/{name}.svg")))?;
        }
        Ok(())
    }
}

/// How the host treated these rounds.
pub fn host_note<'a>(all: impl IntoIterator<Item = &'a Series>) -> String {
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
