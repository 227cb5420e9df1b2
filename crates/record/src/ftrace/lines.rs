//! Reads a capture line by line, in bounded memory.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use gputrace_trace::{Nanos, Time};

use super::event::{self, Event};
use super::line::{self, Header, Line};

/// An event fits a page of the ring buffer, so no longer line is one.
const MAX_LINE_BYTES: u64 = 1 << 16;
/// `trace_pipe` can print one CPU's event a little after a later one of another.
const MAX_DISORDER: Nanos = Nanos::millis(100);
/// Correlators place assumed switches just before a record, and take a time of 0 for none.
const EARLIEST: Time = Time(10);

pub enum Entry<'a> {
    /// Its time is later than that of every event before it.
    Event(Header<'a>, Event<'a>),
    UnknownEvent(Header<'a>, &'a str),
    Other(Line<'a>),
}

/// Calls `visit` with each line's number and meaning.
pub fn read(text: &mut dyn BufRead, mut visit: impl FnMut(u64, Entry) -> Result<()>) -> Result<()> {
    let (mut bytes, mut latest) = (Vec::new(), EARLIEST);
    for number in 1.. {
        bytes.clear();
        let length = (text.take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes))
            .with_context(|| format!("cannot read line {number}"))?;
        if length == 0 {
            break;
        }
        if length as u64 == MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
            text.skip_until(b'\n')?;
            visit(number, Entry::Other(Line::Unknown))?;
            continue;
        }
        let whole = String::from_utf8_lossy(&bytes);
        let line = whole.trim_start_matches('\u{feff}').trim_end();
        ensure!(
            number > 1 || !line.contains('\r'),
            "its lines end in carriage returns alone; convert it with `tr '\\r' '\\n'`"
        );
        let entry = match interpret(line, &mut latest) {
            // Whoever stops `cat trace_pipe` may get half a line.
            Err(_) if !whole.ends_with('\n') => Entry::Other(Line::Unknown),
            entry => entry.with_context(|| format!("line {number}"))?,
        };
        visit(number, entry)?;
    }
    Ok(())
}

fn interpret<'a>(line: &'a str, latest: &mut Time) -> Result<Entry<'a>> {
    let (mut header, body) = match line::parse(line) {
        Line::Event(header, body) => (header, body),
        other => return Ok(Entry::Other(other)),
    };
    ensure!(
        header.time + MAX_DISORDER > *latest,
        "its time is before that of an earlier line; import each capture on its own, in its own order"
    );
    // Microseconds are too coarse to order the events that share one, so each gets its own nanosecond.
    *latest = header.time.max(*latest + Nanos(1));
    header.time = *latest;
    let event = event::parse(body).map_err(|error| {
        anyhow::anyhow!(
            "cannot read this {}: {error}; mend the line or delete it",
            body.event
        )
    })?;
    Ok(match event {
        Some(event) => Entry::Event(header, event),
        None => Entry::UnknownEvent(header, body.event),
    })
}
