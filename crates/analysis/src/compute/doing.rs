//! What a thread was doing for a stretch of time, as its scopes tell and the walk of `why` finds.

use std::ops::Range;

use gputrace_trace::{Nanos, Text, Time, units};
use rustc_hash::FxHashMap;

use super::names;
use crate::summary::coverage::Coverage;
use crate::why::nesting::{self, Scope};
use crate::why::{Activities, Cause, Verdict};

/// Past this many, the outer scopes are left out.
const MAX_SCOPES: usize = 32;

/// A reason for a gap that lies in the order of its launches, and in no scope's name.
#[derive(Clone, Copy)]
pub enum Launching {
    /// The queue ran empty while the thread waited for it, and the thread had nothing ready.
    AfterSync,
    /// The last kernel was over before the thread could launch the next.
    SmallKernels,
    /// The next job was launched already, and something on the GPU held it back.
    Queued,
}

#[derive(Default)]
pub struct Doing {
    /// Its name, and its words.
    pub activity: Option<(String, String)>,
    /// The names of the scopes that were open for half of the time or more, the innermost first.
    pub scopes: Vec<Text>,
    /// What the walk found, in a recording.
    pub walked: Option<Verdict>,
}

impl Launching {
    pub fn activity(self) -> (String, String) {
        let (name, words) = match self {
            Self::AfterSync => ("after-sync", "catching up after a sync"),
            Self::SmallKernels => ("small-kernels", "launching kernels too small to keep up"),
            Self::Queued => ("queued", "done launching; the job waited in its queue"),
        };
        (name.into(), words.into())
    }
}

impl Doing {
    /// `scopes` are one thread's, of any kind.
    pub fn of(stretch: &Range<Time>, scopes: Vec<Scope>) -> Self {
        let mut ordered = Vec::from_iter(&scopes);
        ordered.sort_by_key(|scope| scope.time.start);
        // With each name goes the length of its longest call, which orders those that nest.
        let mut named: FxHashMap<&Text, (Coverage, Nanos)> = FxHashMap::default();
        for Scope { time, name, .. } in ordered {
            let (covered, longest) = named.entry(name).or_default();
            covered.add(time.start.max(stretch.start)..time.end.min(stretch.end));
            *longest = (*longest).max(time.end - time.start);
        }
        let half = Nanos((stretch.end - stretch.start).0.div_ceil(2).max(1));
        let open = named.into_iter().filter(|(_, own)| own.0.total() >= half);
        let mut open = Vec::from_iter(open.map(|(name, own)| (own.1, name.clone())));
        open.sort();

        let stacks = nesting::stacks(scopes, std::slice::from_ref(stretch));
        let stacks = Vec::from_iter(stacks.iter().map(|(stack, ns)| (stack, *ns)));
        let activity = Activities::built_in().of("", &stacks, false);
        Self {
            activity: activity.map(|own| (own.name.clone(), own.doing.clone())),
            scopes: open.into_iter().take(MAX_SCOPES).map(|own| own.1).collect(),
            walked: None,
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        Some(self.walked.as_ref()?.cause)
    }

    /// The name of the activity.
    pub fn name(&self) -> Option<String> {
        match &self.walked {
            Some(verdict) => Some(verdict.activity.as_ref()?.name.clone()),
            None => Some(self.activity.as_ref()?.0.clone()),
        }
    }

    pub fn words(&self) -> Option<String> {
        if let Some(verdict) = &self.walked {
            return Some(format!(
                "{} {}",
                units::duration(verdict.excess_ns),
                verdict.story
            ));
        }
        let parts = [
            self.activity.as_ref().map(|own| own.1.clone()),
            brief(&self.scopes),
        ];
        Some(Vec::from_iter(parts.into_iter().flatten()).join(": "))
            .filter(|words| !words.is_empty())
    }
}

/// The innermost of these scopes, and the program's own function around it.
fn brief(scopes: &[impl AsRef<str>]) -> Option<String> {
    let mut scopes = scopes.iter().map(AsRef::as_ref);
    let is_own = |name: &&str| {
        names::python_function(name).is_some_and(|(file, ..)| !names::is_library(file))
    };
    let show = |name: &str| match names::python_function(name) {
        Some((file, line, function)) => format!(
            "{function} ({}:{line})",
            file.rsplit('/').next().unwrap_or(file)
        ),
        None => name.into(),
    };
    let innermost = scopes.next()?;
    let around = scopes.clone().find(is_own).or(scopes.next());
    Some(match around.filter(|_| !is_own(&innermost)) {
        Some(around) => format!("{} < {}", show(innermost), show(around)),
        None => show(innermost),
    })
}
