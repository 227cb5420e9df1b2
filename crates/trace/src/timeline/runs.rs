//! From switches to runs: which thread had which CPU, and when.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Switch;
use crate::{Tid, Time};

/// A thread's stay on a CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub tid: Tid,
    pub cpu: u16,
    pub time: Range<Time>,
    /// As [`Switch::previous_state`].
    pub left_as: u16,
}

/// Each CPU's last switch, which the next one makes into a run.
#[derive(Clone, Default)]
pub struct Runs(FxHashMap<u16, Switch>);

impl Runs {
    /// Returns the run that the switch ends, unless the CPU was idle.
    #[inline]
    pub fn switch(&mut self, switch: &Switch) -> Option<Run> {
        let previous = self.0.insert(switch.cpu, *switch)?;
        previous.run(switch.time, switch.previous_state)
    }

    /// The run that has the CPU, as if it ended at `time`.
    pub fn open_on(&self, cpu: u16, time: Time) -> Option<Run> {
        self.0.get(&cpu)?.run(time, Switch::UNKNOWN)
    }

    pub fn last_switches(&self) -> impl Iterator<Item = &Switch> {
        self.0.values()
    }

    /// The runs that have not ended, as if they did at `time`.
    pub fn open(&self, time: Time) -> impl Iterator<Item = Run> {
        (self.0.values()).filter_map(move |switch| switch.run(time, Switch::UNKNOWN))
    }
}

impl Switch {
    #[inline]
    fn run(&self, end: Time, left_as: u16) -> Option<Run> {
        (self.next != Tid::NONE).then_some(Run {
            tid: self.next,
            cpu: self.cpu,
            time: self.time..end,
            left_as,
        })
    }
}
