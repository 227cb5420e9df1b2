//! Intervals on standard output, as text or as JSON.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::Watch;
use super::table::{self, Column, Table, number};
use super::view::View;

const WIDTH: usize = 132;

pub async fn run(watch: &mut Watch, json: bool) -> Result<()> {
    while let Some(interval) = watch.next().await? {
        let mut bytes = Vec::new();
        if json {
            serde_json::to_writer(&mut bytes, &interval)?;
            bytes.push(b'\n');
        } else {
            write(
                &View::new(&interval),
                watch.shows_every_process(),
                &mut bytes,
            )?;
        }
        // On a thread, so that a signal is heard while a reader is not reading.
        let (done, written) = oneshot::channel();
        std::thread::spawn(move || done.send(io::stdout().write_all(&bytes)));
        tokio::select! {
            () = watch.interrupted() => break,
            outcome = written => match outcome? {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                outcome => outcome.context("cannot write to standard output")?,
            },
        }
    }
    Ok(())
}

fn write(view: &View, every_process: bool, out: &mut impl Write) -> io::Result<()> {
    let time = humantime::format_rfc3339_seconds(view.time);
    write!(out, "{time}  {:.2} s", view.seconds)?;
    match view.losses() {
        Some(losses) => writeln!(out, "  {losses}")?,
        None => writeln!(out)?,
    }
    (view.probe_notes.iter()).try_for_each(|note| writeln!(out, "{note}"))?;
    for (index, gpu) in view.gpus.iter().enumerate() {
        let title = format!("GPU {index}  {}  {}  {}", gpu.name, gpu.driver, gpu.bus_id);
        writeln!(out, "{title}")?;
        let busy = gpu.busy.map(|busy| ("busy", busy));
        let engines = gpu.engines.iter().map(|(name, busy)| (&**name, *busy));
        let loads = busy.into_iter().chain(engines);
        let loads = loads.map(|(name, busy)| format!("{name} {}%", number(busy)));
        let memory = table::memory(gpu).into_iter();
        let memory = memory.map(|(label, _, amount)| format!("{label} {amount}"));
        let parts: Vec<_> = loads.chain(memory).chain(table::sensors(gpu)).collect();
        if !parts.is_empty() {
            writeln!(out, "  {}", parts.join("  "))?;
        }
    }
    let frame_columns = view.frame_columns();
    let width = if view.traced { WIDTH } else { 95 } + 7 * frame_columns.len();
    let table = Table::new(width, view.traced, frame_columns);
    let shown = view.processes.iter();
    let mut shown: Vec<_> = shown.filter(|p| every_process || p.uses_gpu).collect();
    shown.sort_by(|left, right| Column::Gpu.compare(left, right));
    let rows = shown.into_iter().map(|process| table.row(process));
    for cells in std::iter::once(table.header()).chain(rows) {
        let line: String = cells.into_iter().map(|(_, text)| text).collect();
        writeln!(out, "{line}")?;
    }
    for process in &view.processes {
        if let Some(frames) = &process.frames {
            writeln!(
                out,
                "Frames of {} ({}): {frames}",
                process.name, process.pid
            )?;
        }
    }
    writeln!(out, "{}", view.scopes)
}
