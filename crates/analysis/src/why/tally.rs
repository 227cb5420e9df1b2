//! The late frames in sum, as `record`, `report` and the pages lead with them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_trace::Nanos;
use gputrace_trace::units::milliseconds;

use super::{Cause, Explanation, Lateness};

#[derive(Clone, Default)]
pub struct Tally {
    /// Late or not. The caller counts them.
    pub frames: u64,
    causes: BTreeMap<Cause, Cost>,
    /// The late frame or the freeze that lost the most time.
    pub worst: Option<Explanation>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub frames: u64,
    pub lost_ns: Nanos,
}

impl Tally {
    pub fn add(&mut self, frame: &Explanation) {
        let Some(verdict) = &frame.verdict else {
            return;
        };
        // A freeze has no present, so it is not one of the frames.
        if frame.lateness != Some(Lateness::Freeze) {
            let cost = self.causes.entry(verdict.cause).or_default();
            cost.frames += 1;
            cost.lost_ns += frame.lost_ns();
        }
        if self.worst.as_ref().map(Explanation::lost_ns) < Some(frame.lost_ns()) {
            self.worst = Some(frame.clone());
        }
    }

    pub fn late(&self) -> u64 {
        self.causes.values().map(|cost| cost.frames).sum()
    }

    /// The costliest first.
    pub fn causes(&self) -> Vec<(Cause, Cost)> {
        let mut causes = Vec::from_iter(self.causes.clone());
        causes.sort_by_key(|(_, cost)| Reverse(cost.lost_ns));
        causes
    }

    /// How many were late, and the worst of them. The second holds a traced process's names.
    pub fn sentences(&self) -> Vec<String> {
        let (frames, late) = (self.frames, self.late());
        let verb = if late == 1 { "was" } else { "were" };
        let count = match self.causes().first() {
            None if frames == 0 || self.worst.is_some() => None,
            None => Some(format!("None of {frames} frames was late.")),
            Some((cause, cost)) => Some(format!(
                "{late} of {frames} frames {verb} late. The costliest cause is {}, with {} ms lost.",
                cause.name(),
                milliseconds(cost.lost_ns)
            )),
        };
        let worst = self.worst.iter().map(|worst| {
            let owner = format!("{} (pid {})", worst.process, worst.frame.thread.pid);
            format!("The worst, in {}: {}", owner.trim_start(), worst.sentence())
        });
        count.into_iter().chain(worst).collect()
    }
}
