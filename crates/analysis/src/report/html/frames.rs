//! Every window's frames with their parts, and the late ones with what `why` says of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gputrace_trace::units::duration;
use gputrace_trace::{Frame as StackFrame, Item, Nanos, Pid, Tid, Time};
use serde::Serialize;

use super::{microseconds, plain};
use crate::report::frames::limits;
use crate::report::late::LateFrames;
use crate::report::table::Table;
use crate::summary::snapshot::Frames;
use crate::summary::{self, Snapshot, brief};
use crate::why::view::chain_lines;
use crate::why::{Cause, Explanation, Lateness, Tally, Verdict};

/// Past this many, only the longer of each two neighbours is kept.
const MAX_FRAMES: usize = 100_000;
/// Late frames beyond the worst have their sentence, but no stack.
const MAX_STACKS: usize = 1000;
const MAX_WINDOWS: usize = 256;

pub struct FrameLog {
    late: LateFrames,
    /// By process and surface.
    windows: BTreeMap<(Pid, u32), Window>,
    count: usize,
    thinned: bool,
}

#[derive(Default)]
struct Window {
    frames: Vec<Explanation>,
    /// Of all its frames, also those that are thinned away.
    tally: Tally,
}

/// The frames of one window.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Series {
    #[cfg_attr(test, ts(as = "u32"))]
    pid: Pid,
    surface: u32,
    name: String,
    /// Each a value and its name.
    figures: Vec<(String, &'static str)>,
    percentiles: Table,
    /// Cause, late frames and lost time, the costliest first.
    causes: Vec<(&'static str, u64, u64)>,
    frames: Vec<PackedFrame>,
}

/// Index, thread, start, length, usual length, parts, stages and lateness: an array, as there are many.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PackedFrame(
    u64,
    #[cfg_attr(test, ts(as = "u32"))] Tid,
    u64,
    u64,
    u64,
    Parts,
    Stages,
    Option<Late>,
);

/// CPU time, GPU time, time to the screen, and whether the frame was dropped.
type Stages = (Option<u64>, Option<u64>, Option<u64>, bool);
type Parts = BTreeMap<&'static str, u64>;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Late {
    cause: &'static str,
    is_freeze: bool,
    sentence: String,
    advice: String,
    lost: u64,
    usual: Parts,
    /// From the frame to the root.
    chain: Vec<String>,
    /// The threads in the chain.
    #[cfg_attr(test, ts(as = "Vec<u32>"))]
    threads: Vec<Tid>,
    /// From the program's innermost function outwards.
    stack: Vec<String>,
    /// The library and kernel functions that it called, innermost first.
    inside: Vec<String>,
}

impl FrameLog {
    pub fn new(options: &summary::Options) -> Self {
        Self {
            late: LateFrames::new(options, true),
            windows: BTreeMap::new(),
            count: 0,
            thinned: false,
        }
    }

    #[inline]
    pub fn add(&mut self, item: &Item) {
        let judged = self.late.add(item);
        self.collect(judged);
    }

    pub(super) fn finish(&mut self) -> Tally {
        let judged = self.late.finish();
        self.collect(judged);
        self.late.tally.clone()
    }

    #[inline]
    fn collect(&mut self, judged: Vec<Explanation>) {
        for explained in judged.into_iter().filter(|explained| !explained.frame.cut) {
            let key = (explained.frame.thread.pid, explained.frame.surface);
            if self.windows.len() < MAX_WINDOWS || self.windows.contains_key(&key) {
                let window = self.windows.entry(key).or_default();
                window.tally.add(&explained);
                window.frames.push(explained);
                self.count += 1;
            }
        }
        if self.count > MAX_FRAMES {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let rank = |frame: &Explanation| {
            (
                frame.verdict.is_some(),
                frame.lost_ns(),
                frame.frame.duration(),
            )
        };
        for Window { frames, .. } in self.windows.values_mut() {
            let kept = frames
                .chunks(2)
                .filter_map(|pair| pair.iter().max_by_key(|f| rank(f)));
            *frames = kept.cloned().collect();
        }
        self.count = self
            .windows
            .values()
            .map(|window| window.frames.len())
            .sum();
        self.thinned = true;
    }

    /// The worst first.
    fn late(&self) -> Vec<&Explanation> {
        let frames = self.windows.values().flat_map(|window| &window.frames);
        let mut late: Vec<_> = frames.filter(|frame| frame.verdict.is_some()).collect();
        late.sort_by_key(|frame| Reverse(frame.lost_ns()));
        late
    }

    /// Each late frame's time, with two usual frames on either side. The worst come first.
    pub(super) fn late_times(&self) -> Vec<Range<Time>> {
        let around = |late: &Explanation| {
            let margin = late.usual_ns * 2;
            late.frame.start - margin..late.frame.end + margin
        };
        self.late().into_iter().map(around).collect()
    }

    pub(super) fn remark(&self) -> Option<String> {
        self.thinned.then(|| {
            format!("The chart shows at most {MAX_FRAMES} frames, the longer of each two neighbours; --from and --to show them all.")
        })
    }

    /// The window that has the most frames comes first.
    pub(super) fn series(&self, snapshot: &Snapshot, origin: Time) -> Vec<Series> {
        let least_ns = self.late().get(MAX_STACKS).map(|frame| frame.lost_ns());
        let series = |(&(pid, surface), window): (&(Pid, u32), &Window)| {
            let figures = (snapshot.processes.iter())
                .filter(|process| process.pid == pid)
                .flat_map(|process| process.surfaces())
                .find(|figures| figures.surface == surface);
            let causes = window.tally.causes().into_iter();
            let pack = |frame| pack(frame, origin, Some(frame.lost_ns()) > least_ns);
            Series {
                pid,
                surface,
                name: plain(window.frames.last().map_or("", |frame| &frame.process)),
                figures: figures.map_or(Vec::new(), |figures| tiles(figures, &window.tally)),
                percentiles: percentiles(figures.unwrap_or(&Frames::default())),
                causes: (causes
                    .map(|(cause, cost)| (cause.name(), cost.frames, cost.lost_ns.as_micros())))
                .collect(),
                frames: window.frames.iter().map(pack).collect(),
            }
        };
        let mut all: Vec<_> = self.windows.iter().map(series).collect();
        all.sort_by_key(|series| Reverse(series.frames.len()));
        all
    }
}

fn tiles(figures: &Frames, tally: &Tally) -> Vec<(String, &'static str)> {
    let rate = |fps: Option<f64>| fps.map(|fps| format!("{fps:.1}"));
    let count = |count: Option<u64>| count.map(|count| count.to_string());
    let tiles = [
        (rate(figures.fps), "fps"),
        (rate(figures.low_1_percent_fps), "1 % low"),
        (
            Some(format!("{} of {}", tally.late(), figures.count)),
            "frames late",
        ),
        (count(figures.displayed), "shown"),
        (count(figures.dropped), "dropped"),
        (
            Some(limits(figures)).filter(|limits| limits != "-"),
            "limit",
        ),
    ];
    let known = tiles
        .into_iter()
        .filter_map(|(value, name)| Some((value?, name)));
    known.collect()
}

fn percentiles(figures: &Frames) -> Table {
    let rows = [
        ("frame time", figures.time),
        ("CPU time, with waits", figures.cpu_time),
        ("GPU time", figures.gpu_time),
        ("present to screen", figures.latency),
        ("between shown frames", figures.display_interval),
    ];
    let known = rows
        .into_iter()
        .filter_map(|(name, times)| Some((name, times?)));
    Table::of("", usize::MAX, known)
        .column("", |(name, _)| name.into())
        .column(">p50", |(_, times)| duration(times.p50_ns))
        .column(">p90", |(_, times)| duration(times.p90_ns))
        .column(">p99", |(_, times)| duration(times.p99_ns))
        .last_column(">longest", |(_, times)| duration(times.max_ns))
}

fn parts(parts: &BTreeMap<Cause, Nanos>) -> Parts {
    let parts = parts.iter();
    parts
        .map(|(cause, ns)| (cause.name(), ns.as_micros()))
        .collect()
}

fn pack(explained: &Explanation, origin: Time, with_stack: bool) -> PackedFrame {
    let frame = &explained.frame;
    let [cpu, gpu, latency] = [
        frame.cpu_ns(),
        frame.gpu.map(|gpu| gpu.busy_ns),
        frame.latency_ns(),
    ]
    .map(|ns| Some(ns?.as_micros()));
    PackedFrame(
        frame.index,
        frame.thread.tid,
        microseconds(frame.start, origin),
        frame.duration().as_micros(),
        explained.usual_ns.as_micros(),
        parts(&explained.parts),
        (cpu, gpu, latency, frame.is_dropped()),
        (explained.verdict.as_ref()).map(|verdict| late(explained, verdict, with_stack)),
    )
}

fn late(explained: &Explanation, verdict: &Verdict, with_stack: bool) -> Late {
    let stack = verdict.stack.as_ref().filter(|_| with_stack);
    let names =
        |frames: Vec<&StackFrame>| frames.iter().map(|frame| plain(&frame.name())).collect();
    let [inside, stack] = stack
        .map(brief::around_program)
        .unwrap_or_default()
        .map(names);
    let threads = verdict.chain.iter().filter(|link| link.kind == "thread");
    Late {
        cause: verdict.cause.name(),
        is_freeze: explained.lateness == Some(Lateness::Freeze),
        sentence: plain(&explained.sentence()),
        advice: plain(verdict.advice()),
        lost: explained.lost_ns().as_micros(),
        usual: parts(&explained.usual_parts),
        chain: chain_lines(&verdict.chain),
        threads: threads.map(|link| link.tid).collect(),
        stack,
        inside,
    }
}
