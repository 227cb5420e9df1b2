//! What the names of kernels and of Python calls tell.

use std::sync::Arc;

use gputrace_trace::{Category, Frame, Module, Text};

/// The module of a GPU runtime's calls. Lists of stacks skip one in brackets, as they do libc.
const RUNTIME: &str = "[runtime]";

/// The libraries whose kernels move data between GPUs, and run until the last rank has arrived.
const COLLECTIVES: [&str; 6] = [
    "nccl",
    "rccl",
    "msccl",
    "nvshmem",
    "rocshmem",
    "cross_device_reduce",
];

/// Only the kernel's own name counts, and not its template's or its parameters' types.
pub fn is_collective(kernel: &str) -> bool {
    let kernel = kernel.replace("(anonymous namespace)", "");
    let own = kernel
        .split(['<', '('])
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    COLLECTIVES.iter().any(|library| own.contains(library))
}

/// The file, line and function of `train.py(12): main`, as PyTorch names a Python call.
pub fn python_function(name: &str) -> Option<(&str, u32, &str)> {
    let (place, function) = name.rsplit_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    Some((file, line.parse().ok()?, function))
}

/// Whether a Python file is PyTorch's, an installed package's, or one of the standard library's
/// that programs often are in. PyTorch gives paths from their entry in `sys.path`. The modules
/// that [`frame`] makes up for operators, built-ins and runtimes count too.
pub fn is_library(file: &str) -> bool {
    const FOLDERS: [&str; 10] = [
        "torch/",
        "torchvision/",
        "numpy/",
        "multiprocessing/",
        "concurrent/",
        "asyncio/",
        "tqdm/",
        "<frozen ",
        "<operator>",
        "<python>",
    ];
    const FILES: [&str; 11] = [
        "inspect.py",
        "functools.py",
        "typing.py",
        "copy.py",
        "subprocess.py",
        "threading.py",
        "queue.py",
        "selectors.py",
        "socket.py",
        "contextlib.py",
        "runpy.py",
    ];
    FOLDERS.iter().any(|folder| file.starts_with(folder))
        || file == RUNTIME
        || FILES.contains(&file)
        || ["-packages/", "/lib/python"]
            .iter()
            .any(|part| file.contains(part))
}

/// A scope or a call as a frame of a stack.
pub fn frame(category: &Category, group: &str, name: &Text) -> Arc<Frame> {
    let python = python_function(name).filter(|_| *category == Category::Function);
    let module = match (python, category, group) {
        (Some((file, ..)), ..) => file,
        (_, Category::Api, _) => RUNTIME,
        (.., "operator") => "<operator>",
        (.., crate::import::PYTHON) => "<python>",
        _ => category.name(),
    };
    let function = python
        .map(|(.., function)| function)
        .or(name.strip_prefix("enumerate(DataLoader)#"));
    let function = function.map_or(name.clone(), Into::into);
    let source = python.map(|(file, line, _)| (file.into(), line));
    Arc::new(Frame::named(Module::pseudo(module), function, source))
}
