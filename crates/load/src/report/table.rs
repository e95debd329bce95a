use std::fmt;

/// The first row is the heading.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(heading: impl IntoIterator<Item: ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.push(heading);
        table
    }

    pub fn push(&mut self, row: impl IntoIterator<Item: ToString>) {
        self.0.push(row.into_iter().map(|cell| cell.to_string()).collect());
    }

    pub fn markdown(&self) -> String {
        let rule = vec!["---".to_string(); self.0[0].len()];
        let rows = [&self.0[0], &rule].into_iter().chain(&self.0[1..]);
        rows.map(|row| format!("| {} |\n", row.join(" | "))).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.0.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        for row in &self.0 {
            for (column, cell) in row.iter().enumerate() {
                match (column, width(column)) {
                    (0, width) => write!(f, "{cell:<width$}")?,
                    (_, width) => write!(f, "  {cell:>width$}")?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
