//! Explanations for people and for programs. Each view takes them one at a time, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use gputrace_trace::text::printable;
use gputrace_trace::units::milliseconds;
use serde_json::json;

use super::{Cause, Explanation};

/// Rises only when a field is removed or changes its meaning.
const JSON_VERSION: u32 = 1;
/// For each cause, the culprits that are shown and those that are told apart.
const SHOWN_CULPRITS: usize = 3;
const MAX_CULPRITS: usize = 1024;
const SHOWN_FRAMES: usize = 8;

#[derive(Default)]
pub struct Totals {
    pub frames: u64,
    pub last_index: u64,
    pub late: u64,
    /// False for a file that was cut.
    pub complete: bool,
    /// As [`crate::report::gaps`].
    pub gaps: Vec<String>,
}

pub trait View {
    fn frame(&mut self, frame: Explanation, output: &mut dyn Write) -> io::Result<()>;

    fn finish(&mut self, _: &Totals, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

fn owner(frame: &Explanation) -> String {
    let label = format!("{} (pid {})", frame.process, frame.frame.thread.pid);
    printable(label.trim_start()).into()
}

fn stack_names(frame: &Explanation) -> Vec<String> {
    let stack = frame.verdict.iter().flat_map(|verdict| &verdict.stack);
    let frames = stack.flat_map(|stack| stack.frames());
    frames.map(|frame| frame.name().into()).collect()
}

#[derive(Default)]
pub struct Json {
    begun: bool,
}

impl View for Json {
    fn frame(&mut self, frame: Explanation, output: &mut dyn Write) -> io::Result<()> {
        let verdict = frame.verdict.as_ref();
        let object = json!({
            "pid": frame.frame.thread.pid,
            "process": *frame.process,
            "index": frame.frame.index,
            "start_ns": frame.frame.start,
            "duration_ns": frame.frame.duration(),
            "usual_ns": frame.usual_ns,
            "cause": verdict.map(|verdict| verdict.cause),
            "culprit": verdict.map(|verdict| &verdict.culprit),
            "excess_ns": verdict.map(|verdict| verdict.excess_ns),
            "explanation": frame.sentence(),
            "parts": frame.parts,
            "usual_parts": frame.usual_parts,
            "scopes": frame.scopes,
            "stack": stack_names(&frame),
        });
        let before = if self.begun { "," } else { "{\"frames\":[" };
        self.begun = true;
        write!(output, "{before}\n{object}")
    }

    fn finish(&mut self, totals: &Totals, output: &mut dyn Write) -> io::Result<()> {
        let before = if self.begun { "\n" } else { "{\"frames\":[" };
        let Totals {
            frames, complete, ..
        } = totals;
        let gaps = json!(totals.gaps);
        writeln!(
            output,
            r#"{before}],"frame_count":{frames},"complete":{complete},"gaps":{gaps},"version":{JSON_VERSION}}}"#
        )
    }
}

/// Each frame with its parts and its stack.
pub struct Single;

impl View for Single {
    fn frame(&mut self, frame: Explanation, output: &mut dyn Write) -> io::Result<()> {
        writeln!(
            output,
            "{}\n{}",
            owner(&frame),
            printable(&frame.sentence())
        )?;
        if !frame.frame.cut {
            writeln!(output, "\n  {:16}{:>9}{:>9}", "part", "ms", "usually")?;
        }
        for cause in Cause::ALL.into_iter().filter(|_| !frame.frame.cut) {
            let times = [&frame.parts, &frame.usual_parts].map(|parts| parts.get(&cause).copied());
            if times != [None; 2] {
                let [now, usual] = times.map(|ns| milliseconds(ns.unwrap_or(0)));
                writeln!(output, "  {:16}{now:>9}{usual:>9}", cause.name())?;
            }
        }
        for (depth, name) in stack_names(&frame).iter().rev().enumerate() {
            let heading = if depth == 0 {
                "\n  stack, innermost first\n"
            } else {
                ""
            };
            writeln!(output, "{heading}    {}", printable(name))?;
        }
        writeln!(output)
    }
}

/// By cause, and within that by process and culprit; the most time lost comes first.
#[derive(Default)]
pub struct Groups(BTreeMap<Cause, Group>);

#[derive(Default)]
struct Group {
    tally: Tally,
    culprits: BTreeMap<(u32, String), (Tally, Vec<Explanation>)>,
}

#[derive(Default)]
struct Tally {
    frames: u64,
    lost_ns: u64,
}

impl Tally {
    fn add(&mut self, frame: &Explanation) {
        let lost = frame.frame.duration().saturating_sub(frame.usual_ns);
        self.frames += 1;
        self.lost_ns = self.lost_ns.saturating_add(lost);
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let plural = if self.frames == 1 { "" } else { "s" };
        let lost = milliseconds(self.lost_ns);
        write!(formatter, "{} frame{plural}, {lost} ms lost", self.frames)
    }
}

impl View for Groups {
    fn frame(&mut self, frame: Explanation, _: &mut dyn Write) -> io::Result<()> {
        let Some(verdict) = &frame.verdict else {
            return Ok(());
        };
        let group = self.0.entry(verdict.cause).or_default();
        group.tally.add(&frame);
        let key = (frame.frame.thread.pid, verdict.culprit.clone());
        if group.culprits.len() >= MAX_CULPRITS && !group.culprits.contains_key(&key) {
            let least = group
                .culprits
                .iter()
                .min_by_key(|(_, (tally, _))| tally.lost_ns);
            if let Some(least) = least.map(|(key, _)| key.clone()) {
                group.culprits.remove(&least);
            }
        }
        let (tally, worst) = group.culprits.entry(key).or_default();
        tally.add(&frame);
        worst.push(frame);
        worst.sort_by_key(|frame| Reverse(frame.frame.duration()));
        worst.truncate(SHOWN_FRAMES);
        Ok(())
    }

    fn finish(&mut self, totals: &Totals, output: &mut dyn Write) -> io::Result<()> {
        let Totals { frames, late, .. } = *totals;
        if late == 0 {
            return writeln!(
                output,
                "None of {frames} frames was late. --budget sets the limit."
            );
        }
        let verb = if late == 1 { "was" } else { "were" };
        writeln!(output, "{late} of {frames} frames {verb} late.")?;
        let mut groups: Vec<_> = self.0.iter().collect();
        groups.sort_by_key(|(_, group)| Reverse(group.tally.lost_ns));
        for (cause, group) in groups {
            writeln!(output, "\n{}: {}", cause.name(), group.tally)?;
            let mut culprits: Vec<_> = group.culprits.values().collect();
            culprits.sort_by_key(|(tally, _)| Reverse(tally.lost_ns));
            let mut rest = group.tally.frames;
            for (tally, worst) in culprits.into_iter().take(SHOWN_CULPRITS) {
                rest -= tally.frames;
                writeln!(
                    output,
                    "  {}: {}",
                    owner(&worst[0]),
                    printable(&worst[0].sentence())
                )?;
                let mut alike: Vec<_> = worst[1..]
                    .iter()
                    .map(|frame| frame.frame.index.to_string())
                    .collect();
                let unlisted = tally.frames - worst.len() as u64;
                alike.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
                if !alike.is_empty() {
                    writeln!(output, "    Likewise {}.", alike.join(", "))?;
                }
            }
            if rest > 0 {
                writeln!(output, "  And {rest} with other culprits.")?;
            }
        }
        writeln!(
            output,
            "\n--frame N splits a frame into its parts; --json lists every late frame."
        )
    }
}
