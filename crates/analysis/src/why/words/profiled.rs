//! The words for a root that a profiler's rows show.

use gputrace_trace::text::shorten;
use gputrace_trace::{Stack, shortened};

use crate::why::calls::{self, Call};
use crate::why::path::Profiled;
use crate::why::verdict::Culprit;

/// Completes "23.0 ms ...", with names of at most `width` columns.
pub fn story(root: &Profiled, culprit: &Culprit, width: usize) -> String {
    let stack = culprit.part.stack.as_ref();
    let path = culprit
        .growth
        .as_ref()
        .map_or(&[][..], |growth| &growth.path);
    let short = |name: &str| shorten(name, width).into_owned();
    let own = path.iter().rposition(|call| call.is_own);
    let function = own.map(|own| short(&located(&path[..=own], stack)));
    let last = path.last().filter(|call| !call.is_own);
    let last = last.map(|call| short(&call.name));
    let (kernel, doing) = match root {
        Profiled::Kernel(name) => (name, "on the GPU, above all in"),
        Profiled::Collective(name) => (name, "waiting for the collective"),
        Profiled::Scope => {
            let sharing = culprit.growth.iter().flat_map(|growth| &growth.sharing);
            let sharing = Vec::from_iter(sharing.map(|call| short(&call.name))).join(" and ");
            let last = Some(sharing).filter(|names| !names.is_empty()).or(last);
            let place = match Vec::from_iter(function.into_iter().chain(last)).join(" > ") {
                names if names.is_empty() => return "spread over many scopes".into(),
                names => format!("in {names}"),
            };
            let activity = culprit.activity.as_ref();
            return activity.map_or(place.clone(), |own| format!("{} {place}", own.doing));
        }
    };
    let from = function.map_or(String::new(), |function| format!(" from {function}"));
    format!("{doing} {}{from}", short(&shortened(kernel)))
}

/// The last of the calls that begin `stack`, with its file and line: PyTorch gives a method no class.
fn located(path: &[Call], stack: Option<&Stack>) -> String {
    let mut frames = stack.into_iter().flat_map(calls::user_frames);
    let mut found = None;
    for call in path {
        found = frames.find(|frame| *shortened(&frame.name()) == call.name);
    }
    let name = path.last().map_or("", |call| &call.name);
    match found.and_then(|frame| Some((frame, frame.symbol.as_ref().ok()?.source.as_ref()?))) {
        Some((frame, (_, line))) if frame.is_interpreted() => {
            format!("{name} ({}:{line})", frame.module.file_name())
        }
        _ => name.into(),
    }
}
