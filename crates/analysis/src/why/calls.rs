//! Stacks as people name them: by the program's functions, without the plumbing around them.

use gputrace_trace::{Frame, Module, Stack, breaks, shortened};

const SHOWN: usize = 6;
/// Files, by the start of their names, that are on nearly every stack and say nothing.
const PLUMBING: [&str; 9] = [
    "libc.so",
    "libc-",
    "libm.so",
    "ld-",
    "[vdso]",
    "libpthread",
    "libstdc++",
    "libgcc",
    "libdrm",
];
/// The same for functions: those that lead to `main`, and the JVM's and V8's glue.
const GLUE: [&str; 9] = [
    "_start",
    "mainCRTStartup",
    "__tmainCRTStartup",
    "WinMainCRTStartup",
    "Interpreter",
    "StubRoutines",
    "I2C/C2I",
    "Builtin",
    "BytecodeHandler",
];
const PRIMITIVES: [&str; 9] = [
    "void", "boolean", "byte", "char", "short", "int", "long", "float", "double",
];
/// Runtimes and drivers, which may be installed beside the program.
const RUNTIMES: [&str; 24] = [
    "python3",
    "libpython",
    "java",
    "libjvm",
    "libjli",
    "libmono",
    "libcoreclr",
    "wine",
    "ntdll.",
    "kernel32.",
    "kernelbase.",
    "win32u.",
    "ucrtbase.",
    "msvcrt.",
    "opengl32.",
    "d3d",
    "dxgi.",
    "libLLVM",
    "libgallium",
    "libvulkan",
    "libGL",
    "libEGL",
    "libSDL",
    "libtorch",
];

fn is_user(frame: &Frame) -> bool {
    !frame.is_kernel() && &*frame.module.path != Module::REMARK
}

pub fn user_frames(stack: &Stack) -> impl DoubleEndedIterator<Item = &Frame> {
    let frames = stack.frames().iter().map(|frame| &**frame);
    frames.filter(|frame| is_user(frame))
}

pub fn kernel_frames(stack: &Stack) -> impl DoubleEndedIterator<Item = &Frame> {
    let frames = stack.frames().iter().map(|frame| &**frame);
    frames.filter(|frame| frame.is_kernel())
}

/// The function, or else its file.
pub fn label(frame: &Frame) -> &str {
    let symbol = frame.symbol.as_ref();
    symbol.map_or(frame.module.file_name(), |symbol| &symbol.function)
}

/// Whether a function's or a file's name holds one of `words`.
pub fn mentions<'a>(mut frames: impl Iterator<Item = &'a Frame>, words: &[&str]) -> bool {
    frames.any(|frame| {
        let names = [label(frame), frame.module.file_name()];
        (words.iter()).any(|word| names.iter().any(|name| name.contains(word)))
    })
}

/// One frame of a call path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    /// A function without a name is its file and its offset there.
    pub name: String,
    /// It is the program's, and no library's.
    pub is_own: bool,
    pub is_named: bool,
}

fn is_own(frame: &Frame) -> bool {
    let (path, file) = (&*frame.module.path, frame.module.file_name());
    let is_installed = ["/usr/lib", "/lib"]
        .iter()
        .any(|folder| path.starts_with(folder))
        || ["-packages/", "/wine/", "/drive_c/windows/"]
            .iter()
            .any(|folder| path.contains(folder));
    let is_library = [".so", ".dll", ".drv", ".py"]
        .iter()
        .any(|ending| file.contains(ending));
    // The JVM writes a method as its type, its name and its arguments.
    let method = label(frame).split('(').next().unwrap_or_default();
    let is_nowhere = path.starts_with('[') && frame.symbol.is_err();
    !(is_installed && is_library
        || is_nowhere
        || [" java.", " jdk.", " sun."]
            .iter()
            .any(|package| method.contains(package))
        || crate::compute::names::is_library(path)
        || RUNTIMES
            .iter()
            .any(|name| file.starts_with(name) && !file.ends_with(".exe")))
}

/// V8 writes a function as `JS:`, a sign of its tier, its name, and where it is.
fn plain(name: &str) -> String {
    let script = name
        .strip_prefix("JS:")
        .and_then(|rest| rest.split_once(' '));
    match script
        .map(|(function, place)| (function.rsplit(['~', '^', '+', '*', '\'']).next(), place))
    {
        Some((Some(""), place)) => place.rsplit('/').next().unwrap_or(place).into(),
        Some((Some(function), _)) => function.into(),
        _ => java_method(&shortened(name)).into(),
    }
}

/// The JVM writes a method as its type and its whole name, of which the class and the method will do.
fn java_method(name: &str) -> &str {
    let is_word = |letter: char| letter.is_alphanumeric() || ".$_[]<>/".contains(letter);
    let method = name.split_once(' ').filter(|(result, method)| {
        let is_type =
            result.contains('.') || PRIMITIVES.contains(&result.trim_end_matches(['[', ']']));
        is_type && method.contains('.') && method.chars().all(is_word)
    });
    method.map_or(name, |(_, method)| {
        (method.rmatch_indices('.').nth(1)).map_or(method, |(dot, _)| &method[dot + 1..])
    })
}

/// From the root down.
pub fn path(stack: &Stack) -> Vec<Call> {
    breaks::offer();
    let is_plumbing = |frame: &Frame| {
        let file = frame.module.file_name();
        let first_word = label(frame).split([' ', ':']).next().unwrap_or_default();
        let is_glue = GLUE.contains(&first_word) && !label(frame).contains("::");
        is_glue || PLUMBING.iter().any(|name| file.starts_with(name))
    };
    let call = |frame: &Frame| Call {
        name: plain(&frame.name()),
        is_own: is_own(frame) && !is_plumbing(frame),
        is_named: frame.symbol.is_ok(),
    };
    let mut calls = Vec::from_iter(
        user_frames(stack)
            .filter(|frame| !is_plumbing(frame))
            .map(call),
    );
    if calls.is_empty() {
        calls.extend(user_frames(stack).next_back().map(call));
    }
    calls.dedup();
    calls
}

/// The innermost of the program's own functions, or else of the libraries' that has a name.
pub fn function(path: &[Call]) -> Option<&Call> {
    let last = |wanted: fn(&&Call) -> bool| path.iter().rfind(wanted);
    last(|call| call.is_own)
        .or_else(|| last(|call| call.is_named))
        .or(path.last())
}

/// The last few calls. Those of a library count as the one that the program made.
pub fn join(path: &[Call]) -> String {
    let end = path
        .iter()
        .rposition(|call| call.is_own)
        .map_or(path.len(), |own| path.len().min(own + 2));
    let shown = &path[end.saturating_sub(SHOWN)..end];
    let names = Vec::from_iter(shown.iter().map(|call| &*call.name)).join(" > ");
    match end {
        0 => "code with no recorded stack".into(),
        1..=SHOWN => names,
        _ => format!("... > {names}"),
    }
}

pub fn describe(stack: Option<&Stack>) -> String {
    join(&stack.map(path).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_java_method_loses_its_type_and_package_and_no_other_name_changes() {
        for (whole, short) in [
            ("void Game.findPaths(long)", "Game.findPaths"),
            (
                "java.lang.String[] java.lang.String.split(java.lang.String)",
                "String.split",
            ),
            ("operator new", "operator new"),
            ("early function", "early function"),
            ("load.part.0", "load.part.0"),
        ] {
            assert_eq!(super::plain(whole), short);
        }
    }
}
