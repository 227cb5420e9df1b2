//! Gives each launch in a PyTorch trace a call stack: the Python functions, annotations and
//! operators that were open on its thread.

use std::sync::Arc;

use gputrace_trace::{Stack, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::rows::Callee;
use super::run::Run;
use crate::compute::{names, steps};

/// Calls inside this many others are left out of stacks.
const MAX_DEPTH: usize = 512;

/// For a run that is linked.
pub fn add(run: &mut Run) {
    let mut is_launch = vec![false; run.calls.len()];
    for position in run.works.iter().filter_map(|work| work.launch) {
        is_launch[position as usize] = true;
    }
    let mut open: FxHashMap<ThreadId, Vec<(Time, Arc<Callee>)>> = FxHashMap::default();
    let mut frames = FxHashMap::default();
    let mut stacks: FxHashMap<Vec<*const Callee>, Stack> = FxHashMap::default();
    for (call, is_launch) in run.calls.iter_mut().zip(is_launch) {
        let open = open.entry(call.thread).or_default();
        // An annotation outlasts the Python call that begins it, so calls do not always nest.
        open.retain(|(end, _)| *end > call.time.start);
        if open.len() < MAX_DEPTH {
            open.push((call.time.end, call.callee.clone()));
        }
        if !is_launch {
            continue;
        }
        // A step is no caller, and its number would set each step's stacks apart.
        let callers =
            || (open.iter().map(|open| &open.1)).filter(|own| !steps::is_pytorchs(&own.name));
        let stack = stacks.entry(callers().map(Arc::as_ptr).collect());
        let stack = stack.or_insert_with(|| {
            let known = |own: &Arc<Callee>| {
                frames
                    .entry(Arc::as_ptr(own))
                    .or_insert_with(|| names::frame(&own.category, &own.group, &own.name))
                    .clone()
            };
            Stack::new(callers().map(known).collect())
        });
        call.stack = Some(stack.clone());
    }
}
