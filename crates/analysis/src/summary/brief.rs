//! Stacks in one line each. Their innermost frames are a driver's or a wrapper's and the same
//! everywhere, so a line skips to where its stack parts from the others.

use gputrace_trace::{Frame, Stack};

use super::profile::{HAND_OFF, is_system};

const SHOWN: usize = 4;
/// Each stack is compared with only this many of the first.
const MAX_RIVALS: usize = 32;

/// Each path runs from the leaf to the root.
pub fn briefs(paths: &[Vec<&Frame>]) -> Vec<String> {
    let paths: Vec<&[&Frame]> = paths.iter().map(|path| application(path)).collect();
    let brief = |path: &&[&Frame]| {
        let rivals = paths.iter().take(MAX_RIVALS);
        let parting = rivals
            .filter_map(|rival| path.iter().zip(*rival).position(|(a, b)| a != b))
            .max();
        let mut names: Vec<_> = path.iter().map(|frame| frame.name()).collect();
        if let Some(parting @ SHOWN..) = parting {
            names.splice(1..parting - 1, ["…".into()]);
        }
        names.truncate(SHOWN + usize::from(parting >= Some(SHOWN)));
        names.join(" < ")
    };
    paths.iter().map(brief).collect()
}

/// The library function that a blocked thread is in, and the program's functions that called it.
pub fn blocking_call(stack: &Stack) -> String {
    /// Bounds what a summary holds for each thread.
    const MAX_NAME_BYTES: usize = 128;
    let from_leaf = || stack.frames().iter().rev().map(|frame| &**frame);
    let mut path: Vec<&Frame> = from_leaf().filter(|frame| !frame.is_kernel()).collect();
    if path.is_empty() {
        path.extend(from_leaf());
    }
    let own = path.iter().position(|frame| !is_system(frame));
    let shown = path.iter().skip(own.unwrap_or(0).saturating_sub(1));
    let names = shown.take(SHOWN).map(|frame| {
        let name = frame.name();
        name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
    });
    Vec::from_iter(names).join(" < ")
}

/// Leaves out a helper thread, and then the libraries that the program called.
fn application<'a>(path: &'a [&'a Frame]) -> &'a [&'a Frame] {
    let origin = path.iter().position(|frame| frame.name() == HAND_OFF);
    let path = origin
        .filter(|at| at + 1 < path.len())
        .map_or(path, |at| &path[at + 1..]);
    &path[path.iter().position(|frame| !is_system(frame)).unwrap_or(0)..]
}
