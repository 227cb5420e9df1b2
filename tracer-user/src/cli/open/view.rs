//! What the UI is asked to show first: which tracks it pins and folds, and the frame that it goes to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, bail};
use gputrace_analysis::compute::steps::Steps;
use gputrace_analysis::report::late::LateFrames;
use gputrace_analysis::summary::Options;
use gputrace_trace::{Category, Item, Nanos, Pid, Presented, Text, Time};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

/// More pinned rows would leave no room for the threads.
const PINNED_ENGINES: usize = 4;
const MAX_NAMES: usize = 256;
/// The UI's own groups, and the tracer's threads.
const FOLDED: &str =
    r"^(Ftrace Events|Perf Counters|Scheduler|System|Kernel threads|gputrace \d+)$";

#[derive(Default)]
pub struct View {
    /// The time that each engine's jobs took.
    engines: BTreeMap<Text, Nanos>,
    displays: BTreeSet<Text>,
    /// From the first frame to the end of the last.
    frames: Option<Range<Time>>,
    frame: Option<Presented>,
    /// What `why` says of that frame, if it was chosen as the worst.
    pub sentence: Option<String>,
}

impl View {
    /// Without `index`, it goes to the worst frame. Of several with that index, it takes the longest.
    pub fn of(
        items: impl Iterator<Item = Result<Item>>,
        index: Option<u64>,
        pid: Option<Pid>,
    ) -> Result<Self> {
        let options = Options {
            pids: Vec::from_iter(pid),
            ..Options::default()
        };
        let (mut view, mut late) = (Self::default(), LateFrames::new(&options, false));
        let mut last_index = None;
        // The UI shows what there is of a damaged trace.
        for item in Steps::default().over(items).map_while(Result::ok) {
            view.add(&item);
            if index.is_none() {
                late.add(&item);
            } else if let Item::Span(span) = &item
                && let Some(frame) = Presented::of(span)
                && pid.is_none_or(|pid| pid == frame.thread.pid)
            {
                last_index = last_index.max(Some(frame.index));
                let length = view.frame.as_ref().map(Presented::duration);
                if Some(frame.index) == index && Some(frame.duration()) > length {
                    view.frame = Some(frame);
                }
            }
        }
        late.finish();
        if let Some(worst) = late.tally.worst {
            (view.sentence, view.frame) = (Some(worst.sentence()), Some(worst.frame));
        }
        match (index.filter(|_| view.frame.is_none()), last_index) {
            (None, _) => Ok(view),
            (Some(index), Some(last)) => bail!("it has no frame {index}; its last is {last}"),
            (Some(_), None) => bail!("it has no such frames; leave out --frame"),
        }
    }

    fn add(&mut self, item: &Item) {
        if let Item::Job(job) = item
            && (self.engines.len() < MAX_NAMES || self.engines.contains_key(&job.engine.name))
        {
            let busy = self.engines.entry(job.engine.name.clone()).or_default();
            *busy += job.end - job.start;
        } else if let Item::Span(span) = item {
            if span.category == Category::Flip && self.displays.len() < MAX_NAMES {
                let row = span.row().cloned();
                (self.displays).insert(row.unwrap_or_else(|| span.category.name().into()));
            } else if matches!(span.category, Category::Frame | Category::Freeze) {
                let all = self.frames.get_or_insert(span.start..span.end);
                *all = all.start.min(span.start)..all.end.max(span.end);
            }
        }
    }

    /// The parameters for the UI's address, each followed by `&`.
    pub fn parameters(&self) -> String {
        let mut engines = Vec::from_iter(&self.engines);
        engines.sort_by_key(|(_, busy)| Reverse(**busy));
        let engines = engines
            .iter()
            .take(PINNED_ENGINES)
            .map(|(name, _)| &***name);
        let rows = [
            vec![Category::Frame.name(), Category::Freeze.name()],
            engines.collect(),
            self.displays.iter().map(|name| &**name).collect(),
        ];
        let command = |verb, pattern: String| json!({"id": format!("dev.perfetto.{verb}TracksByRegex"), "args": [pattern]});
        let pins = rows.iter().filter(|names| !names.is_empty());
        let mut commands = Vec::from_iter(pins.map(|names| command("Pin", any_of(names))));
        commands.push(command("Collapse", FOLDED.into()));
        let mut place = String::new();
        if let (Some(frame), Some(all)) = (&self.frame, &self.frames) {
            commands.push(command("Expand", format!(" {}$", frame.thread.pid)));
            // The UI ignores a range that reaches past the trace.
            let (start, length) = (frame.start, frame.duration());
            let from = (start - length).max(all.start);
            let to = (frame.end + length).min(all.end);
            place = format!("ts={start}&dur={length}&visStart={from}&visEnd={to}&");
        }
        let commands = json!(commands).to_string();
        format!(
            "{place}startupCommands={}&",
            utf8_percent_encode(&commands, NON_ALPHANUMERIC)
        )
    }
}

/// A regular expression for these names, in which any sign stands for any character.
fn any_of(names: &[&str]) -> String {
    let plain = |name: &&str| name.replace(|letter: char| !letter.is_alphanumeric(), ".");
    format!("^({})$", Vec::from_iter(names.iter().map(plain)).join("|"))
}
