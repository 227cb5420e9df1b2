//! Aligned columns for a terminal. Every cell is made printable.

use std::io::{self, Write};

use gputrace_trace::labels;
use gputrace_trace::text::printable;
use gputrace_trace::text::shorten;
use gputrace_trace::units::duration;
use unicode_width::UnicodeWidthStr;

use super::look::{FAINT, Look, PLAIN, TITLE};
use crate::summary::snapshot::Percentiles;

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

/// A table that is being given its columns, with the item of each row.
pub struct Columns<T> {
    table: Table,
    items: Vec<T>,
}

impl<T: Copy> Columns<T> {
    /// A heading that starts with `>` is of a column aligned to the right.
    pub fn column(mut self, heading: &str, cell: impl FnMut(T) -> String) -> Self {
        let cells = self.items.iter().copied().map(cell);
        let cells = cells.map(|cell| shorten(&printable(&cell), MAX_WIDTH).into());
        self.table.push_column(heading, cells);
        self
    }

    /// Two columns: the median under `heading`, and the 99th percentile.
    pub fn spread(self, heading: &str, times: impl Fn(T) -> Option<Percentiles>) -> Self {
        self.column(heading, |item| p50(times(item)))
            .column(">p99", |item| p99(times(item)))
    }

    /// Functions and stacks are shortened as such, and so that different ones stay different.
    pub fn last_column(mut self, heading: &str, cell: impl Fn(T) -> String) -> Table {
        let cells = self.items.into_iter().map(cell);
        let cells = Vec::from_iter(cells.map(|cell| printable(&cell).into_owned()));
        let cells = Vec::from_iter(cells.iter().map(String::as_str));
        let labels = match heading {
            "function" | "kernel" => labels::functions(&cells, MAX_LAST_WIDTH),
            "function < caller" => labels::stacks(&cells, MAX_LAST_WIDTH / 2),
            // A probed function or a scope may have a C++ or Rust name too.
            _ => {
                let is_function = |cell: &str| cell.width() > MAX_LAST_WIDTH && cell.contains("::");
                let labelled = cells.iter().zip(labels::functions(&cells, MAX_LAST_WIDTH));
                Vec::from_iter(labelled.map(|(cell, label)| match is_function(cell) {
                    true => label,
                    false => shorten(cell, MAX_LAST_WIDTH).into(),
                }))
            }
        };
        self.table.push_column(heading, labels.into_iter());
        self.table
    }
}

pub fn p50(times: Option<Percentiles>) -> String {
    duration(times.map(|times| times.p50_ns))
}

pub fn p99(times: Option<Percentiles>) -> String {
    duration(times.map(|times| times.p99_ns))
}

/// The text, or else an empty cell.
pub fn shown_if(is_shown: bool, text: &str) -> String {
    if is_shown { text } else { "" }.into()
}

impl Table {
    /// Begins a table with a row for each of the first `limit` items, and counts the rest.
    pub fn of<T>(title: &str, limit: usize, items: impl IntoIterator<Item = T>) -> Columns<T> {
        let mut rest = items.into_iter();
        let items = Vec::from_iter(rest.by_ref().take(limit));
        let table = Self {
            title: title.into(),
            is_number: Vec::new(),
            rows: vec![Vec::new(); 1 + items.len()],
            left_out: rest.count(),
        };
        Columns { table, items }
    }

    fn push_column(&mut self, heading: &str, cells: impl Iterator<Item = String>) {
        self.is_number.push(heading.starts_with('>'));
        let cells = std::iter::once(heading.trim_start_matches('>').into()).chain(cells);
        (self.rows.iter_mut().zip(cells)).for_each(|(row, cell)| row.push(cell));
    }

    /// Adds the rows of a table with the same columns.
    pub fn join(mut self, other: Self) -> Self {
        self.rows.extend(other.rows.into_iter().skip(1));
        self.left_out += other.left_out;
        self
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
