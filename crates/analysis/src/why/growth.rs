//! Which calls took longer than they usually do.

use std::collections::BTreeMap;

use gputrace_trace::{Nanos, Stack};
use rustc_hash::FxHashMap;

use super::calls::{self, Call};
use super::pace::median;
use super::path::Part;

/// A call is the one that grew if it has this share of the growth.
const GROWTH_SHARE: f64 = 0.6;
/// A call is new if it usually takes less than this share of its time.
const NEW_SHARE: f64 = 0.25;

/// One frame's parts, by call path.
pub struct Profile<'a>(BTreeMap<Vec<Call>, (Nanos, Vec<&'a Part>)>);

pub struct Growth<'a> {
    /// From the root to the innermost call that holds most of the growth.
    pub path: Vec<Call>,
    /// Where in `path` the calls begin that the usual frame hardly makes.
    pub new_from: usize,
    /// Where those begin that it does not make at all.
    pub unseen_from: usize,
    /// The callees that share the growth, if no one of them has it.
    pub sharing: Vec<Call>,
    /// The parts under `path`, from the call paths that grew most.
    pub parts: Vec<&'a Part>,
}

impl<'a> Profile<'a> {
    pub fn new(parts: impl Iterator<Item = &'a Part>) -> Self {
        let (mut paths, mut known) = (BTreeMap::new(), FxHashMap::<&Stack, Vec<Call>>::default());
        for part in parts {
            if let Some(stack) = &part.stack {
                let path = known.entry(stack).or_insert_with(|| calls::path(stack));
                if !paths.contains_key(path) {
                    paths.insert(path.clone(), (Nanos::ZERO, Vec::new()));
                }
                if let Some((ns, parts)) = paths.get_mut(path) {
                    *ns += part.ns;
                    parts.push(part);
                }
            }
        }
        Self(paths)
    }

    fn under(&self, root: &[Call]) -> impl Iterator<Item = (&Vec<Call>, &(Nanos, Vec<&'a Part>))> {
        let from = (std::ops::Bound::Included(root), std::ops::Bound::Unbounded);
        self.0
            .range::<[Call], _>(from)
            .take_while(move |(path, _)| path.starts_with(root))
    }

    fn ns_under(&self, root: &[Call]) -> Nanos {
        self.under(root).map(|(_, (ns, _))| ns).sum()
    }

    /// Goes down the calls for as long as one holds most of the growth. `None` without stacks.
    pub fn growth(&self, normal: &[Self]) -> Option<Growth<'a>> {
        let usual = |root: &[Call]| {
            median(&mut Vec::from_iter(
                normal.iter().map(|own| own.ns_under(root)),
            ))
        };
        // Sparse samples find a brief call in only some of the frames that make it.
        let is_habit = |root: &[Call]| {
            4 * normal
                .iter()
                .filter(|own| own.ns_under(root) > Nanos::ZERO)
                .count()
                > normal.len()
        };
        let growth = |root: &[Call]| self.ns_under(root) - usual(root);
        let whole = growth(&[]).max(Nanos(1));
        let (mut path, mut new_from) = (Vec::new(), None);
        let callees = loop {
            let mut callees = Vec::from_iter(
                self.under(&path)
                    .filter_map(|(own, _)| own.get(..=path.len())),
            );
            callees.dedup();
            let mut callees =
                Vec::from_iter(callees.into_iter().map(|callee| (growth(callee), callee)));
            callees.sort_by(|a, b| b.cmp(a));
            match callees.first() {
                Some(&(ns, callee)) if ns.as_f64() >= GROWTH_SHARE * whole.as_f64() => {
                    if usual(callee).as_f64() < NEW_SHARE * self.ns_under(callee).as_f64() {
                        new_from.get_or_insert(path.len());
                    }
                    path = callee.to_vec();
                }
                _ => break callees,
            }
        };
        let sharing = callees.iter().take(3).filter(|(ns, _)| *ns * 5 >= whole);
        let mut inside = Vec::from_iter(self.under(&path));
        inside.sort_by_cached_key(|(own, (ns, _))| {
            let times = normal
                .iter()
                .map(|other| other.0.get(*own).map_or(Nanos::ZERO, |found| found.0));
            std::cmp::Reverse(*ns - median(&mut Vec::from_iter(times)))
        });
        let parts = Vec::from_iter(
            inside
                .into_iter()
                .flat_map(|(_, (_, parts))| parts)
                .copied(),
        );
        (!parts.is_empty()).then(|| Growth {
            sharing: sharing
                .map(|(_, callee)| callee[path.len()].clone())
                .collect(),
            new_from: new_from.unwrap_or(path.len()),
            unseen_from: (0..path.len())
                .take_while(|&depth| is_habit(&path[..=depth]))
                .count(),
            path,
            parts,
        })
    }
}
