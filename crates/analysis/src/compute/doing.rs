//! What a thread was doing for a stretch of time, as far as its scopes tell.

use std::ops::Range;

use gputrace_trace::Text;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::names;
use crate::summary::coverage::Coverage;

/// Past this many, the outer scopes are left out.
const MAX_SCOPES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    GarbageCollection,
    Compiling,
    LoadingData,
    Allocating,
    Sync,
    /// The queue ran empty while the thread waited for it, and the thread had nothing ready.
    AfterSync,
    /// The last kernel was over before the thread could launch the next.
    SmallKernels,
    /// The next job was launched already, and something on the GPU held it back.
    Queued,
}

impl Activity {
    pub fn words(self) -> &'static str {
        match self {
            Self::GarbageCollection => "collecting garbage",
            Self::Compiling => "compiling",
            Self::LoadingData => "loading data",
            Self::Allocating => "allocating or freeing memory",
            Self::Sync => "waiting in a sync",
            Self::AfterSync => "catching up after a sync",
            Self::SmallKernels => "launching kernels too small to keep up",
            Self::Queued => "done launching; the job waited in its queue",
        }
    }

    /// What a scope or call of this name stands for.
    pub fn of(name: &str) -> Option<Self> {
        let fits = |part: &&str| name.contains(part);
        SIGNS
            .iter()
            .find(|(_, parts)| parts.iter().any(fits))
            .map(|sign| sign.0)
    }
}

/// Parts of names. Where scopes of several activities are open at once, the first of these counts.
const SIGNS: [(Activity, &[&str]); 5] = [
    (
        Activity::GarbageCollection,
        &[
            "<built-in function collect>",
            "Python GC",
            "gc.collect",
            "gc_collect",
        ],
    ),
    (
        Activity::Compiling,
        &[
            "(dynamo_timed)",
            "_dynamo/convert_frame.py",
            "triton/compiler/",
            "ModuleLoad",
            "LibraryLoad",
            "rtcCompile",
        ],
    ),
    (
        Activity::LoadingData,
        &["DataLoader", "utils/data/dataloader.py"],
    ),
    (
        Activity::Allocating,
        &[
            "hipMalloc",
            "cudaMalloc",
            "HostAlloc",
            "HostMalloc",
            "hipFree",
            "cudaFree",
            "HostFree",
        ],
    ),
    (
        Activity::Sync,
        &[
            "Synchronize",
            "_local_scalar_dense",
            "hipMemcpyWithStream",
            "hsa_signal_wait",
        ],
    ),
];

#[derive(Debug, Default, PartialEq)]
pub struct Doing {
    pub activity: Option<Activity>,
    /// The names of the scopes that were open for half of the time or more, the innermost first.
    pub scopes: Vec<Text>,
}

impl Doing {
    /// `scopes` are one thread's, of any kind and in any order.
    pub fn of<'a>(
        stretch: &Range<u64>,
        scopes: impl Iterator<Item = (Range<u64>, &'a Text)>,
    ) -> Self {
        let mut scopes = Vec::from_iter(scopes);
        scopes.sort_by_key(|(time, _)| time.start);
        // With each name goes the length of its longest call, which orders those that nest.
        let mut named: FxHashMap<&Text, (Coverage, u64, Option<Activity>)> = FxHashMap::default();
        let mut activities = SIGNS.map(|sign| (sign.0, Coverage::default()));
        for (time, name) in scopes {
            let part = time.start.max(stretch.start)..time.end.min(stretch.end);
            let (covered, longest, activity) = named
                .entry(name)
                .or_insert_with(|| (Coverage::default(), 0, Activity::of(name)));
            covered.add(part.clone());
            *longest = (*longest).max(time.end - time.start);
            if let Some((_, covered)) = activities.iter_mut().find(|own| Some(own.0) == *activity) {
                covered.add(part);
            }
        }
        let half = stretch.end.saturating_sub(stretch.start).div_ceil(2).max(1);
        let open = named.into_iter().filter(|(_, own)| own.0.total() >= half);
        let mut open = Vec::from_iter(open.map(|(name, own)| (own.1, name)));
        open.sort();
        Self {
            activity: activities
                .iter()
                .find(|own| own.1.total() >= half)
                .map(|own| own.0),
            scopes: open
                .into_iter()
                .take(MAX_SCOPES)
                .map(|own| own.1.clone())
                .collect(),
        }
    }
}

/// The innermost of these scopes, and the program's own function around it.
pub fn brief(scopes: &[impl AsRef<str>]) -> Option<String> {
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
