//! The frame figures of each of a process's windows.

use std::collections::BTreeMap;

use gputrace_trace::{Nanos, Presented};

use super::distribution::Distribution;
use super::snapshot::{Bound, Frames};

/// Further windows of a process are left out.
const MAX_SURFACES: usize = 64;

#[derive(Default)]
pub struct FrameTally {
    surfaces: BTreeMap<u32, SurfaceTally>,
    pub flips: u64,
}

#[derive(Default)]
struct SurfaceTally {
    count: u64,
    lengths: Distribution,
    cpu: Distribution,
    gpu: Distribution,
    latencies: Distribution,
    display_intervals: Distribution,
    displayed: u64,
    dropped: u64,
    /// How many frames each thing limited. `None` is for those that nothing did.
    bounds: BTreeMap<Option<Bound>, u64>,
}

impl FrameTally {
    pub fn add(&mut self, frame: &Presented, ends_here: bool) {
        if self.surfaces.len() >= MAX_SURFACES && !self.surfaces.contains_key(&frame.surface) {
            let least = self.surfaces.iter().min_by_key(|(_, tally)| tally.count);
            least
                .map(|(&surface, _)| surface)
                .map(|surface| self.surfaces.remove(&surface));
        }
        let tally = self.surfaces.entry(frame.surface).or_default();
        if !ends_here {
            return;
        }
        tally.count += 1;
        tally.displayed += u64::from(frame.displayed().is_some());
        tally.dropped += u64::from(frame.is_dropped());
        for (times, ns) in [
            (&mut tally.lengths, (!frame.cut).then(|| frame.duration())),
            // A step has no present, so this would be its length again.
            (
                &mut tally.cpu,
                frame
                    .cpu_ns()
                    .filter(|_| frame.api != gputrace_trace::FrameApi::Step),
            ),
            (&mut tally.gpu, frame.gpu.map(|gpu| gpu.busy_ns)),
            (&mut tally.latencies, frame.latency_ns()),
            (&mut tally.display_intervals, frame.display_interval_ns()),
        ] {
            ns.into_iter().for_each(|ns| times.add(ns));
        }
    }

    pub fn add_bound(&mut self, surface: u32, bound: Option<Bound>) {
        if let Some(tally) = self.surfaces.get_mut(&surface) {
            *tally.bounds.entry(bound).or_default() += 1;
        }
    }

    /// The figures of the window with the most frames, with those of the others.
    pub fn finish(self) -> Option<Frames> {
        let mut all = Vec::from_iter(
            self.surfaces
                .into_iter()
                .map(|(surface, tally)| tally.finish(surface)),
        );
        all.sort_by_key(|frames| std::cmp::Reverse(frames.count));
        let mut all = all.into_iter();
        let main = all.next()?;
        Some(Frames {
            flips: Some(self.flips).filter(|&flips| flips > 0),
            other_surfaces: all.collect(),
            ..main
        })
    }
}

impl SurfaceTally {
    fn finish(mut self, surface: u32) -> Frames {
        let rate = |ns: Nanos| (ns > Nanos::ZERO).then(|| 1e9 / ns.as_f64());
        let low_1_percent_fps = self.lengths.mean_of_longest_percent().and_then(rate);
        let (time, has_fates) = (
            self.lengths.percentiles(),
            self.displayed + self.dropped > 0,
        );
        let judged: u64 = self.bounds.values().sum();
        let percent = |bound| {
            100.0 * self.bounds.get(&Some(bound)).copied().unwrap_or(0) as f64 / judged as f64
        };
        Frames {
            surface,
            count: self.count,
            fps: time.and_then(|time| rate(time.mean_ns)),
            low_1_percent_fps,
            p99_fps: time.and_then(|time| rate(time.p99_ns)),
            time,
            cpu_time: self.cpu.percentiles(),
            gpu_time: self.gpu.percentiles(),
            displayed: has_fates.then_some(self.displayed),
            dropped: has_fates.then_some(self.dropped),
            latency: self.latencies.percentiles(),
            display_interval: self.display_intervals.percentiles(),
            bound: (self.bounds.iter())
                .max_by_key(|(_, count)| **count)
                .and_then(|(bound, _)| *bound),
            bound_percent: (judged > 0)
                .then(|| Bound::ALL.map(|bound| (bound, percent(bound))).into()),
            flips: None,
            other_surfaces: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use gputrace_trace::{
        Block, Category, Frame, Item, Key, Module, Owner, Pid, Span, Stack, Switch, Symbol,
        ThreadId, Tid, Time, Waker, Wakeup,
    };

    use super::*;
    use crate::summary::{Options, Summary};

    const MS: u64 = 1_000_000;
    const GAME: ThreadId = ThreadId {
        pid: Pid(5),
        tid: Tid(5),
    };

    /// Each frame is milliseconds on the CPU, and then asleep in `call` until `waker` wakes it.
    /// The display refreshes as each frame ends, as a variable rate does.
    fn figures(frames: impl Iterator<Item = [u64; 2]>, call: &str, waker: Waker) -> Frames {
        let (mut summary, mut now) = (Summary::new(Options::default()), 0);
        let stack = Stack::new(vec![std::sync::Arc::new(Frame {
            module: Module::pseudo("game"),
            address: 0,
            instruction: None,
            symbol: Ok(Symbol {
                function: call.into(),
                source: None,
                inlined: false,
            }),
        })]);
        for (index, [cpu, idle]) in (0..).zip(frames) {
            let (start, asleep) = (now, now + cpu * MS);
            now = asleep + idle * MS;
            for (time, next) in [(start, GAME.tid), (asleep, Tid::NONE)] {
                summary.add(&Item::Switch(Switch {
                    time: Time(time),
                    cpu: 0,
                    previous_state: 1,
                    next,
                    priority: 120,
                }));
            }
            summary.add(&Item::Wakeup(Wakeup {
                time: Time(now),
                cpu: 0,
                tid: GAME.tid,
                target_cpu: 0,
                priority: 120,
                waker,
            }));
            summary.add(&Item::Block(Box::new(Block {
                thread: GAME,
                start: Time(asleep),
                end: Time(now),
                waker: None,
                holder: None,
                cut: Default::default(),
                stack: Some(stack.clone()),
            })));
            let mut vblank = Span::new(
                Owner::System,
                Category::Vblank,
                "vblank",
                Time(now)..Time(now),
            );
            vblank.set_integer(Key::Sequence, index as i64);
            summary.add(&vblank.into());
            let frame = Presented::new(GAME, index, Time(start)..Time(now), "egl".into());
            summary.add(&Item::Span(frame.into_span()));
        }
        let mut processes = summary.finish().processes.into_iter();
        processes.find_map(|process| process.frames).unwrap()
    }

    #[test]
    fn one_percent_lows_are_the_rate_of_the_slowest_frames() {
        for hundreds in [2, 200] {
            let slow = [[40, 0], [60, 0]].into_iter().cycle().take(hundreds);
            let all = slow.chain(std::iter::repeat_n([10, 0], 99 * hundreds));
            let frames = figures(all, "sleep", Waker::Timer);
            let near =
                |value: Option<f64>, expected: f64| (value.unwrap() / expected - 1.0).abs() < 0.01;
            assert_eq!(frames.count, 100 * hundreds as u64);
            assert!(
                near(frames.fps, 1000.0 / 10.4) && near(frames.low_1_percent_fps, 20.0),
                "{frames:?}"
            );
        }
    }

    #[test]
    fn a_display_that_follows_the_program_does_not_limit_it() {
        let cases = [
            (
                [16, 0],
                "eglSwapBuffers",
                Waker::Interrupt,
                Some(Bound::Cpu),
            ),
            (
                [6, 10],
                "eglSwapBuffers",
                Waker::Interrupt,
                Some(Bound::Display),
            ),
            ([6, 10], "limit_rate", Waker::Timer, Some(Bound::Limiter)),
            ([6, 10], "read_socket", Waker::Interrupt, None),
        ];
        for (frame, call, waker, bound) in cases {
            assert_eq!(
                figures(std::iter::repeat_n(frame, 50), call, waker).bound,
                bound,
                "{call}"
            );
        }
    }
}
