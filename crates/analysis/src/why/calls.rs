//! Stacks as people name them: by the program's functions, without the plumbing around them.

use gputrace_trace::{Frame, Module, Stack};

const SHOWN: usize = 6;
const RUNTIME: [&str; 8] = [
    "libc.so",
    "libc-",
    "ld-",
    "[vdso]",
    "libpthread",
    "libstdc++",
    "libgcc",
    "libdrm",
];

fn is_user(frame: &Frame) -> bool {
    !frame.is_kernel() && &*frame.module.path != Module::REMARK
}

pub fn user_frames(stack: &Stack) -> impl DoubleEndedIterator<Item = &Frame> {
    let frames = stack.frames().iter().map(|frame| &**frame);
    frames.filter(|frame| is_user(frame))
}

/// The function, or else its file.
pub fn label(frame: &Frame) -> &str {
    let symbol = frame.symbol.as_ref();
    symbol.map_or(frame.module.file_name(), |symbol| &symbol.function)
}

/// From the root down.
pub fn path(stack: &Stack) -> Vec<String> {
    let is_runtime = |frame: &Frame| {
        let file = frame.module.file_name();
        label(frame) == "_start" || RUNTIME.iter().any(|name| file.starts_with(name))
    };
    let own = user_frames(stack).filter(|frame| !is_runtime(frame));
    let mut labels: Vec<&str> = own.map(label).collect();
    if labels.is_empty() {
        labels.extend(user_frames(stack).next_back().map(label));
    }
    labels.dedup();
    labels.into_iter().map(str::to_owned).collect()
}

pub fn join(path: &[String]) -> String {
    match path.len().saturating_sub(SHOWN) {
        _ if path.is_empty() => "code with no recorded stack".into(),
        0 => path.join(" > "),
        hidden => format!("... > {}", path[hidden..].join(" > ")),
    }
}

pub fn describe(stack: Option<&Stack>) -> String {
    join(&stack.map(path).unwrap_or_default())
}

/// Whether a function's or a file's name holds one of `words`.
pub fn mentions<'a>(mut frames: impl Iterator<Item = &'a Frame>, words: &[&str]) -> bool {
    frames.any(|frame| {
        let names = [label(frame), frame.module.file_name()];
        (words.iter()).any(|word| names.iter().any(|name| name.contains(word)))
    })
}

pub fn kernel_frames(stack: &Stack) -> impl Iterator<Item = &Frame> {
    let frames = stack.frames().iter().map(|frame| &**frame);
    frames.filter(|frame| frame.is_kernel())
}
