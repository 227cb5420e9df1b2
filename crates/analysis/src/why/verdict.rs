//! Compares a frame's parts with those of normal frames, and names the excess.

use std::collections::BTreeMap;

use gputrace_trace::{Owner, Stack};

use super::breakdown::{Blame, Breakdown};
use super::history::History;
use super::series::{Interval, length};
use super::usual::median;
use super::{Cause, calls};

/// A call is the one that grew if it has this share of its caller's growth.
const GROWTH_SHARE: f64 = 0.6;
/// A clock below this share of the usual one has dropped.
const CLOCK_DROP: f64 = 0.9;

pub struct Measured {
    pub interval: Interval,
    pub breakdown: Breakdown,
    pub scopes: super::scopes::Exclusive,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub cause: Cause,
    pub culprit: String,
    /// What happened, as a clause that names the culprit.
    pub story: String,
    /// How much of the frame's excess this cause accounts for.
    pub excess_ns: u64,
    pub stack: Option<Stack>,
}

pub struct Comparison<'a> {
    pub history: &'a History,
    pub frame: &'a Measured,
    pub normal: &'a [Measured],
}

impl Comparison<'_> {
    fn usually(&self, measure: impl Fn(&Breakdown) -> u64) -> u64 {
        let values = self.normal.iter().map(|frame| measure(&frame.breakdown));
        median(&mut values.collect::<Vec<_>>())
    }

    fn excess(&self, measure: impl Fn(&Breakdown) -> u64) -> u64 {
        measure(&self.frame.breakdown).saturating_sub(self.usually(measure))
    }

    pub fn usual_parts(&self) -> BTreeMap<Cause, u64> {
        let part = |cause| (cause, self.usually(|frame| frame.total(cause)));
        Cause::ALL
            .into_iter()
            .map(part)
            .filter(|part| part.1 > 0)
            .collect()
    }

    /// The frame's parts, and what made it late.
    pub fn judge(&self, usual_ns: u64) -> (BTreeMap<Cause, u64>, Verdict) {
        let breakdown = &self.frame.breakdown;
        let mut parts: BTreeMap<_, _> = Cause::ALL
            .map(|cause| (cause, breakdown.total(cause)))
            .into();
        // Work that takes longer than a refresh is why the frame then had to wait for the next.
        let overran = !self.normal.is_empty()
            && length(&self.frame.interval) - parts[&Cause::Display] > usual_ns;
        let excesses = Cause::ALL.map(|cause| (self.excess(|frame| frame.total(cause)), cause));
        let candidates = excesses
            .into_iter()
            .filter(|&(_, cause)| !(overran && cause == Cause::Display));
        let (excess_ns, cause) = candidates.max().unwrap_or((0, Cause::Unknown));

        let grown = (breakdown.parts.iter())
            .filter(|(blame, _)| blame.cause == cause && excess_ns > 0)
            .max_by_key(|(blame, _)| {
                self.excess(|frame| frame.parts.get(blame).map_or(0, |part| part.ns))
            });
        let mut stack = grown.and_then(|(_, part)| part.stack.clone());
        let sharper = match cause {
            Cause::Cpu => self.grown_code().map(|(blame, code)| {
                stack = code;
                blame
            }),
            Cause::Gpu => self
                .throttled(excess_ns)
                .or_else(|| self.alongside(excess_ns)),
            Cause::GpuMemory => self.moved(usual_ns),
            Cause::Display => self.missed_vblank(usual_ns),
            _ => None,
        };
        if let Some(blame) = sharper.as_ref().filter(|blame| blame.cause != cause) {
            parts.entry(cause).and_modify(|ns| *ns -= excess_ns);
            parts.entry(blame.cause).and_modify(|ns| *ns += excess_ns);
        }
        parts.retain(|_, ns| *ns > 0);
        let blame = (sharper.or(grown.map(|(blame, _)| blame.clone())))
            .unwrap_or_else(|| Blame::unknown("no part of it took longer than usual"));
        let verdict = Verdict {
            cause: blame.cause,
            culprit: blame.culprit,
            story: blame.story,
            // Other parts may have shrunk, as a wait does when the work before it grows.
            excess_ns: match length(&self.frame.interval).saturating_sub(usual_ns) {
                whole @ 1.. if !self.normal.is_empty() => excess_ns.min(whole),
                _ => excess_ns,
            },
            stack,
        };
        (parts, verdict)
    }

    /// Goes down the calls for as long as one holds most of the growth, then names those that share it.
    fn grown_code(&self) -> Option<(Blame, Option<Stack>)> {
        let code = &self.frame.breakdown.code;
        let growth = |root: &[String]| {
            self.excess(|frame| {
                let below = frame.code.range(root.to_vec()..);
                below
                    .take_while(|(path, _)| path.starts_with(root))
                    .map(|(_, part)| part.ns)
                    .sum()
            })
        };
        let mut root: Vec<String> = Vec::new();
        let whole = Some(growth(&root)).filter(|&ns| ns > 0)?;
        let sharing = loop {
            let below = code.keys().filter(|path| path.starts_with(&root));
            let mut callees: Vec<_> = below.filter_map(|path| path.get(..=root.len())).collect();
            callees.dedup();
            let mut callees: Vec<_> = callees
                .into_iter()
                .map(|path| (growth(path), path))
                .collect();
            callees.sort_by(|a, b| b.cmp(a));
            match callees.first() {
                Some(&(ns, path)) if ns as f64 >= GROWTH_SHARE * whole as f64 => {
                    root = path.to_vec()
                }
                _ => break callees,
            }
        };
        let sharing = sharing.iter().take(3).filter(|(ns, _)| ns * 5 >= whole);
        let sharing: Vec<&str> = sharing.map(|(_, path)| path[root.len()].as_str()).collect();
        let inside = code.iter().filter(|(path, _)| path.starts_with(&root));
        let stack = inside.max_by_key(|(_, part)| part.ns)?.1.stack.clone();
        root.extend((!sharing.is_empty()).then(|| sharing.join(" and ")));
        Some((
            Blame::new(Cause::Cpu, ("it ran ", ""), calls::join(&root)),
            stack,
        ))
    }

    fn throttled(&self, excess_ns: u64) -> Option<Blame> {
        let owner = Owner::Device(self.frame.breakdown.device.clone()?);
        let counters = self
            .history
            .counters
            .iter()
            .filter(|(track, _)| track.owner == owner);
        let (_, clock) = counters
            .clone()
            .find(|(track, _)| &*track.name == "gpu.clock")?;
        // A sensor is read less often than frames come, so a frame may hold no reading of its own.
        let readings = |values: &super::series::Series<f64>, interval: &Interval| -> Vec<f64> {
            let inside: Vec<_> = values
                .ending_in(interval)
                .map(|reading| reading.1)
                .collect();
            let nearest = [
                values.before(interval.start).next(),
                values.after(interval.end).next(),
            ];
            let distance = |time: u64| time.abs_diff(interval.start.midpoint(interval.end));
            let nearest = nearest
                .into_iter()
                .flatten()
                .min_by_key(|(at, _)| distance(at.end));
            if inside.is_empty() {
                nearest.map(|reading| reading.1).into_iter().collect()
            } else {
                inside
            }
        };
        let megahertz = |interval: &Interval| {
            let readings = readings(clock, interval);
            (readings.iter().sum::<f64>() / readings.len() as f64) as u64
        };
        let usual = median(
            &mut self
                .normal
                .iter()
                .map(|frame| megahertz(&frame.interval))
                .collect::<Vec<_>>(),
        );
        let now = megahertz(&self.frame.interval);
        let share = now as f64 / usual as f64;
        let lost_ns = self.frame.breakdown.total(Cause::Gpu) as f64 * (1.0 - share);
        if !(now > 0 && share < CLOCK_DROP && lost_ns * 2.0 >= excess_ns as f64) {
            return None;
        }
        let limits = counters.filter(|(_, values)| {
            readings(values, &self.frame.interval)
                .iter()
                .any(|&on| on > 0.0)
        });
        let mut reasons: Vec<_> = limits
            .filter_map(|(track, _)| track.name.strip_prefix("gpu.throttled."))
            .collect();
        reasons.sort_unstable();
        let reason = match &reasons[..] {
            [] => "no reason reported".into(),
            reasons => format!("{} limit", reasons.join(" and ")),
        };
        let culprit = format!("{usual} to {now} MHz ({reason})");
        Some(Blame::new(
            Cause::Throttled,
            ("the GPU's clock fell from ", ""),
            culprit,
        ))
    }

    /// The program's usual jobs took longer, and another process was newly busy for at least that long.
    fn alongside(&self, excess_ns: u64) -> Option<Blame> {
        let breakdown = &self.frame.breakdown;
        let is_new =
            |blame| self.usually(|frame| frame.parts.get(blame).map_or(0, |part| part.ns)) == 0;
        let own = breakdown
            .parts
            .iter()
            .filter(|(blame, _)| blame.cause == Cause::Gpu);
        let new_ns: u64 = own
            .filter(|(blame, _)| is_new(*blame))
            .map(|(_, part)| part.ns)
            .sum();
        let overlap =
            |process| self.excess(|frame| frame.alongside.get(process).copied().unwrap_or(0));
        let (overlap_ns, process) = breakdown
            .alongside
            .keys()
            .map(|process| (overlap(process), process))
            .max()?;
        let story = (
            "by estimate, ",
            " slowed its jobs by running alongside them",
        );
        (overlap_ns >= excess_ns && new_ns * 2 < excess_ns)
            .then(|| Blame::new(Cause::GpuContention, story, process.clone()))
    }

    fn moved(&self, usual_ns: u64) -> Option<Blame> {
        let frame = &self.frame.interval;
        let lately = frame.start.saturating_sub(usual_ns)..frame.end;
        let bytes: f64 = self
            .history
            .moved_bytes
            .meeting(&lately)
            .map(|moved| moved.1 as f64)
            .sum();
        let culprit = format!("{:.1} MiB", bytes / f64::from(1 << 20));
        (bytes > 0.0).then(|| {
            Blame::new(
                Cause::GpuMemory,
                ("the driver moved ", " of GPU memory"),
                culprit,
            )
        })
    }

    fn missed_vblank(&self, usual_ns: u64) -> Option<Blame> {
        let frame = &self.frame.interval;
        let due = frame.start.saturating_add(usual_ns / 2)..frame.end.saturating_sub(usual_ns / 2);
        let (_, (crtc, sequence)) = self.history.vblanks.ending_in(&due).next()?;
        let culprit = format!("vblank {sequence} of CRTC {crtc}");
        Some(Blame::new(
            Cause::Display,
            ("it was ready, and yet missed ", ""),
            culprit,
        ))
    }
}
