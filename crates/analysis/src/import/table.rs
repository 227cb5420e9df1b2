//! A CSV file whose columns are found by name. Every error names its line.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};
use gputrace_trace::Time;
use gputrace_trace::text::shorten;

use super::kinds::Foreign;
use super::rows::LATEST;

/// Templates make kernel names long, but not this long.
const MAX_ROW_BYTES: usize = 1 << 20;
const MAX_COLUMNS: usize = 1024;
const AS_WRITTEN: &str = "give the file as rocprofv3 wrote it";

pub struct Table<R> {
    reader: csv::Reader<Lines<R>>,
    names: Vec<String>,
    row: ByteRecord,
}

/// Hands out a line at a time, and counts them. The csv crate's own count is one short after a
/// CRLF or an empty line.
struct Lines<R> {
    input: R,
    line: u64,
    at_start: bool,
    /// What is left of the row's limit.
    room: usize,
}

impl<R: BufRead> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ready = self.input.fill_buf()?;
        let ready = &ready[..ready.len().min(buffer.len()).min(self.room)];
        let length = memchr::memchr(b'\n', ready).map_or(ready.len(), |end| end + 1);
        buffer[..length].copy_from_slice(&ready[..length]);
        if let Some(&last) = buffer[..length].last() {
            self.line += u64::from(std::mem::replace(&mut self.at_start, last == b'\n'));
        }
        self.input.consume(length);
        self.room -= length;
        Ok(length)
    }
}

/// Returns how many lines stood above the header, and what separates its columns. Every table has
/// a column whose name ends in `_Id`.
fn skip_to_header(input: &mut impl BufRead) -> io::Result<(u64, u8)> {
    let mut skipped = 0;
    for (index, line) in input.fill_buf()?.split(|&byte| byte == b'\n').enumerate() {
        let count = |mark: &u8| memchr::memchr_iter(*mark, line).count();
        let delimiter = b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',');
        if count(&delimiter) > 1 && line.windows(3).any(|end| end.eq_ignore_ascii_case(b"_id")) {
            input.consume(skipped);
            return Ok((index as u64, delimiter));
        }
        skipped += line.len() + 1;
    }
    Ok((0, b','))
}

#[derive(Clone, Copy)]
pub struct Column(usize);

impl<R: BufRead> Table<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let (titles, delimiter) = skip_to_header(&mut input)?;
        let mut table = Self {
            reader: (ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .delimiter(delimiter))
            .from_reader(Lines {
                input,
                line: titles,
                at_start: true,
                room: 0,
            }),
            names: Vec::new(),
            row: ByteRecord::new(),
        };
        ensure!(table.read()?, "the file is empty; {AS_WRITTEN}");
        let header = str::from_utf8(table.row.as_slice()).unwrap_or("\0");
        ensure!(
            !header.contains('\0'),
            Foreign("not UTF-8 text, nor any other format that gputrace knows")
        );
        ensure!(
            table.row.len() <= MAX_COLUMNS,
            "it has over {MAX_COLUMNS} columns; {AS_WRITTEN}"
        );
        let name = |cell| String::from_utf8_lossy(cell).trim().to_owned();
        table.names = table.row.iter().map(name).collect();
        Ok(table)
    }

    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let found = self.read()?;
        ensure!(
            !found || self.row.len() == self.names.len(),
            "line {}: it has {} cells and the header {}; if the file was cut short, delete the line",
            self.line(),
            self.row.len(),
            self.names.len()
        );
        Ok(found)
    }

    fn read(&mut self) -> Result<bool> {
        loop {
            self.reader.get_mut().room = MAX_ROW_BYTES;
            let found = self.reader.read_byte_record(&mut self.row)?;
            ensure!(
                self.reader.get_ref().room > 0,
                "line {}: the row is over 1 MiB long; look for a quote that is not closed",
                self.line()
            );
            if !found || !self.row.as_slice().trim_ascii().is_empty() {
                return Ok(found);
            }
        }
    }

    /// The line on which the row ends.
    pub fn line(&self) -> u64 {
        self.reader.get_ref().line
    }

    pub fn find(&self, name: &str) -> Result<Option<Column>> {
        let mut found = (0..self.names.len()).filter(|&n| self.names[n].eq_ignore_ascii_case(name));
        let first = found.next();
        ensure!(
            found.next().is_none(),
            "two columns are named {name}; {AS_WRITTEN}"
        );
        Ok(first.map(Column))
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn column(&self, name: &str) -> Result<Column> {
        self.find(name)?
            .with_context(|| format!("the column {name} is missing; {AS_WRITTEN}"))
    }

    pub fn bad(&self, column: Column, problem: &str) -> anyhow::Error {
        let cell = String::from_utf8_lossy(&self.row[column.0]);
        let cell = shorten(&cell, 40);
        let (line, name) = (self.line(), &self.names[column.0]);
        anyhow!("line {line}: {name} is `{cell}`, {problem}; {AS_WRITTEN}")
    }

    /// A program may give its ranges names that are not UTF-8.
    pub fn text(&self, column: Column) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.row[column.0].trim_ascii())
    }

    pub fn integer<T: TryFrom<u64>>(&self, column: Column) -> Result<T> {
        let number: u64 = (self.text(column).parse().ok())
            .ok_or_else(|| self.bad(column, "which is not a whole number"))?;
        T::try_from(number).map_err(|_| self.bad(column, "which is too large"))
    }

    pub fn optional<T: TryFrom<u64>>(&self, column: Option<Column>) -> Result<Option<T>> {
        column.map(|column| self.integer(column)).transpose()
    }

    pub fn number(&self, column: Column) -> Result<f64> {
        (self.text(column).parse().ok()).ok_or_else(|| self.bad(column, "which is not a number"))
    }

    pub fn time(&self, [start, end]: [Column; 2]) -> Result<Range<Time>> {
        let time = Time(self.integer(start)?)..Time(self.integer(end)?);
        if time.end < time.start {
            bail!(self.bad(end, "which is before its start"));
        }
        if time.end > LATEST {
            bail!(self.bad(end, "which is too large"));
        }
        Ok(time)
    }
}
