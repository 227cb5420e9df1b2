//! Stacks made of a thread's scopes, for a profiler's trace, which has no samples.

use gputrace_trace::{Category, Nanos, Stack, Text, Time};
use rustc_hash::FxHashMap;

use super::series::{Interval, common, length};
use crate::compute::names;

/// A call path with less than one in so many of the time counts as its caller's. One step of a
/// large model has tens of thousands.
const RESOLUTION: u64 = 1000;
/// Calls inside this many others are left out.
const MAX_DEPTH: usize = 512;

/// The only frame of the time in which none is open.
pub const OUTSIDE: &str = "code outside any scope";

/// One run of a scope, a function or an API call.
#[derive(Clone)]
pub struct Scope<'a> {
    pub time: Interval,
    pub category: &'a Category,
    pub group: &'a str,
    pub name: &'a Text,
}

/// A call path: its caller's, and a scope that has its last name.
struct Node {
    caller: usize,
    scope: usize,
    ns: Nanos,
}

/// What was open for how long in `pieces`, which are in order and apart.
pub fn stacks(mut scopes: Vec<Scope>, pieces: &[Interval]) -> Vec<(Stack, Nanos)> {
    // Of two that begin and end together, the outer one comes later in a trace.
    scopes.reverse();
    scopes.sort_by_key(|scope| (scope.time.start, std::cmp::Reverse(scope.time.end)));
    let mut nodes = paths(&scopes, pieces);

    let least = pieces.iter().map(length).sum::<Nanos>() / RESOLUTION;
    let mut inclusive = Vec::from_iter(nodes.iter().map(|node| node.ns));
    for position in (1..nodes.len()).rev() {
        let caller = nodes[position].caller;
        inclusive[caller] = inclusive[caller] + inclusive[position];
        if inclusive[position] < least {
            let ns = std::mem::take(&mut nodes[position].ns);
            nodes[caller].ns += ns;
        }
    }
    let mut frames = FxHashMap::default();
    let mut stack = |position: usize| {
        let path = std::iter::successors(Some(position), |&own| Some(nodes[own].caller));
        let mut path = Vec::from_iter(path.take_while(|&own| own != 0).map(|own| {
            let scope = &scopes[nodes[own].scope];
            let frame = || names::frame(scope.category, scope.group, scope.name);
            frames.entry(own).or_insert_with(frame).clone()
        }));
        path.reverse();
        if path.is_empty() {
            path.push(names::frame(&Category::Scope, "operator", &OUTSIDE.into()));
        }
        Stack::new(path)
    };
    let used = (0..nodes.len()).filter(|&own| nodes[own].ns > Nanos::ZERO);
    used.map(|own| (stack(own), nodes[own].ns)).collect()
}

/// The first is the empty path, and a caller comes before its callees.
fn paths(scopes: &[Scope], pieces: &[Interval]) -> Vec<Node> {
    let counted = |time: Interval| {
        let later = &pieces[pieces.partition_point(|piece| piece.end <= time.start)..];
        let meeting = later.iter().take_while(|piece| piece.start < time.end);
        meeting
            .map(|piece| length(&common(piece, &time)))
            .sum::<Nanos>()
    };
    let mut nodes = vec![Node {
        caller: 0,
        scope: 0,
        ns: Nanos::ZERO,
    }];
    let mut callees: FxHashMap<(usize, &str), usize> = FxHashMap::default();
    // Each open scope, with the path that ends in it.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut now, mut next) = (Time::ZERO, 0);
    loop {
        let start = scopes.get(next).map(|scope| scope.time.start);
        let ending = (0..open.len())
            .rev()
            .min_by_key(|&depth| scopes[open[depth].0].time.end);
        let ending = ending.map(|depth| (depth, scopes[open[depth].0].time.end));
        let ending = ending.filter(|&(_, end)| start.is_none_or(|start| end <= start));
        let time = ending
            .map(|(_, end)| end)
            .or(start)
            .unwrap_or(Time::MAX)
            .max(now);
        nodes[open.last().map_or(0, |top| top.1)].ns += counted(now..time);
        now = time;
        // An annotation outlasts the Python call that begins it, so any open scope may end first.
        let changed = match (ending, start) {
            (Some((depth, _)), _) => {
                open.remove(depth);
                depth
            }
            (None, Some(_)) => {
                let depth = open.len();
                open.extend((depth < MAX_DEPTH).then_some((next, 0)));
                next += 1;
                depth
            }
            (None, None) => return nodes,
        };
        for depth in changed..open.len() {
            let (scope, caller) = (
                open[depth].0,
                depth.checked_sub(1).map_or(0, |outer| open[outer].1),
            );
            open[depth].1 = *callees
                .entry((caller, scopes[scope].name))
                .or_insert_with(|| {
                    nodes.push(Node {
                        caller,
                        scope,
                        ns: Nanos::ZERO,
                    });
                    nodes.len() - 1
                });
        }
    }
}
