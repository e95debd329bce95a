//! The report for people, in plain ASCII so that it survives a ticket.

use crate::model::Server;
use crate::panels::{self, Panel};

/// The JSON has the rest.
const MAX_KEYS: usize = 10;

pub fn text(servers: &[Server]) -> String {
    Vec::from_iter(servers.iter().map(one)).join("\n")
}

fn one(server: &Server) -> String {
    let mut out = format!("== {}", server.name);
    if server.name != server.address {
        out += &format!(" ({})", server.address);
    }
    if let Some(error) = &server.error {
        return out + &format!("\nThe server could not be read: {error}.\n");
    }
    out += &format!("\n{}\n", panels::facts(server).join(", "));
    let mut keys =
        [panels::hot_keys_by_bytes, panels::hot_keys, panels::big_keys].map(|panel| panel(server));
    keys.iter_mut().for_each(|panel| panel.rows.truncate(MAX_KEYS));
    let all = [panels::traffic(server), panels::prefixes(server), panels::sizing(server)]
        .into_iter()
        .chain(keys)
        .chain([panels::namespaces(server), panels::reactors(server)])
        .chain(server.flash.as_ref().map(panels::flash));
    all.fold(out, |out, panel| out + &section(&panel))
}

fn section(panel: &Panel) -> String {
    let widths = panel.widths();
    let align = |cells: Vec<&str>| {
        let cells = cells.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column == 0 { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    let rows = panel.rows.iter().map(|row| align(row.cells.iter().map(String::as_str).collect()));
    let lines = (panel.answer.clone().into_iter())
        .chain([align(panel.columns.into())])
        .chain(rows)
        .chain(panel.note.clone())
        .filter(|line| !line.is_empty());
    lines.fold(format!("\n{}\n", panel.title), |out, line| out + "  " + &line + "\n")
}
