//! Which stretch of time each trigger gets. Triggers that come close together share a dump.

use std::collections::VecDeque;
use std::ops::Range;

use gputrace_trace::{Nanos, Time};

/// How far a dump goes on after its trigger.
pub const AFTER: Nanos = Nanos::secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Spike,
    Timeout,
    Signal,
    Program,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spike => "spike",
            Self::Timeout => "GPU timeout",
            Self::Signal => "SIGUSR1",
            Self::Program => "request",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub kind: Kind,
    pub time: Time,
    /// Holds text that a traced process chose.
    pub reason: String,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// For each kind of trigger, so that spikes cannot use up the dump for a timeout.
    pub count: u32,
    /// From the end of one dump to the end of the next.
    pub gap_ns: Nanos,
}

pub struct Schedule {
    keep_ns: Nanos,
    limits: Limits,
    pending: VecDeque<(Range<Time>, Trigger)>,
    /// The time of the latest dump, be it pending or taken.
    last: Option<Range<Time>>,
    /// Further triggers do not stretch that dump past this.
    stretch_until: Time,
    /// By kind.
    wanted: [u64; 4],
    /// Kinds that have just passed their limit.
    pub exhausted: Vec<Kind>,
}

impl Schedule {
    pub fn new(keep_ns: Nanos, limits: Limits) -> Self {
        Self {
            keep_ns,
            limits,
            pending: VecDeque::new(),
            last: None,
            stretch_until: Time::ZERO,
            wanted: [0; 4],
            exhausted: Vec::new(),
        }
    }

    pub fn add(&mut self, trigger: Trigger) {
        let wished_end = trigger.time + AFTER;
        if let Some(last) = self.last.as_mut().filter(|l| l.contains(&trigger.time)) {
            if let Some((time, _)) = self.pending.back_mut() {
                time.end = time.end.max(wished_end.min(self.stretch_until));
                last.end = time.end;
            }
            return;
        }
        let wanted = &mut self.wanted[trigger.kind as usize];
        *wanted += 1;
        if *wanted > self.limits.count.into() {
            let is_first = *wanted - 1 == u64::from(self.limits.count);
            return self.exhausted.extend(is_first.then_some(trigger.kind));
        }
        // A trigger that comes too soon is not dropped: its dump runs on until one is allowed.
        let allowed = (self.last.as_ref()).map_or(Time::ZERO, |last| last.end + self.limits.gap_ns);
        let time = trigger.time - self.keep_ns..wished_end.max(allowed);
        self.stretch_until = time.end + AFTER;
        self.last = Some(time.clone());
        self.pending.push_back((time, trigger));
    }

    pub fn needed_from(&self) -> Option<Time> {
        self.pending.iter().map(|(time, _)| time.start).min()
    }

    /// The end of the next dump.
    pub fn next_end(&self) -> Option<Time> {
        self.pending.front().map(|(time, _)| time.end)
    }

    pub fn take_due(&mut self, settled: Time) -> Option<(Range<Time>, Trigger)> {
        self.pending.pop_front_if(|(time, _)| time.end <= settled)
    }
}
