//! Aligned columns for a terminal. Every cell is made printable.

use std::io::{self, Write};

use gputrace_trace::labels;
use gputrace_trace::text::printable;
use gputrace_trace::text::shorten;
use unicode_width::UnicodeWidthStr;

use super::look::{FAINT, Look, PLAIN, TITLE};

/// The last column may be longer, as it pushes nothing aside.
const MAX_WIDTH: usize = 40;
const MAX_LAST_WIDTH: usize = 110;
/// To fit a terminal, no column of text is made narrower than this.
const LEAST_WIDTH: usize = 20;
const GAP: &str = "  ";

/// A column's place in the rows, and its width.
type Column = (usize, usize);

#[derive(serde::Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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
    pub fn write(&self, look: Look, output: &mut dyn Write) -> io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        writeln!(output)?;
        look.paragraph(TITLE, &self.title, output)?;
        for (number, block) in self
            .blocks(look.width.unwrap_or(usize::MAX))
            .iter()
            .enumerate()
        {
            if number > 0 {
                writeln!(output)?;
            }
            for (position, row) in self.rows.iter().enumerate() {
                let style = if position == 0 { FAINT } else { PLAIN };
                look.line(style, self.line(row, block).trim_end(), output)?;
            }
        }
        if self.left_out > 0 {
            look.line(FAINT, &format!("  … and {} more", self.left_out), output)?;
        }
        Ok(())
    }

    fn line(&self, row: &[String], columns: &[Column]) -> String {
        let cell = |&(column, width): &Column| {
            let cell = shorten(&row[column], width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            match self.is_number[column] {
                true => format!("{GAP}{padding}{cell}"),
                false => format!("{GAP}{cell}{padding}"),
            }
        };
        columns.iter().map(cell).collect()
    }

    /// The known columns, in blocks of at most `room`. Text is cut first. If that is not enough, the
    /// further columns go beneath, each block with the column that names the rows.
    fn blocks(&self, room: usize) -> Vec<Vec<Column>> {
        let is_known = |&column: &usize| {
            self.rows[1..]
                .iter()
                .any(|row| !matches!(&*row[column], "" | "-"))
        };
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let known = (0..self.is_number.len()).filter(is_known);
        let mut columns = Vec::from_iter(known.map(|column| (column, widest(column).unwrap_or(0))));
        let total = |columns: &[Column]| {
            columns
                .iter()
                .map(|(_, width)| width + GAP.len())
                .sum::<usize>()
        };
        let mut cut = columns.clone();
        while total(&cut) > room
            && let Some((_, width)) = (cut.iter_mut())
                .filter(|(column, width)| !self.is_number[*column] && *width > LEAST_WIDTH)
                .max_by_key(|(_, width)| *width)
        {
            *width -= 1;
        }
        if total(&cut) <= room {
            return vec![cut];
        }
        let half = (room / 2).saturating_sub(GAP.len()).max(LEAST_WIDTH);
        (columns.iter_mut()).for_each(|(_, width)| *width = half.min(*width));
        let name = columns
            .iter()
            .find(|(column, _)| !self.is_number[*column])
            .copied();
        let (mut blocks, mut block) = (Vec::new(), Vec::new());
        for column in columns {
            if total(&block) + total(&[column]) > room && block.len() > 1 {
                // A percentile is known by the column before it.
                let before = block.pop_if(|_| self.rows[0][column.0] == "p99");
                let name = name.filter(|name| name.0 < column.0 && Some(*name) != before);
                blocks.push(std::mem::replace(
                    &mut block,
                    name.into_iter().chain(before).collect(),
                ));
            }
            block.push(column);
        }
        blocks.push(block);
        blocks
    }
}
