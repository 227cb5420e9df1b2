//! Explanations for people and for programs. Each view takes them one at a time, in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use gputrace_trace::text::printable;
use gputrace_trace::units::milliseconds;
use gputrace_trace::{Nanos, Pid};
use serde_json::json;

use super::{Bound, Cause, Explanation, Lateness, Link, Usual};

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
    /// The frames that `--frame-every` made.
    pub timed: u64,
    pub has_budget: bool,
    pub usual: Usual,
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
            "surface": frame.frame.surface,
            "lateness": frame.lateness,
            "latency_ns": frame.frame.latency_ns(),
            "activity": verdict.and_then(|verdict| Some(&verdict.activity.as_ref()?.name)),
            "advice": verdict.map(|verdict| verdict.advice()),
            "chain": verdict.map_or(&[][..], |verdict| &verdict.chain),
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
        if let Some(verdict) = &frame.verdict {
            writeln!(output, "{}", printable(verdict.advice()))?;
            write_chain(&verdict.chain, output)?;
        }
        if !frame.frame.cut {
            writeln!(output, "\n  {:16}{:>9}{:>9}", "part", "ms", "usually")?;
        }
        let causes = BTreeSet::from_iter(frame.parts.keys().chain(frame.usual_parts.keys()));
        for cause in causes.into_iter().filter(|_| !frame.frame.cut) {
            let [now, usual] = [&frame.parts, &frame.usual_parts]
                .map(|parts| milliseconds(parts.get(cause).copied().unwrap_or(Nanos::ZERO)));
            writeln!(output, "  {:16}{now:>9}{usual:>9}", cause.name())?;
        }
        for (depth, name) in stack_names(&frame).iter().rev().enumerate() {
            let heading = if depth == 0 {
                "\n  stack, innermost first\n"
            } else {
                ""
            };
            writeln!(output, "{heading}    {}", printable(name))?;
        }
        write_hint(
            frame
                .verdict
                .iter()
                .filter_map(|verdict| verdict.stripped_file.as_ref()),
            output,
        )?;
        writeln!(output)
    }
}

/// A line for each hop, from the frame to the root.
pub fn chain_lines(chain: &[Link]) -> Vec<String> {
    let line = |(position, link): (usize, &Link)| {
        let [process, thread] =
            [&link.process, &link.thread].map(|name| name.as_deref().unwrap_or("?"));
        let who = match link.tid == link.pid.main_thread() {
            true => format!("{process} (pid {})", link.pid),
            false => format!("{thread} (tid {}) of {process}", link.tid),
        };
        // The root's state has its function already.
        let function = link
            .function
            .as_ref()
            .filter(|_| position + 1 < chain.len());
        let place = function.map_or(String::new(), |function| format!(" in {function}"));
        printable(&format!("{who}: {}{place}", link.state)).into_owned()
    };
    chain.iter().enumerate().map(line).collect()
}

fn write_chain(chain: &[Link], output: &mut dyn Write) -> io::Result<()> {
    if !chain.is_empty() {
        writeln!(output, "\n  chain, from the frame to the root")?;
    }
    (chain_lines(chain).iter()).try_for_each(|line| writeln!(output, "    {line}"))
}

fn write_hint<'a>(
    files: impl Iterator<Item = &'a String>,
    output: &mut dyn Write,
) -> io::Result<()> {
    let files = Vec::from_iter(BTreeSet::from_iter(files.map(|file| printable(file))));
    if files.is_empty() {
        return Ok(());
    }
    writeln!(
        output,
        "\nFunctions of {} are shown by their offsets. To get names, run `gputrace symbolize` with its debug files or --debuginfod.",
        files.join(", ")
    )
}

fn write_all_clear(totals: &Totals, output: &mut dyn Write) -> io::Result<()> {
    let Totals { frames, usual, .. } = *totals;
    if totals.timed == frames && !totals.has_budget {
        return writeln!(
            output,
            "The {frames} frames are --frame-every's and all have one length, so they cannot show whether anything was late.\n--frame N splits one into its parts."
        );
    }
    writeln!(
        output,
        "None of {frames} frames was late. --budget sets the limit."
    )?;
    let (count, bound) = usual
        .bounds
        .into_iter()
        .zip(Bound::ALL)
        .max()
        .unwrap_or((0, Bound::Cpu));
    let what = match bound {
        Bound::Cpu => "The CPU",
        Bound::Gpu => "The GPU",
        Bound::Display => "The display",
        Bound::Limiter => "The program's own sleep",
    };
    match usual.total_ns.checked_div(usual.frames).map(milliseconds) {
        Some(ms) if count * 2 >= usual.frames => {
            writeln!(
                output,
                "{what} limits the usual frame, which takes {ms} ms. --frame N splits one into its parts."
            )
        }
        Some(ms) => writeln!(
            output,
            "The usual frame takes {ms} ms, and no one thing limits it. --frame N splits one into its parts."
        ),
        None => Ok(()),
    }
}

/// By cause, and within that by process and culprit; the most time lost comes first.
#[derive(Default)]
pub struct Groups {
    causes: BTreeMap<Cause, Group>,
    /// They come first, and are not among the frames that are counted.
    freezes: Vec<Explanation>,
}

#[derive(Default)]
struct Group {
    tally: Tally,
    culprits: BTreeMap<(Pid, String), (Tally, Vec<Explanation>)>,
}

#[derive(Default)]
struct Tally {
    frames: u64,
    lost_ns: Nanos,
}

impl Tally {
    fn add(&mut self, frame: &Explanation) {
        self.frames += 1;
        self.lost_ns += frame.lost_ns();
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
        if frame.lateness == Some(Lateness::Freeze) {
            self.freezes.push(frame);
            return Ok(());
        }
        let group = self.causes.entry(verdict.cause).or_default();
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
        worst.sort_by_key(|frame| Reverse(frame.lost_ns()));
        worst.truncate(SHOWN_FRAMES);
        Ok(())
    }

    fn finish(&mut self, totals: &Totals, output: &mut dyn Write) -> io::Result<()> {
        let (frames, late) = (totals.frames, totals.late - self.freezes.len() as u64);
        for freeze in &self.freezes {
            writeln!(
                output,
                "{}: {}",
                owner(freeze),
                printable(&freeze.sentence())
            )?;
            (freeze.verdict.iter()).try_for_each(|verdict| write_chain(&verdict.chain, output))?;
            writeln!(output)?;
        }
        if late == 0 && self.freezes.is_empty() {
            return write_all_clear(totals, output);
        } else if late == 0 {
            return writeln!(output, "None of the {frames} frames before that was late.");
        }
        let verb = if late == 1 { "was" } else { "were" };
        writeln!(output, "{late} of {frames} frames {verb} late.")?;
        let mut groups: Vec<_> = self.causes.iter().collect();
        let mut stripped = Vec::new();
        groups.sort_by_key(|(_, group)| Reverse(group.tally.lost_ns));
        for (cause, group) in groups {
            writeln!(output, "\n{}: {}", cause.name(), group.tally)?;
            let mut culprits: Vec<_> = group.culprits.values().collect();
            culprits.sort_by_key(|(tally, _)| Reverse(tally.lost_ns));
            let (mut rest, mut advice) = (group.tally.frames, Vec::new());
            for (tally, worst) in culprits.into_iter().take(SHOWN_CULPRITS) {
                rest -= tally.frames;
                if let Some(verdict) = &worst[0].verdict {
                    stripped.extend(&verdict.stripped_file);
                    advice.extend(Some(verdict.advice()).filter(|line| !advice.contains(line)));
                }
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
            (advice.iter())
                .try_for_each(|line| writeln!(output, "  Advice: {}", printable(line)))?;
        }
        write_hint(stripped.into_iter(), output)?;
        writeln!(
            output,
            "\n--frame N shows a frame's chain and parts; --json lists every late frame."
        )
    }
}
