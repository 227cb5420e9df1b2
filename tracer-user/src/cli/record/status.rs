//! What the user is told during a recording, and after it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gputrace_analysis::why::Tally;
use gputrace_record::pipeline::Progress;
use gputrace_record::tracer::Outcome;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

use super::selection::Selection;
use crate::cli::{is_verbose, say};

/// Drawn only on a terminal, and not on the target's: each redrawing erases the line that the cursor
/// is on, which may be a prompt or what the user has typed.
pub struct StatusLine {
    line: ProgressBar,
    progress: Arc<Progress>,
    written: Arc<AtomicU64>,
}

impl StatusLine {
    pub fn new(
        selection: &Selection,
        has_command: bool,
        progress: Arc<Progress>,
        written: Arc<AtomicU64>,
    ) -> Self {
        say(format!("recording {selection}; Ctrl-C stops"));
        let line = match has_command || selection.shares_terminal() {
            true => ProgressBar::hidden(),
            false => ProgressBar::new_spinner(),
        };
        line.set_style(
            ProgressStyle::with_template("{elapsed_precise}  {wide_msg}")
                .expect("the template is valid"),
        );
        Self {
            line,
            progress,
            written,
        }
    }

    pub fn say(&self, message: &str) {
        self.line.suspend(|| say(message));
    }

    pub fn update(&self) {
        let (events, written) = (
            self.progress.events.load(Relaxed),
            self.written.load(Relaxed),
        );
        let lost = HumanCount(self.progress.lost());
        self.line.set_message(format!(
            "{} events  {} written  {lost} lost",
            HumanCount(events),
            HumanBytes(written)
        ));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}

fn with_prefix<'a>(
    stats: &'a BTreeMap<String, u64>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a str, u64)> {
    stats
        .iter()
        .filter_map(move |(name, &count)| Some((name.strip_prefix(prefix)?, count)))
}

/// The file, the frames, any loss, and the next command.
pub fn summarise(outcome: &Outcome, written: u64, path: &Path, tally: &Tally) {
    let file = Some(path)
        .filter(|path| *path != "-" && path.is_file())
        .map(Path::display);
    let stats = &outcome.stats;
    let count = |name: &str| HumanCount(stats.get(name).copied().unwrap_or(0));
    say(format!(
        "wrote {}{} for {:.2} s: {} GPU jobs, {} GPU waits, {} samples, {} scheduling events",
        file.as_ref()
            .map_or(String::new(), |file| format!("{file}, ")),
        HumanBytes(written),
        outcome.duration.as_secs_f64(),
        count("items.jobs"),
        count("items.waits"),
        count("items.samples"),
        count("received.sched"),
    ));
    tally.sentences().iter().for_each(say);
    for (class, lost) in with_prefix(stats, "lost.") {
        let (lost, sent, received) = (
            HumanCount(lost),
            count(&format!("sent.{class}")),
            count(&format!("received.{class}")),
        );
        say(match sent.0 {
            0 => format!("lost {class}: {lost}"),
            _ => format!(
                "lost {class}: {sent} sent = {received} received + {lost} lost; if a ring was full, raise --ring-size"
            ),
        });
    }
    if with_prefix(stats, "lost.").next().is_none() {
        say("nothing was lost");
    }
    outcome.gaps.iter().for_each(say);
    outcome.unnamed_files.advice().into_iter().for_each(say);
    if is_verbose() {
        say_details(outcome);
    }
    match (file, &tally.worst) {
        (None, _) => {}
        (Some(file), Some(_)) => say(format!(
            "next: `gputrace why {file}`, or `gputrace open {file}` for the worst frame"
        )),
        (Some(file), None) => say(format!(
            "next: `gputrace report {file}` or `gputrace open {file}`"
        )),
    }
}

fn say_details(outcome: &Outcome) {
    let reasons: Vec<_> = with_prefix(&outcome.stats, "unresolved.")
        .map(|(reason, count)| format!("{} ({reason})", HumanCount(count)))
        .collect();
    if !reasons.is_empty() {
        say(format!(
            "stack frames without a name: {}",
            reasons.join(", ")
        ));
    }
    if !outcome.silent_hooks.is_empty() {
        say(format!(
            "attached but never fired: {}",
            outcome.silent_hooks.join(", ")
        ));
    }
}
