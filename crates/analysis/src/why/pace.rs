//! What is late, judged against the pace of the frames on both sides.

use gputrace_trace::{Nanos, Presented};

/// How many whole frames are looked back on, and ahead to.
pub const BEHIND: usize = 30;
pub const AHEAD: usize = 15;
/// No frame waits longer than this for those that follow it.
pub const AHEAD_NS: Nanos = Nanos::secs(2);
/// Fewer frames set no pace.
const FEWEST: usize = 3;
/// A slower pace has this many of the frames ahead, or this much of the time.
const LASTING: (usize, Nanos) = (2 * AHEAD / 3, Nanos(AHEAD_NS.0 / 2));
/// Nobody sees a smaller delay, however short the frames are.
const NOTICEABLE: Nanos = Nanos::millis(2);

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lateness {
    /// It took too long.
    Long,
    /// It is the first of many that take longer than those before.
    Slowdown,
    /// It was presented in time, and shown late.
    ShownLate,
    /// It was never shown, though the frames around it were.
    Dropped,
    /// It was never presented.
    Freeze,
}

/// Zero for no values.
pub fn median<T: Copy + Ord + Default>(values: &mut [T]) -> T {
    quantile(values, 2)
}

/// The value that one in `one_in` of them lies above.
fn quantile<T: Copy + Ord + Default>(values: &mut [T], one_in: usize) -> T {
    match values.len() {
        0 => T::default(),
        count => *values.select_nth_unstable(count * (one_in - 1) / one_in).1,
    }
}

/// The longest that still passes for `ns`.
pub fn tolerated(ns: Nanos) -> Nanos {
    ns + (ns / 2).max(NOTICEABLE)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub usual_ns: Nanos,
    /// A longer time is late.
    pub limit_ns: Nanos,
}

impl Pace {
    /// Where a third of the times are long, as in a film's cadence, that is the habit.
    pub fn of(mut times: Vec<Nanos>) -> Option<Self> {
        (times.len() >= FEWEST).then(|| {
            let (usual_ns, common) = (median(&mut times), quantile(&mut times, 3));
            Self {
                usual_ns,
                limit_ns: tolerated(usual_ns).max(common + common / 4),
            }
        })
    }
}

/// A frame's neighbours in its window's series, the nearest first.
pub struct Neighbours<'a> {
    pub before: Vec<&'a Presented>,
    pub after: Vec<&'a Presented>,
}

/// What is wrong with a frame, if anything, and the pace that says so.
pub struct Finding {
    pub lateness: Option<Lateness>,
    pub pace: Pace,
    /// For a frame that was shown late or dropped.
    pub usual_latency_ns: Option<Nanos>,
}

fn durations(frames: &[&Presented]) -> Vec<Nanos> {
    frames.iter().map(|frame| frame.duration()).collect()
}

/// Whether none of the frames was dropped, but for a run of the nearest.
fn drops_no_others(frames: &[&Presented]) -> bool {
    let mut others = frames.iter().skip_while(|frame| frame.is_dropped());
    others.all(|frame| !frame.is_dropped())
}

impl Neighbours<'_> {
    /// Whether the frames `before` leave it possible that the frame is late. No frame is late
    /// otherwise, so a recording holds only these back.
    pub fn may_be_late(&self, frame: &Presented) -> bool {
        let stands_out = |time: fn(&Presented) -> Option<Nanos>| {
            let least = self.before.iter().filter_map(|frame| time(frame)).min();
            time(frame).is_some_and(|own| {
                self.before.len() < FEWEST || least.is_some_and(|least| own > tolerated(least))
            })
        };
        !frame.cut
            && (stands_out(|frame| Some(frame.duration()))
                || stands_out(Presented::display_interval_ns)
                || (frame.is_dropped() && drops_no_others(&self.before)))
    }

    pub fn judge(&self, frame: &Presented, budget_ns: Option<Nanos>) -> Finding {
        let (pace, is_slowdown) = self.pace(frame);
        let alone = Pace {
            usual_ns: frame.duration(),
            limit_ns: Nanos::MAX,
        };
        let mut pace = pace.unwrap_or(alone);
        pace.limit_ns = budget_ns.unwrap_or(pace.limit_ns);
        let (is_suspect, is_long) = (self.may_be_late(frame), frame.duration() > pace.limit_ns);
        let on_screen = (is_suspect && !is_long && budget_ns.is_none())
            .then(|| self.on_screen(frame))
            .flatten();
        let lateness = match budget_ns {
            _ if frame.cut || !is_long => on_screen.map(|(lateness, _)| lateness),
            Some(_) => Some(Lateness::Long),
            None if is_slowdown => Some(Lateness::Slowdown).filter(|_| is_suspect),
            None => Some(Lateness::Long).filter(|_| is_suspect),
        };
        Finding {
            lateness,
            pace,
            usual_latency_ns: on_screen.map(|(_, ns)| ns),
        }
    }

    /// The pace to judge by, and whether the frame begins a slower one.
    fn pace(&self, frame: &Presented) -> (Option<Pace>, bool) {
        let (Some(before), Some(after)) = (
            Pace::of(durations(&self.before)),
            Pace::of(durations(&self.after)),
        ) else {
            return (
                (Pace::of(durations(&self.before)).or_else(|| Pace::of(durations(&self.after))))
                    .or_else(|| self.of_few_steps(frame)),
                false,
            );
        };
        let nearest_keep = |frames: &[&Presented], pace: Pace| {
            frames
                .iter()
                .take(2)
                .all(|own| own.duration() <= pace.limit_ns)
        };
        let is_slow = |own: &&Presented| own.duration() > before.limit_ns;
        let slow = Vec::from_iter(self.after.iter().copied().filter(is_slow));
        // A burst of hitches is no new pace.
        let is_lasting =
            slow.len() >= LASTING.0 || durations(&slow).iter().sum::<Nanos>() >= LASTING.1;
        if after.usual_ns > before.limit_ns && is_lasting {
            // The change may be still to come, or have come a few frames ago.
            let has_begun = self
                .before
                .iter()
                .take(AHEAD)
                .filter(|own| is_slow(own))
                .count()
                >= FEWEST
                || self.before.first().is_some_and(is_slow);
            let goes_on = self.after.iter().take(2).all(is_slow);
            match has_begun {
                true => (Some(after), false),
                false => (Some(before), goes_on && frame.duration() <= after.limit_ns),
            }
        } else if before.usual_ns > after.limit_ns {
            (
                Some(if nearest_keep(&self.before, after) {
                    after
                } else {
                    before
                }),
                false,
            )
        } else {
            (
                Pace::of([durations(&self.before), durations(&self.after)].concat()),
                false,
            )
        }
    }

    /// A profiler keeps only a few steps, so any two others set the pace.
    fn of_few_steps(&self, frame: &Presented) -> Option<Pace> {
        let times = [durations(&self.before), durations(&self.after)].concat();
        Pace::of(times.repeat(2)).filter(|_| frame.api == gputrace_trace::FrameApi::Step)
    }

    /// For a frame that was presented in time. Also gives the usual latency.
    fn on_screen(&self, frame: &Presented) -> Option<(Lateness, Nanos)> {
        let all = || self.before.iter().chain(&self.after);
        let intervals = Pace::of(all().filter_map(|own| own.display_interval_ns()).collect())?;
        let mut latencies = Vec::from_iter(all().filter_map(|own| own.latency_ns()));
        let (usual, common) = (median(&mut latencies), quantile(&mut latencies, 3));
        if frame.is_dropped() {
            let is_rare = drops_no_others(&self.before)
                && drops_no_others(&self.after)
                && latencies.len() >= AHEAD;
            return is_rare.then_some((Lateness::Dropped, usual));
        }
        let is_late = frame.display_interval_ns()? > intervals.limit_ns
            && frame.latency_ns()? > common + (intervals.usual_ns / 2).max(NOTICEABLE);
        is_late.then_some((Lateness::ShownLate, usual))
    }
}
