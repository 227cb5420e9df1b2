//! Every frame with its parts, and the late ones with what `why` says of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gputrace_trace::Item;
use serde::Serialize;

use super::{microseconds, plain};
use crate::summary::{self, Snapshot};
use crate::why::{self, Cause, Explainer, Explanation};

/// Past this many, only the longer of each two neighbours is kept.
const MAX_FRAMES: usize = 100_000;
/// Late frames beyond the worst have their sentence, but no stack.
const MAX_STACKS: usize = 1000;
const MAX_PROCESSES: usize = 256;

pub struct FrameLog {
    explainer: Explainer,
    options: summary::Options,
    origin: u64,
    processes: BTreeMap<u32, Vec<Explanation>>,
    count: usize,
    thinned: bool,
}

#[derive(Serialize)]
pub struct Series {
    pid: u32,
    name: String,
    /// Each a value and its name.
    figures: Vec<(String, &'static str)>,
    frames: Vec<Frame>,
}

/// An array in the JSON, as there are many: index, start, length, usual length, parts, and lateness.
type Frame = (u64, u64, u64, u64, Parts, Option<Late>);

type Parts = BTreeMap<Cause, u64>;

#[derive(Serialize)]
struct Late {
    cause: Cause,
    sentence: String,
    advice: String,
    lost: u64,
    usual: Parts,
    /// From the leaf.
    stack: Vec<String>,
}

impl FrameLog {
    pub fn new(options: &summary::Options) -> Self {
        Self {
            explainer: Explainer::new(why::Options {
                every: true,
                ..why::Options::default()
            }),
            options: options.clone(),
            origin: 0,
            processes: BTreeMap::new(),
            count: 0,
            thinned: false,
        }
    }

    #[inline]
    pub fn add(&mut self, item: &Item) {
        if let Item::Session(session) = item {
            self.origin = session.start;
        }
        self.explainer.add(item);
        self.collect();
    }

    pub(super) fn finish(&mut self) {
        self.explainer.finish();
        self.collect();
    }

    #[inline]
    fn collect(&mut self) {
        if self.explainer.explained.is_empty() {
            return;
        }
        let (time, pids) = (self.options.chosen_time(self.origin), &self.options.pids);
        for explained in self.explainer.explained.drain(..) {
            let (frame, pid) = (&explained.frame, explained.frame.thread.pid);
            if frame.cut || !time.contains(&frame.end) || !(pids.is_empty() || pids.contains(&pid))
            {
                continue;
            }
            if self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&pid) {
                self.processes.entry(pid).or_default().push(explained);
                self.count += 1;
            }
        }
        if self.count > MAX_FRAMES {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let rank = |frame: &Explanation| (frame.verdict.is_some(), frame.frame.duration());
        for frames in self.processes.values_mut() {
            let kept = frames
                .chunks(2)
                .filter_map(|pair| pair.iter().max_by_key(|f| rank(f)));
            *frames = kept.cloned().collect();
        }
        self.count = self.processes.values().map(Vec::len).sum();
        self.thinned = true;
    }

    /// The worst first.
    fn late(&self) -> Vec<&Explanation> {
        let frames = self.processes.values().flatten();
        let mut late: Vec<_> = frames.filter(|frame| frame.verdict.is_some()).collect();
        late.sort_by_key(|frame| Reverse(frame.lost_ns()));
        late
    }

    /// Each late frame's time, with a usual frame on either side. The worst come first.
    pub(super) fn late_times(&self) -> Vec<Range<u64>> {
        let around = |Explanation {
                          frame, usual_ns, ..
                      }: &Explanation| {
            frame.start.saturating_sub(*usual_ns)..frame.end.saturating_add(*usual_ns)
        };
        self.late().into_iter().map(around).collect()
    }

    pub(super) fn remark(&self) -> Option<String> {
        self.thinned.then(|| {
            format!("The chart shows at most {MAX_FRAMES} frames, the longer of each two neighbours; --from and --to show them all.")
        })
    }

    /// The process that has the most frames comes first.
    pub(super) fn series(&self, snapshot: &Snapshot) -> Vec<Series> {
        let least_ns = self.late().get(MAX_STACKS).map(|frame| frame.lost_ns());
        let series = |(&pid, frames): (&u32, &Vec<Explanation>)| {
            let process = snapshot.processes.iter().find(|process| process.pid == pid);
            let figures = process.and_then(|process| process.frames.as_ref());
            // The chart has one series, and the tables have the others.
            let is_main = |frame: &&Explanation| {
                figures.is_none_or(|main| main.surface == frame.frame.surface)
            };
            let draw = |frame: &Explanation| self.draw(frame, Some(frame.lost_ns()) > least_ns);
            Series {
                pid,
                name: plain(frames.last().map_or("", |frame| &frame.process)),
                figures: figures
                    .map(crate::report::frames::tiles)
                    .unwrap_or_default(),
                frames: frames.iter().filter(is_main).map(draw).collect(),
            }
        };
        let mut all: Vec<_> = self.processes.iter().map(series).collect();
        all.sort_by_key(|series| Reverse(series.frames.len()));
        all
    }

    fn draw(&self, explained: &Explanation, with_stack: bool) -> Frame {
        let parts = |parts: &Parts| {
            parts
                .iter()
                .map(|(&cause, ns)| (cause, ns / 1000))
                .collect()
        };
        let late = explained.verdict.as_ref().map(|verdict| {
            let stack = verdict.stack.iter().filter(|_| with_stack);
            let stack = stack.flat_map(|stack| stack.frames().iter().rev());
            Late {
                cause: verdict.cause,
                sentence: plain(&explained.sentence()),
                advice: plain(verdict.advice()),
                lost: explained.lost_ns() / 1000,
                usual: parts(&explained.usual_parts),
                stack: stack.map(|frame| plain(&frame.name())).collect(),
            }
        });
        let frame = &explained.frame;
        (
            frame.index,
            microseconds(frame.start, self.origin),
            frame.duration() / 1000,
            explained.usual_ns / 1000,
            parts(&explained.parts),
            late,
        )
    }
}
