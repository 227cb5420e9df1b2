//! What is late, judged against the pace of the frames on both sides.

use gputrace_trace::Presented;

/// How many whole frames are looked back on, and ahead to.
pub const BEHIND: usize = 30;
pub const AHEAD: usize = 15;
/// No frame waits longer than this for those that follow it.
pub const AHEAD_NS: u64 = 2_000_000_000;
/// Fewer frames set no pace.
const FEWEST: usize = 3;
/// A slower pace has this many of the frames ahead, or this much of the time.
const LASTING: (usize, u64) = (2 * AHEAD / 3, AHEAD_NS / 2);
/// Nobody sees a smaller delay, however short the frames are.
const NOTICEABLE_NS: u64 = 2_000_000;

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
pub fn median(values: &mut [u64]) -> u64 {
    quantile(values, 2)
}

/// The value that one in `one_in` of them lies above.
fn quantile(values: &mut [u64], one_in: usize) -> u64 {
    match values.len() {
        0 => 0,
        count => *values.select_nth_unstable(count * (one_in - 1) / one_in).1,
    }
}

/// The longest that still passes for `ns`.
pub fn tolerated(ns: u64) -> u64 {
    ns.saturating_add((ns / 2).max(NOTICEABLE_NS))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub usual_ns: u64,
    /// A longer time is late.
    pub limit_ns: u64,
}

impl Pace {
    /// Where a third of the times are long, as in a film's cadence, that is the habit.
    pub fn of(mut times: Vec<u64>) -> Option<Self> {
        (times.len() >= FEWEST).then(|| {
            let (usual_ns, common) = (median(&mut times), quantile(&mut times, 3));
            Self {
                usual_ns,
                limit_ns: tolerated(usual_ns).max(common.saturating_add(common / 4)),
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
    pub usual_latency_ns: Option<u64>,
}

fn durations(frames: &[&Presented]) -> Vec<u64> {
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
        let stands_out = |time: fn(&Presented) -> Option<u64>| {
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

    pub fn judge(&self, frame: &Presented, budget_ns: Option<u64>) -> Finding {
        let (pace, is_slowdown) = self.pace(frame);
        let alone = Pace {
            usual_ns: frame.duration(),
            limit_ns: u64::MAX,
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
            slow.len() >= LASTING.0 || durations(&slow).iter().sum::<u64>() >= LASTING.1;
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
    fn on_screen(&self, frame: &Presented) -> Option<(Lateness, u64)> {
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
            && frame.latency_ns()?
                > common.saturating_add((intervals.usual_ns / 2).max(NOTICEABLE_NS));
        is_late.then_some((Lateness::ShownLate, usual))
    }
}
