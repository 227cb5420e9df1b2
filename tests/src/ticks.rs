//! Compares a trace with the own record of `tests/workloads/probes/ticks.c`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{compile, query_clean};

/// The program, and the library whose `eglSwapBuffers` it calls.
pub fn ticks_program() -> [PathBuf; 2] {
    [
        compile("ticks", &["probes/ticks.c"], &[]),
        compile("libswap.so", &["frames/swap.c"], &["-shared", "-fPIC"]),
    ]
}

/// What became of the calls that the program made during the recording.
#[derive(Debug)]
pub struct Ticks {
    pub recorded: usize,
    /// Not recorded, and inside a marked loss.
    pub lost: usize,
}

/// Panics if a call is neither a slice of `category` nor inside a loss of `class`, or is two slices.
pub fn check_ticks(trace: &Path, printed: &str, category: &str, class: &str) -> Result<Ticks> {
    // A frame ends with its present.
    let time = if category == "frame" {
        "ts + dur"
    } else {
        "ts"
    };
    let tables = query_clean(
        trace,
        &[
            &format!("select {time} from slice where category = '{category}'"),
            &format!("select ts, ts + dur from slice where name = 'lost {class}'"),
            "select trace_start(), trace_end()",
        ],
    )?;
    let (seen, losses): (Vec<(u64,)>, Vec<(u64, u64)>) = (tables[0].rows(), tables[1].rows());
    let (start, end): (u64, u64) = tables[2].row();
    let calls = printed.lines().filter_map(|line| {
        let (before, after) = line.split_once(' ')?;
        Some((before.parse::<u64>().ok()?, after.parse::<u64>().ok()?))
    });
    // The hooks open a moment after the first time in the trace, and shut before its last.
    let mut calls = Vec::from_iter(calls.filter(|call| start < call.0 && call.1 < end));
    let is_seen = |call: &(u64, u64)| seen.iter().any(|time| (call.0..=call.1).contains(&time.0));
    let last_seen = calls.iter().rposition(is_seen).map_or(0, |index| index + 1);
    calls.truncate(last_seen);
    let mut ticks = Ticks {
        recorded: 0,
        lost: 0,
    };
    for (index, &(before, after)) in calls.iter().enumerate() {
        let slices = seen
            .iter()
            .filter(|time| (before..=after).contains(&time.0));
        match slices.count() {
            1 => ticks.recorded += 1,
            0 if losses
                .iter()
                .any(|loss| loss.0 <= after && before <= loss.1) =>
            {
                ticks.lost += 1
            }
            0 if index == 0 && before < start + 1_000_000 => {}
            count => panic!("call {index}, at {before}, is {count} slices; losses: {losses:?}"),
        }
    }
    Ok(ticks)
}
