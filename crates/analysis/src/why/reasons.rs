//! What the counters and the other processes' jobs add to a root on the GPU or the display.

use gputrace_trace::{Engine, Nanos, Owner, Pid, Time};

use super::Cause;
use super::pace::median;
use super::path::{Part, Root};
use super::series::{Interval, Series, common, length};
use super::verdict::{Comparison, Measured};

/// A clock below this share of the usual one has dropped.
const CLOCK_DROP: f64 = 0.9;

pub enum Reason {
    /// In MHz, with the limits that were reported.
    ClockDrop {
        from: u64,
        to: u64,
        limits: Vec<String>,
    },
    /// This process newly had another engine. That it slowed the jobs is an estimate.
    Alongside(Pid),
    Moved {
        bytes: u64,
    },
    MissedVblank {
        crtc: i64,
        sequence: i64,
    },
}

impl Reason {
    pub fn cause(&self) -> Cause {
        match self {
            Self::ClockDrop { .. } => Cause::Throttled,
            Self::Alongside(_) => Cause::GpuContention,
            Self::Moved { .. } => Cause::GpuMemory,
            Self::MissedVblank { .. } => Cause::Display,
        }
    }
}

/// A sensor is read less often than frames come, so a frame may hold no reading of its own.
fn readings(values: &Series<f64>, interval: &Interval) -> Vec<f64> {
    let inside = Vec::from_iter(values.ending_in(interval).map(|reading| reading.1));
    if !inside.is_empty() {
        return inside;
    }
    let around = [
        values.before(interval.start).next(),
        values.after(interval.end).next(),
    ];
    let distance = |time: Time| time.abs_diff(interval.start.midpoint(interval.end));
    let nearest = around
        .into_iter()
        .flatten()
        .min_by_key(|(at, _)| distance(at.end));
    nearest.map(|reading| reading.1).into_iter().collect()
}

impl Comparison<'_> {
    pub(super) fn reason(&self, part: &Part, excess_ns: Nanos) -> Option<Reason> {
        let frame = &self.frame.interval;
        match &part.root {
            Root::OwnJob(engine) => (self.clock_drop(engine, excess_ns))
                .or_else(|| self.alongside(part, engine, excess_ns)),
            Root::MovingMemory => {
                let lately = frame.start - self.period_ns..frame.end;
                let moves = self.history.moved_bytes.meeting(&lately);
                let bytes = moves.map(|moved| moved.1).fold(0, u64::saturating_add);
                (bytes > 0).then_some(Reason::Moved { bytes })
            }
            Root::Refresh => {
                let half = self.period_ns / 2;
                let due = frame.start + half..frame.end - half;
                let (_, vblank) = self.history.vblanks.ending_in(&due).next()?;
                Some(Reason::MissedVblank {
                    crtc: vblank.crtc,
                    sequence: vblank.sequence,
                })
            }
            _ => None,
        }
    }

    /// The clock fell by enough to account for half of the excess.
    fn clock_drop(&self, engine: &Engine, excess_ns: Nanos) -> Option<Reason> {
        let owner = Owner::Device(engine.device.clone());
        let counters = (self.history.counters.iter()).filter(|(track, _)| track.owner == owner);
        let (_, clock) = (counters.clone()).find(|(track, _)| &*track.name == "gpu.clock")?;
        let megahertz = |frame: &Measured| {
            let readings = readings(clock, &frame.interval);
            (readings.iter().sum::<f64>() / readings.len() as f64) as u64
        };
        let (from, to) = (
            median(&mut Vec::from_iter(self.normal.iter().map(megahertz))),
            megahertz(self.frame),
        );
        let share = to as f64 / from as f64;
        let lost_ns = self.frame.totals.get(&Cause::Gpu)?.as_f64() * (1.0 - share);
        let is_on = |values| {
            readings(values, &self.frame.interval)
                .iter()
                .any(|&on| on > 0.0)
        };
        let limits = counters.filter(|(_, values)| is_on(values));
        let mut limits =
            Vec::from_iter(limits.filter_map(|(track, _)| {
                Some(track.name.strip_prefix("gpu.throttled.")?.to_owned())
            }));
        limits.sort_unstable();
        (to > 0 && share < CLOCK_DROP && lost_ns * 2.0 >= excess_ns.as_f64())
            .then_some(Reason::ClockDrop { from, to, limits })
    }

    /// The program's usual job took longer, and another process was newly busy for at least that long.
    fn alongside(&self, part: &Part, engine: &Engine, excess_ns: Nanos) -> Option<Reason> {
        let is_alike = |other: &Part| other.root == part.root && other.stack == part.stack;
        if self.usually(|frame| frame.sum(is_alike)) == Nanos::ZERO {
            return None;
        }
        let history = self.history;
        let others = |frame: &Measured| {
            let window = frame.interval.clone();
            let engines = history
                .engines
                .iter()
                .filter(|(other, _)| other.device == engine.device && other.name != engine.name);
            let jobs = engines.flat_map(|(_, jobs)| jobs.meeting(&window));
            let overlap = |(run, id): &(Interval, _)| {
                Some((history.jobs.get(id)?.pid()?, length(&common(run, &window))))
            };
            Vec::from_iter(
                jobs.filter_map(overlap)
                    .filter(|(pid, _)| *pid != part.thread.pid),
            )
        };
        let busy = |frame: &Measured, pid| {
            others(frame)
                .iter()
                .filter(|job| job.0 == pid)
                .map(|job| job.1)
                .sum()
        };
        let pids =
            std::collections::BTreeSet::from_iter(others(self.frame).into_iter().map(|job| job.0));
        let (overlap_ns, pid) = pids
            .into_iter()
            .map(|pid| (self.excess(|frame| busy(frame, pid)), pid))
            .max()?;
        (overlap_ns >= excess_ns).then_some(Reason::Alongside(pid))
    }
}
