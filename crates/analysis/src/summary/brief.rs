//! Stacks in one line each. Their innermost frames are a driver's or a wrapper's and the same
//! everywhere, so a line begins with the program's own, and skips to where it parts from the others.

use gputrace_trace::labels::{CALLER, INSIDE, VIA};
use gputrace_trace::{Frame, Stack, shortened};

use super::profile::{HAND_OFF, is_runtime, is_system};

const SHOWN: usize = 4;
/// Each stack is compared with only this many of the first.
const MAX_RIVALS: usize = 32;

/// Each path runs from the leaf to the root.
pub fn briefs(paths: &[Vec<&Frame>]) -> Vec<String> {
    let own = Vec::from_iter(paths.iter().map(|path| application(path).0));
    let brief = |path: &Vec<&Frame>| {
        let rivals = own.iter().take(MAX_RIVALS);
        let parting = rivals
            .filter_map(|rival| path.iter().zip(rival).position(|(a, b)| a != b))
            .max();
        let mut names: Vec<_> = path.iter().map(|frame| frame.name()).collect();
        if let Some(parting @ SHOWN..) = parting {
            names.splice(1..parting - 1, ["…".into()]);
        }
        names.truncate(SHOWN + usize::from(parting >= Some(SHOWN)));
        names.join(CALLER)
    };
    let lines = Vec::from_iter(own.iter().map(brief));
    // Stacks may differ only in frames that their lines leave out.
    let told_apart = |(line, path): (&String, &Vec<&Frame>)| {
        let twins = (lines.iter().zip(paths).take(MAX_RIVALS)).filter(|(other, _)| *other == line);
        let mut partings = Vec::from_iter(twins.filter_map(|(_, twin)| {
            let shared = path.iter().rev().zip(twin.iter().rev());
            path.len()
                .checked_sub(shared.take_while(|(a, b)| a == b).count() + 1)
        }));
        partings.sort_unstable();
        partings.dedup();
        let frames = partings.iter().rev().map(|&at| path[at].name());
        frames.fold(line.clone(), |line, name| line + VIA + &name)
    };
    lines.iter().zip(paths).map(told_apart).collect()
}

/// The program's functions that a blocked thread is in, and the library function that they called.
pub fn blocking_call(stack: &Stack) -> String {
    /// Bounds what a summary holds for each thread.
    const MAX_NAME_BYTES: usize = 128;
    let from_leaf = || stack.frames().iter().rev().map(|frame| &**frame);
    let mut path: Vec<&Frame> = from_leaf().filter(|frame| !frame.is_kernel()).collect();
    if path.is_empty() {
        path.extend(from_leaf());
    }
    let name = |frame: &Frame| {
        let mut name = frame.name();
        if name.len() > MAX_NAME_BYTES {
            name = shortened(&name).to_string().into();
        }
        name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..].to_owned()
    };
    let (own, called) = application(&path);
    let line = Vec::from_iter(own.into_iter().take(SHOWN).map(name)).join(CALLER);
    (called.into_iter()).fold(line, |line, called| line + INSIDE + &name(called))
}

/// Splits a stack, from the leaf, where the program's own code begins.
pub fn around_program(stack: &Stack) -> [Vec<&Frame>; 2] {
    let mut inside = Vec::from_iter(stack.frames().iter().rev().map(|frame| &**frame));
    let first = application(&inside).0.first().copied();
    let at = inside
        .iter()
        .position(|&frame| first.is_some_and(|own| std::ptr::eq(own, frame)));
    let own = inside.split_off(at.unwrap_or(0));
    [inside, own]
}

/// The program's own frames, and the library function that they called. A helper thread's are left out.
fn application<'a>(path: &[&'a Frame]) -> (Vec<&'a Frame>, Option<&'a Frame>) {
    let origin = path.iter().position(|frame| frame.name() == HAND_OFF);
    let path = origin
        .filter(|at| at + 1 < path.len())
        .map_or(path, |at| &path[at + 1..]);
    // Between a script's functions lie only the interpreter's, and those of installed packages.
    for is_own in [is_script, Frame::is_interpreted] {
        if let Some(first) = path.iter().position(|frame| is_own(frame)) {
            let package = path[..first].iter().rfind(|frame| frame.is_interpreted());
            let library = path.iter().take_while(|frame| is_system(frame)).take(first);
            let own = path.iter().copied().filter(|frame| is_own(frame));
            return (own.collect(), package.or(library.last()).copied());
        }
    }
    // A program may itself be installed among the system's libraries.
    let first = (path.iter().position(|frame| !is_system(frame)))
        .or_else(|| path.iter().position(|frame| !is_runtime(frame)))
        .unwrap_or(0);
    (path[first..].to_vec(), path[..first].last().copied())
}

fn is_script(frame: &Frame) -> bool {
    let installed = ["/lib/python3", "/lib64/python3", "-packages/", "<frozen "];
    frame.is_interpreted() && !(installed.iter()).any(|part| frame.module.path.contains(part))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gputrace_trace::Module;

    use super::*;

    /// From `MODULE:FUNCTION` words, leaf first.
    fn path(words: &str) -> Vec<Frame> {
        let frame = |word: &str| {
            let (module, function) = word.split_once(':').unwrap();
            let mut frame = Frame::remark(function);
            frame.module = Module::pseudo(module);
            let source = module.ends_with(".py").then(|| (module.into(), 1));
            frame.symbol.as_mut().unwrap().source = source;
            frame
        };
        words.split_whitespace().map(frame).collect()
    }

    fn blocked(words: &str) -> String {
        blocking_call(&Stack::new(
            path(words).into_iter().rev().map(Arc::new).collect(),
        ))
    }

    #[test]
    fn a_line_leads_with_the_program_wherever_it_and_its_libraries_are() {
        assert_eq!(
            blocked("[kernel]:schedule /nix/store/x/libc.so.6:read /opt/game:load /opt/game:main"),
            "load < main, in read"
        );
        assert_eq!(
            blocked(
                "/usr/lib/libc.so.6:poll /usr/lib/firefox/libxul.so:Wait /usr/lib/libc.so.6:clone"
            ),
            "Wait < clone, in poll"
        );
        assert_eq!(
            blocked(
                "/usr/lib/libc.so.6:sem_wait /usr/bin/python3:acquire /usr/lib/python3.11/queue.py:get
                /usr/bin/python3:call /srv/train.py:step /srv/train.py:main /usr/bin/python3:_start"
            ),
            "step < main, in get"
        );
    }

    #[test]
    fn stacks_that_differ_only_in_a_library_get_different_lines() {
        let paths = ["glFinish", "glReadPixels"].map(|call| {
            path(&format!(
                "/usr/lib/libc.so.6:ioctl /usr/lib/libGL.so:{call} /game:draw /game:main"
            ))
        });
        assert_eq!(
            briefs(&paths.each_ref().map(Vec::from_iter)),
            ["draw < main, via glFinish", "draw < main, via glReadPixels"]
        );
    }
}
