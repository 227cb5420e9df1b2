//! Aligned columns for a terminal. Every cell is made printable.

use std::io::{self, Write};

use gputrace_trace::labels;
use gputrace_trace::text::printable;
use gputrace_trace::text::shorten;
use unicode_width::UnicodeWidthStr;

/// The last column may be longer, as it pushes nothing aside.
const MAX_WIDTH: usize = 40;
const MAX_LAST_WIDTH: usize = 110;

#[derive(serde::Serialize)]
pub struct Table {
    title: String,
    is_number: Vec<bool>,
    /// The headings come first.
    rows: Vec<Vec<String>>,
    left_out: usize,
}

impl Table {
    /// A heading that starts with `>` is of a column aligned to the right.
    pub fn new(title: impl Into<String>, headings: &[&str]) -> Self {
        Self {
            title: title.into(),
            is_number: headings
                .iter()
                .map(|heading| heading.starts_with('>'))
                .collect(),
            rows: vec![
                headings
                    .iter()
                    .map(|heading| heading.trim_start_matches('>').into())
                    .collect(),
            ],
            left_out: 0,
        }
    }

    /// Adds the first `limit` rows, and counts the rest.
    pub fn rows<const N: usize>(
        mut self,
        limit: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let mut rows = rows.into_iter();
        let shown = Vec::from_iter(rows.by_ref().take(limit));
        let last = Vec::from_iter(shown.iter().map(|row| printable(&row[N - 1])));
        let last = self.last_column(&Vec::from_iter(last.iter().map(|cell| &**cell)));
        for (row, last) in shown.iter().zip(last) {
            let cells = row[..N - 1].iter();
            let cells = cells.map(|cell| shorten(&printable(cell), MAX_WIDTH).into_owned());
            self.rows.push(cells.chain([last]).collect());
        }
        self.left_out += rows.count();
        self
    }

    /// Functions and stacks are shortened as such, and so that different ones stay different.
    fn last_column(&self, cells: &[&str]) -> Vec<String> {
        match self.rows[0].last().map(String::as_str) {
            Some("function" | "kernel") => labels::functions(cells, MAX_LAST_WIDTH),
            Some("function < caller") => labels::stacks(cells, MAX_LAST_WIDTH / 2),
            // A probed function or a scope may have a C++ or Rust name too.
            _ => {
                let labelled = cells.iter().zip(labels::functions(cells, MAX_LAST_WIDTH));
                let cell = |(cell, label): (&&str, String)| match cell.width() > MAX_LAST_WIDTH
                    && cell.contains("::")
                {
                    true => label,
                    false => shorten(cell, MAX_LAST_WIDTH).into(),
                };
                labelled.map(cell).collect()
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// Writes nothing if there are no rows, and leaves out columns in which nothing is known.
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        writeln!(output, "\n{}", printable(&self.title))?;
        let columns: Vec<(usize, usize)> = (0..self.is_number.len())
            .filter(|&column| {
                self.rows[1..]
                    .iter()
                    .any(|row| !matches!(&*row[column], "" | "-"))
            })
            .map(|column| {
                (
                    column,
                    self.rows
                        .iter()
                        .map(|row| row[column].width())
                        .max()
                        .unwrap_or(0),
                )
            })
            .collect();
        for row in &self.rows {
            let mut line = String::new();
            for &(column, width) in &columns {
                let (cell, padding) = (&*row[column], " ".repeat(width - row[column].width()));
                line.extend(match self.is_number[column] {
                    true => ["  ", &padding, cell],
                    false => ["  ", cell, &padding],
                });
            }
            writeln!(output, "{}", line.trim_end())?;
        }
        if self.left_out > 0 {
            writeln!(output, "  … and {} more", self.left_out)?;
        }
        Ok(())
    }
}
