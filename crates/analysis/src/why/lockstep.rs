//! A thread that spins on a queue, as Wine's Direct3D thread does, is waiting although nothing
//! wakes it and the thread that it waits for never pauses. That shows only beside normal frames:
//! its everyday loop grew by as much as another thread of each frame was held up.

use gputrace_trace::ThreadId;

use super::activities::Activities;
use super::calls::{self, mentions, user_frames};
use super::growth::Growth;
use super::path::{self, Hop, Manner, Part, Root};
use super::series::{Interval, length};
use super::verdict::{Comparison, Culprit, Measured};

/// The other thread must have lost this share of what the loop grew by.
const MATCH: f64 = 0.6;
const MAX_PARTNERS: usize = 16;
/// A spin before a sleep is looked behind if it took this share of the frame's excess.
const NOTABLE: f64 = 0.2;

/// Gives `tell` the culprit on the thread that a spin was waiting for, if there was one.
pub fn look_behind<T>(
    comparison: &Comparison,
    culprit: &Culprit,
    activities: &Activities,
    tell: impl Fn(&Culprit) -> T,
) -> Option<T> {
    // A thread may spin for a while and then sleep. The path shows the other only during the sleep.
    let before_sleep = || {
        let is_own = |part: &Part| part.chain.len() == 0 && part.root == Root::Running;
        let whole = comparison.excess(|frame| length(&frame.interval));
        let has_slept = culprit.part.chain.len() > 0 && culprit.part.server.is_none();
        let own = has_slept.then(|| comparison.culprit_among(is_own, activities))??;
        let is_notable = own.excess_ns.as_f64() >= NOTABLE * whole.as_f64();
        is_notable.then(|| behind(comparison, &own, activities, &tell))?
    };
    behind(comparison, culprit, activities, &tell).or_else(before_sleep)
}

fn behind<T>(
    comparison: &Comparison,
    spinner: &Culprit,
    activities: &Activities,
    tell: impl Fn(&Culprit) -> T,
) -> Option<T> {
    let (history, part) = (comparison.history, spinner.part);
    let growth = spinner.growth.as_ref();
    let is_spinning = match part.root {
        Root::Running => growth.is_some_and(|growth| !is_new(growth) && is_small(growth)),
        // Kept off its CPU, it is still waiting.
        Root::Displaced(_) => has_no_code_of_its_own(comparison.frame, part.thread),
        _ => false,
    };
    if !is_spinning || spinner.activity.is_some() || part.server.is_some() {
        return None;
    }
    let is_ours_own = part.root == Root::Running && growth.is_some_and(is_own);
    let chain = part.chain.with(Hop::Thread {
        tid: part.thread.tid,
        how: Manner::Spin,
        stack: part.stack.clone().filter(|_| part.root == Root::Running),
    });
    let works_in_each_frame = |thread: &&ThreadId| {
        let runs_in = |frame: &&Measured| {
            let mut runs = history.runs_after(thread.tid, frame.interval.start);
            runs.next()
                .is_some_and(|(run, _)| run.start < frame.interval.end)
        };
        2 * comparison.normal.iter().filter(runs_in).count() > comparison.normal.len()
    };
    let partners = (history.sampled_threads(part.thread.pid))
        .filter(|thread| chain.leading_to(thread.tid).is_none())
        .filter(works_in_each_frame);
    partners.take(MAX_PARTNERS).find_map(|&partner| {
        let measure = |time: &Interval| {
            let mut parts = path::behind(history, partner, time.clone(), &chain);
            // The spin may take turns on one CPU with the very work that it waits for.
            parts.retain(|own| own.root != Root::Displaced(Some(part.thread)));
            Measured::new(time.clone(), parts)
        };
        let normal = Vec::from_iter(comparison.normal.iter().map(|own| measure(&own.interval)));
        let other = Comparison {
            frame: &measure(&comparison.frame.interval),
            normal: &normal,
            blames_work: true,
            ..*comparison
        };
        let found = other.culprit(activities)?;
        let theirs = found.growth.as_ref()?;
        // Either thread may be the one that waits. A wait is a habit, and seldom the program's code.
        let is_reason =
            is_new(theirs) || found.activity.is_some() || (is_own(theirs) && !is_ours_own);
        let shared_ns = length(&other.frame.interval) - other.frame.sum(|_| true);
        let is_match = (found.excess_ns + shared_ns.min(found.excess_ns)).as_f64()
            >= MATCH * spinner.excess_ns.as_f64();
        (is_reason && is_match && !is_held_up_by(&found, part.thread)).then(|| tell(&found))
    })
}

/// Whether the program made a call of its own that the usual frame does not.
fn is_new(growth: &Growth) -> bool {
    growth.path[growth.unseen_from..]
        .iter()
        .any(|call| call.is_own)
}

fn is_own(growth: &Growth) -> bool {
    growth.path.last().is_some_and(|call| call.is_own)
}

fn has_no_code_of_its_own(frame: &Measured, thread: ThreadId) -> bool {
    let runs =
        (frame.parts.iter()).filter(|part| part.thread == thread && part.root == Root::Running);
    let mut paths = runs
        .filter_map(|part| part.stack.as_ref().map(calls::path))
        .peekable();
    paths.peek().is_some() && !paths.flatten().any(|call| call.is_own)
}

fn is_small(growth: &Growth) -> bool {
    path::is_small_loop(growth.parts.iter().filter_map(|part| part.stack.as_ref()))
}

/// Whether what the other thread did may as well be a result of `thread`'s taking long.
fn is_held_up_by(found: &Culprit, thread: ThreadId) -> bool {
    let stack = found.part.stack.iter().flat_map(user_frames);
    found.part.thread == thread
        || matches!(found.part.root, Root::Displaced(_) | Root::Polling)
        || mentions(stack, &["sched_yield"])
}
