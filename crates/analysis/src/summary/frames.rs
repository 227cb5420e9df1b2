//! A process's frame rate, and what limits it.

use gputrace_trace::{Key, Owner, Presented, Span};
use rustc_hash::FxHashMap;

use super::distribution::Distribution;
use super::snapshot::{self, Bound};

/// An engine or a thread that is busy for this share of the frames' time sets the pace.
const SATURATED: f64 = 0.85;
/// Where CPU and GPU take turns, the one that has most of the time does.
const MOST: f64 = 0.5;
/// How near the median frame must be to the refresh period.
const IN_STEP: f64 = 0.03;
const MAX_CRTCS: usize = 64;

#[derive(Default)]
pub struct FrameTally {
    count: u64,
    lengths: Distribution,
    /// The part of the window that frames cover.
    covered_ns: u64,
    presenter: u32,
    pub flips: u64,
}

impl FrameTally {
    pub fn add(&mut self, frame: &Presented, overlap_ns: u64, ends_here: bool) {
        self.covered_ns = self.covered_ns.saturating_add(overlap_ns);
        self.presenter = frame.thread.tid;
        self.count += u64::from(ends_here);
        if ends_here && !frame.cut {
            self.lengths.add(frame.duration());
        }
    }

    pub fn finish(
        mut self,
        process: &snapshot::Process,
        refreshes: &Refreshes,
    ) -> Option<snapshot::Frames> {
        let rate = |ns: u64| (ns > 0).then(|| 1e9 / ns as f64);
        let low_fps = self.lengths.mean_of_longest_percent().and_then(rate);
        let time = std::mem::take(&mut self.lengths).percentiles();
        (self.count > 0 || self.covered_ns > 0).then(|| snapshot::Frames {
            count: self.count,
            fps: time.and_then(|time| rate(time.mean_ns)),
            low_1_percent_fps: low_fps,
            time,
            flips: Some(self.flips).filter(|&flips| flips > 0),
            bound: time.and_then(|time| self.bound(time.p50_ns, process, refreshes)),
        })
    }

    fn bound(
        &self,
        median_ns: u64,
        process: &snapshot::Process,
        refreshes: &Refreshes,
    ) -> Option<Bound> {
        let share = |ns: Option<u64>| ns.unwrap_or(0) as f64 / self.covered_ns.max(1) as f64;
        let presenter = process
            .threads
            .iter()
            .find(|thread| thread.tid == self.presenter);
        let gpu = share(Some(process.busiest_class_ns));
        let waiting = share(presenter.and_then(|thread| thread.gpu_wait_ns));
        let working = share(presenter.and_then(|thread| thread.cpu_ns));
        if refreshes
            .periods()
            .any(|ns| (median_ns as f64 / ns - 1.0).abs() <= IN_STEP)
        {
            Some(Bound::Display)
        } else if gpu >= SATURATED || waiting >= MOST {
            Some(Bound::Gpu)
        } else {
            (working >= MOST || share(process.cpu_ns) >= SATURATED).then_some(Bound::Cpu)
        }
    }
}

/// Each CRTC's last vblank and the period that led up to it.
#[derive(Default)]
pub struct Refreshes(FxHashMap<(Owner, i64), Refresh>);

#[derive(Default)]
struct Refresh {
    last: Option<(u64, i64)>,
    periods: u64,
    total_ns: u64,
}

impl Refreshes {
    pub fn add(&mut self, vblank: &Span) {
        let (Some(crtc), Some(sequence)) =
            (vblank.integer(Key::Crtc), vblank.integer(Key::Sequence))
        else {
            return;
        };
        if self.0.len() > MAX_CRTCS {
            self.0.clear();
        }
        let refresh = self.0.entry((vblank.owner.clone(), crtc)).or_default();
        // The interrupt is off while nobody needs it, so only neighbours give a period.
        if let Some((time, previous)) = refresh.last.replace((vblank.end, sequence))
            && sequence.wrapping_sub(previous) == 1
        {
            refresh.periods += 1;
            refresh.total_ns = refresh
                .total_ns
                .saturating_add(vblank.end.saturating_sub(time));
        }
    }

    fn periods(&self) -> impl Iterator<Item = f64> {
        (self.0.values()).map(|refresh| refresh.total_ns as f64 / refresh.periods as f64)
    }
}

#[cfg(test)]
mod tests {
    use gputrace_trace::{Category, Item, Switch, ThreadId, Value, Wait};

    use super::*;
    use crate::summary::{Options, Summary};

    const MS: u64 = 1_000_000;
    const GAME: ThreadId = ThreadId { pid: 5, tid: 5 };

    /// Each frame is milliseconds on the CPU, then waiting for the GPU, then asleep. The display
    /// refreshes every 20 ms.
    fn figures(frames: impl Iterator<Item = [u64; 3]>) -> snapshot::Frames {
        let (mut summary, mut now) = (Summary::new(Options::default()), 0);
        for (index, [cpu, gpu, idle]) in (0..).zip(frames) {
            let (start, submitted) = (now, now + cpu * MS);
            now = submitted + (gpu + idle) * MS;
            for (time, next) in [(start, GAME.tid), (submitted, 0)] {
                summary.add(&Item::Switch(Switch {
                    time,
                    cpu: 0,
                    previous_state: 1,
                    next,
                    priority: 120,
                }));
            }
            summary.add(&Item::Wait(Box::new(Wait {
                thread: GAME,
                start: submitted,
                end: submitted + gpu * MS,
                job: None,
                waiter: None,
                cut: Default::default(),
                stack: None,
            })));
            let frame = Presented {
                thread: GAME,
                index,
                start,
                end: now,
                api: "egl".into(),
                cut: false,
            };
            summary.add(&Item::Span(frame.into_span()));
        }
        for sequence in 0..now / (20 * MS) {
            summary.add(&Item::Span(Box::new(Span {
                owner: Owner::System,
                category: Category::Vblank,
                name: "vblank".into(),
                start: sequence * 20 * MS,
                end: sequence * 20 * MS,
                arguments: vec![
                    ("crtc".into(), Value::Integer(0)),
                    ("sequence".into(), Value::Integer(sequence as i64)),
                ],
                stack: None,
            })));
        }
        let processes = summary.finish().processes;
        processes
            .into_iter()
            .find_map(|process| process.frames)
            .unwrap()
    }

    #[test]
    fn one_percent_lows_are_the_rate_of_the_slowest_frames() {
        for hundreds in [2, 200] {
            let slow = [[40, 0, 0], [60, 0, 0]].into_iter().cycle().take(hundreds);
            let frames = figures(slow.chain(std::iter::repeat_n([10, 0, 0], 99 * hundreds)));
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
    fn the_limit_is_named_only_where_the_time_shows_one() {
        let bound = |frame| figures(std::iter::repeat_n(frame, 50)).bound;
        assert_eq!(
            [[9, 1, 0], [3, 7, 0], [12, 2, 6], [3, 2, 25]].map(bound),
            [
                Some(Bound::Cpu),
                Some(Bound::Gpu),
                Some(Bound::Display),
                None
            ]
        );
    }
}
