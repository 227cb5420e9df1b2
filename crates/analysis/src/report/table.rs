//! Aligned columns for a terminal. Every cell is made printable.

use std::io::{self, Write};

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
        for row in rows.by_ref().take(limit) {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                shorten(
                    &printable(cell),
                    if column + 1 == N {
                        MAX_LAST_WIDTH
                    } else {
                        MAX_WIDTH
                    },
                )
                .into_owned()
            });
            self.rows.push(cells.collect());
        }
        self.left_out += rows.count();
        self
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
