//! The page for a browser: one file for `report`, and the same views kept fresh for `top --web`.
//! Rust gives it a [`Model`]; the scripts in `page/` only draw that.

mod calls;
mod counters;
mod frames;
mod timeline;

use std::io::{self, Write};
use std::ops::Range;

use gputrace_trace::text::printable;
use gputrace_trace::{Item, Time};
use serde::Serialize;

pub use self::counters::Plot;
use self::{counters::Counters, frames::FrameLog, timeline::Timeline};
use super::findings::findings;
use super::flame::Graph;
use super::table::Table;
use super::text;
use crate::summary::profile::Profiles;
use crate::summary::{Options, Snapshot};
use crate::why::Tally;

/// The rows to gather for each table, which a click shows.
pub const ROWS: usize = 100;

const SKELETON: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// Each may use only those before it as it loads.
const MODULES: [&str; 16] = [
    include_str!("page/common.js"),
    include_str!("page/details.js"),
    include_str!("page/model.js"),
    include_str!("page/address.js"),
    include_str!("page/span.js"),
    include_str!("page/chart.js"),
    include_str!("page/lanes.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/explanation.js"),
    include_str!("page/growth.js"),
    include_str!("page/frames.js"),
    include_str!("page/flames.js"),
    include_str!("page/counters.js"),
    include_str!("page/tables.js"),
    include_str!("page/page.js"),
];

/// A stretch of time. Times are microseconds from the start of the recording.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Model {
    target: String,
    machine: String,
    pub from: u64,
    pub to: u64,
    findings: Vec<String>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    tables: Vec<Table>,
    /// How many rows of a table are shown at first.
    pub rows: usize,
    windows: Vec<frames::Series>,
    pub counters: Vec<Plot>,
    flames: Vec<Graph>,
    timeline: Option<timeline::Drawn>,
}

/// An answer of `top --web`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct LiveView {
    pub number: u64,
    /// Whether there is a trace to capture.
    pub has_trace: bool,
    /// The program has exited, so no later view differs.
    pub has_exited: bool,
    /// The CPU time that it took to make, in milliseconds.
    pub cost: u64,
    pub model: Model,
    pub groups: Vec<Group>,
}

/// The switch of a group of scopes.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Group {
    pub group: String,
    /// Empty for none.
    pub category: String,
    pub on: bool,
}

impl Model {
    /// With tables alone.
    pub fn new(snapshot: &Snapshot, rows: usize) -> Self {
        let all_plain = |texts: Vec<String>| texts.iter().map(|text| plain(text)).collect();
        Self {
            target: plain(&snapshot.target),
            machine: plain(&format!("{}, Linux {}", snapshot.host, snapshot.kernel)),
            from: snapshot.from_ns.as_micros(),
            to: (snapshot.from_ns + snapshot.duration_ns).as_micros(),
            findings: all_plain(findings(snapshot, &Tally::default())),
            warnings: all_plain(super::warnings(snapshot)),
            notes: all_plain(text::remarks(snapshot)),
            tables: text::tables(snapshot, rows),
            rows,
            windows: Vec::new(),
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
    time: Range<Time>,
    origin: Time,
    frames: FrameLog,
    timeline: Timeline,
    counters: Counters,
}

impl Collector {
    /// `options` are those of the summary that goes with it.
    pub fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            time: Time::ZERO..Time::MAX,
            origin: Time::ZERO,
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
        let tally = self.frames.finish();
        let late = self.frames.late_times();
        let mut model = Model::new(snapshot, self.options.rows);
        model.findings = Vec::from_iter(findings(snapshot, &tally).iter().map(|text| plain(text)));
        model.notes.extend(self.frames.remark());
        model.flames = Graph::all(snapshot, profiles);
        model.windows = self.frames.series(snapshot, self.origin);
        if !model.windows.is_empty() {
            model.timeline = Some(self.timeline.finish(late, self.origin));
        }
        model.counters = self.counters.finish(&mut model.notes);
        model
    }
}

fn microseconds(time: Time, origin: Time) -> u64 {
    (time - origin).as_micros()
}

#[cfg(test)]
mod tests {
    use ts_rs::{Config, TS};

    use super::*;

    fn declare<T: TS>() -> String {
        let declaration = T::decl(&Config::new().with_large_int("number"));
        let text = format!("\n{}{declaration}", T::docs().unwrap_or_default());
        text.lines()
            .map(|line| line.trim_end().to_owned() + "\n")
            .collect()
    }

    /// The scripts are checked against that file, and so against these types.
    #[test]
    fn the_scripts_have_the_types_of_the_model() {
        let types = [
            "// Made from the Rust types by the test in ../mod.rs.\n".into(),
            declare::<LiveView>(),
            declare::<Group>(),
            declare::<Model>(),
            declare::<Table>(),
            declare::<frames::Series>(),
            declare::<frames::PackedFrame>(),
            declare::<frames::Late>(),
            declare::<Plot>(),
            declare::<Graph>(),
            declare::<timeline::Drawn>(),
        ];
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/report/html/page/types.d.ts"
        );
        if std::fs::read_to_string(path).ok() != Some(types.concat()) {
            std::fs::write(path, types.concat()).unwrap();
            panic!("{path} was stale, and has been written anew; commit it");
        }
    }
}
