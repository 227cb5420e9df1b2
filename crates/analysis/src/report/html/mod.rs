//! The page for a browser: one file for `report`, and the same views kept fresh for `top --web`.
//! Rust gives it a [`Model`]; the scripts in `page/` only draw that.

mod counters;
mod frames;
mod timeline;

use std::io::{self, Write};
use std::ops::Range;

use gputrace_trace::Item;
use gputrace_trace::text::printable;
use serde::Serialize;

pub use self::counters::Plot;
use self::{counters::Counters, frames::FrameLog, timeline::Timeline};
use super::flame::Graph;
use super::table::Table;
use super::text;
use crate::summary::profile::Profiles;
use crate::summary::{Options, Snapshot};

const SKELETON: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// Each may use only those before it as it loads.
const MODULES: [&str; 7] = [
    include_str!("page/common.js"),
    include_str!("page/chart.js"),
    include_str!("page/timeline.js"),
    include_str!("page/frames.js"),
    include_str!("page/flames.js"),
    include_str!("page/figures.js"),
    include_str!("page/page.js"),
];

/// A stretch of time. `page/model.d.ts` describes its JSON, in which times are microseconds.
#[derive(Serialize)]
pub struct Model {
    target: String,
    machine: String,
    pub from: u64,
    pub to: u64,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    tables: Vec<Table>,
    processes: Vec<frames::Series>,
    pub counters: Vec<Plot>,
    flames: Vec<Graph>,
    timeline: Option<timeline::Drawn>,
}

impl Model {
    /// With tables alone.
    pub fn new(snapshot: &Snapshot, rows: usize) -> Self {
        let all_plain = |texts: Vec<String>| texts.iter().map(|text| plain(text)).collect();
        Self {
            target: plain(&snapshot.target),
            machine: plain(&format!("{}, Linux {}", snapshot.host, snapshot.kernel)),
            from: snapshot.from_ns / 1000,
            to: snapshot.from_ns.saturating_add(snapshot.duration_ns) / 1000,
            warnings: all_plain(super::warnings(snapshot)),
            notes: all_plain(text::remarks(snapshot)),
            tables: text::tables(snapshot, rows),
            processes: Vec::new(),
            counters: Vec::new(),
            flames: Vec::new(),
            timeline: None,
        }
    }

    /// A page that needs no other file and no network.
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        // In JSON a `<` can only be inside a string, where this spelling cannot end the script.
        let json = serde_json::to_string(self)?.replace('<', "\\u003c");
        output.write_all(page(include_str!("page/report.js"), &json).as_bytes())
    }
}

/// The page that fetches its data from `top --web`, again and again.
pub fn live_page() -> String {
    page(include_str!("page/live.js"), "")
}

/// The page, with `main` as its last script and `data` for that to read.
fn page(main: &str, data: &str) -> String {
    // The modules become one, so they have nothing to import.
    let lines = MODULES.iter().chain([&main]).flat_map(|text| text.lines());
    let script: Vec<_> = lines.filter(|line| !line.starts_with("import ")).collect();
    let (head, tail) = SKELETON.split_once("/*data*/").expect("it has that place");
    let head = head.replace("/*style*/", STYLE);
    [&head, data, &tail.replace("/*script*/", &script.join("\n"))].concat()
}

fn plain(text: &str) -> String {
    printable(text).into()
}

/// Gathers what the page shows beyond the summary, in bounded memory.
pub struct Collector {
    options: Options,
    /// What `--from` and `--to` leave.
    time: Range<u64>,
    origin: u64,
    frames: FrameLog,
    timeline: Timeline,
    counters: Counters,
}

impl Collector {
    /// `options` are those of the summary that goes with it.
    pub fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            time: 0..u64::MAX,
            origin: 0,
            frames: FrameLog::new(options),
            timeline: Timeline::default(),
            counters: Counters::default(),
        }
    }

    pub fn add(&mut self, item: &Item) {
        if let Item::Session(session) = item {
            self.origin = session.start;
            self.time = self.options.chosen_time(session.start);
        } else if let Item::Counter(counter) = item
            && self.time.contains(&counter.time)
        {
            self.counters.add(counter, self.origin, &self.options.pids);
        }
        self.frames.add(item);
        self.timeline.add(item, &self.time);
        if self.timeline.is_full() {
            self.timeline.make_room(self.frames.late_times());
        }
    }

    pub fn finish(mut self, snapshot: &Snapshot, profiles: &Profiles) -> Model {
        self.frames.finish();
        let late = self.frames.late_times();
        let mut model = Model::new(snapshot, self.options.rows);
        model.notes.extend(self.frames.remark());
        model.flames = Graph::all(snapshot, profiles);
        model.processes = self.frames.series(snapshot);
        if !model.processes.is_empty() {
            model.timeline = Some(self.timeline.finish(late, self.origin));
        }
        model.counters = self.counters.finish(&mut model.notes);
        model
    }
}

fn microseconds(time: u64, origin: u64) -> u64 {
    time.saturating_sub(origin) / 1000
}
