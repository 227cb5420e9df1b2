//! Imports ftrace's captures. Their events become the records that the eBPF programs would have sent,
//! and go through the same correlators as a live recording's.
//!
//! A capture is read twice, as a trace begins by saying what it holds.

mod event;
mod fields;
mod gaps;
mod input;
mod line;
mod lines;
mod notes;
mod records;
mod replay;
mod requests;
mod scheduler;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;
mod waits;

use anyhow::{Result, ensure};
use gputrace_trace::text::printable;
use gputrace_trace::{Nanos, Sink};

pub use self::event::{DriverEvent, Parser, Request, Stage};
pub use self::fields::Fields;
pub use self::input::{Capture, Input, Pass};
use self::{event::Kind, lines::Entry, replay::Replay, survey::Survey};

/// Bounds what one process's timer can make of a capture.
const MAX_TIMER_FRAMES: u64 = 1_000_000;

/// ftrace has no event for a present, so frames come only from these.
#[derive(Default)]
pub struct Options {
    /// A marker that contains this text ends a frame of its process.
    pub frame_marker: Option<String>,
    /// The length in nanoseconds of the frames that each process with jobs gets.
    pub frame_every: Option<Nanos>,
}

#[derive(Default)]
pub struct Imported {
    pub events: u64,
    pub jobs: u64,
    marked_frames: u64,
    /// What was skipped, and what the capture lacks.
    pub notes: Vec<String>,
}

pub fn import(capture: &dyn Capture, options: &Options, sink: &mut dyn Sink) -> Result<Imported> {
    let survey = Survey::of(capture)?;
    let length = survey.time.end - survey.time.start;
    ensure!(
        (options.frame_every).is_none_or(|every| length / every.max(Nanos(1)) <= MAX_TIMER_FRAMES),
        "that makes over {MAX_TIMER_FRAMES} frames of it; give a longer --frame-every"
    );
    let mut replay = Replay::begin(&survey, options, sink)?;
    let mut has_flags = false;
    capture.read(Pass::Flags, &mut |text| {
        lines::read(text, |_, entry| {
            if let Entry::Event(header, _) = &entry {
                has_flags |= header.in_interrupt.is_some();
                ensure!(
                    survey.time.contains(&header.time),
                    "it changed while it was read; import a copy"
                );
            }
            replay.add(entry)
        })
    })?;
    let mut imported = replay.finish(notes::notes(&survey, has_flags))?;
    if let Some(marker) = &options.frame_marker {
        ensure!(
            imported.marked_frames > 0,
            "none of its markers contains `{}`; `gputrace report` lists them after an import without --frame-marker",
            printable(marker)
        );
    }
    imported.events = survey.events;
    if options.frame_marker.is_none() && options.frame_every.is_none() {
        let how = match survey.has(Kind::Marker) {
            true => "--frame-marker TEXT or --frame-every 100ms",
            false => "--frame-every 100ms",
        };
        (imported.notes).push(format!(
            "ftrace has no frames; for `why`, import with {how}"
        ));
    }
    Ok(imported)
}
