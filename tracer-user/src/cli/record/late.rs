//! Names that a runtime wrote after their frames were stored, as the JVM does when it exits. The
//! trace is written again with them.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use gputrace_record::tracer::Outcome;
use gputrace_stacks::descriptor_path;
use gputrace_trace::perfetto::Reader;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::cli::symbolize::rewrite;

/// A second handle on the output, if it is a file that will hold the trace and nothing else.
pub fn rewritable(mut output: &File) -> Option<File> {
    let flags = OFlag::from_bits_retain(fcntl(output, FcntlArg::F_GETFL).ok()?);
    let is_empty = output
        .metadata()
        .is_ok_and(|file| file.is_file() && file.len() == 0);
    (is_empty && output.stream_position().ok()? == 0 && !flags.contains(OFlag::O_APPEND))
        .then(|| output.try_clone().ok())?
}

/// `None` stands for a trace that cannot be rewritten. `written` is the bytes of them all.
pub fn add_names(
    mut traces: impl Iterator<Item = Option<File>>,
    outcome: &mut Outcome,
    written: &AtomicU64,
) -> Result<()> {
    if outcome.late_names.is_empty() {
        return Ok(());
    }
    traces.try_for_each(|trace| {
        let trace = trace.context("a pipe cannot take them; record with -o FILE")?;
        add_to(trace, outcome, written)
    })
}

/// It is changed in place, as the tracer may no longer make files in its folder; but only once the
/// new one is complete and has room.
fn add_to(mut trace: File, outcome: &mut Outcome, written: &AtomicU64) -> Result<()> {
    let mut named = File::from(memfd_create("gputrace", MFdFlags::MFD_CLOEXEC)?);
    let reader = Reader::new(BufReader::new(File::open(descriptor_path(&trace))?))?;
    let tally = rewrite(
        reader,
        true,
        |item| outcome.late_names.name_stacks(item),
        &named,
    )?;
    let (size, before) = (named.stream_position()?, trace.metadata()?.len());
    if let Err(error) = nix::fcntl::posix_fallocate(&trace, 0, size.try_into()?) {
        trace.set_len(before)?;
        return Err(error.into());
    }
    named.rewind()?;
    trace.rewind()?;
    io::copy(&mut named, &mut trace)?;
    trace.set_len(size)?;
    tally.update(&mut outcome.stats);
    written.fetch_add(size.wrapping_sub(before), Relaxed);
    Ok(())
}
