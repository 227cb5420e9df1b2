//! The calls of HIP, HSA and ROCTX that are recorded, and what their arguments mean.

use gputrace_ebpf::call::CallRecord;
use gputrace_trace::{Key, Pid, demangle};
use gputrace_trace::{Text, Value};
use rustc_hash::FxHashMap;

use self::Parameter::*;
use super::ranges::Step;

/// Past this many, all are forgotten, and found again in the programs' files.
const MAX_KERNELS: usize = 1 << 18;
/// By `hipMemcpyKind`.
const DIRECTIONS: [&str; 5] = [
    "host to host",
    "host to device",
    "device to host",
    "device to device",
    "default",
];

#[derive(Debug)]
pub struct Api {
    pub name: &'static str,
    /// From the first, as far as the last that is recorded.
    pub parameters: &'static [Parameter],
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Returns a status.
    Call,
    /// A copy in one of [`DIRECTIONS`], which its name tells.
    Copy(usize),
    /// Returns a 64-bit number.
    Wait,
    /// Gives the handle of a kernel with the name.
    LookUp,
    /// Names a kernel, and gets no span.
    Register,
    Range(Step),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    Skip,
    /// 32 and 64 bits.
    Int(&'static str),
    Size(&'static str),
    Handle(&'static str),
    /// Points to where a handle or an address is stored.
    Out(&'static str),
    Name(&'static str),
    /// An address in the program that stands for a kernel, or a handle that the runtime gave.
    Kernel,
    /// A `dim3` by value, which takes two words.
    Dim3(&'static str),
    Direction,
    /// Of a two-dimensional copy: multiplies the bytes before it.
    Rows,
}

const STREAM: Parameter = Handle("stream");
const BYTES: Parameter = Size("bytes");

macro_rules! apis {
    ($($role:expr => $($name:ident)|+: $parameters:tt;)*) => {
        &[$($(Api { name: stringify!($name), parameters: &$parameters, role: $role },)+)*]
    };
}

#[rustfmt::skip]
pub static APIS: &[Api] = apis! {
    Role::Register => __hipRegisterFunction: [Skip, Kernel, Skip, Name("kernel")];
    Role::Call => hipLaunchKernel | hipExtLaunchKernel:
        [Kernel, Dim3("grid"), Dim3("block"), Skip, Size("shared_bytes"), STREAM];
    Role::Call => hipLaunchCooperativeKernel:
        [Kernel, Dim3("grid"), Dim3("block"), Skip, Int("shared_bytes"), STREAM];
    Role::Call => hipModuleLaunchKernel: [Kernel, Int("grid_x"), Int("grid_y"), Int("grid_z"),
        Int("block_x"), Int("block_y"), Int("block_z"), Int("shared_bytes"), STREAM];
    Role::Call => hipExtModuleLaunchKernel: [Kernel, Int("grid_x"), Int("grid_y"), Int("grid_z"),
        Int("block_x"), Int("block_y"), Int("block_z"), Size("shared_bytes"), STREAM];
    Role::Call => hipGraphLaunch: [Handle("graph"), STREAM];
    Role::LookUp => hipModuleGetFunction: [Out("function"), Skip, Name("name")];
    Role::Call => hipModuleLoad: [Skip, Name("file")];
    Role::Call => hipModuleLoadData | hipModuleLoadDataEx | hipDeviceSynchronize: [];

    Role::Call => hipMemcpy: [Skip, Skip, BYTES, Direction];
    Role::Call => hipMemcpyAsync | hipMemcpyWithStream: [Skip, Skip, BYTES, Direction, STREAM];
    Role::Call => hipMemcpy2D: [Skip, Skip, Skip, Skip, BYTES, Rows, Direction];
    Role::Call => hipMemcpy2DAsync: [Skip, Skip, Skip, Skip, BYTES, Rows, Direction, STREAM];
    Role::Call => hipMemcpyToSymbol | hipMemcpyFromSymbol: [Skip, Skip, BYTES, Skip, Direction];
    Role::Call => hipMemcpyToSymbolAsync | hipMemcpyFromSymbolAsync:
        [Skip, Skip, BYTES, Skip, Direction, STREAM];
    Role::Copy(1) => hipMemcpyHtoD: [Skip, Skip, BYTES];
    Role::Copy(1) => hipMemcpyHtoDAsync: [Skip, Skip, BYTES, STREAM];
    Role::Copy(2) => hipMemcpyDtoH: [Skip, Skip, BYTES];
    Role::Copy(2) => hipMemcpyDtoHAsync: [Skip, Skip, BYTES, STREAM];
    Role::Copy(3) => hipMemcpyDtoD: [Skip, Skip, BYTES];
    Role::Copy(3) => hipMemcpyDtoDAsync: [Skip, Skip, BYTES, STREAM];
    Role::Copy(3) => hipMemcpyPeer: [Skip, Int("to_device"), Skip, Int("from_device"), BYTES];
    Role::Copy(3) => hipMemcpyPeerAsync:
        [Skip, Int("to_device"), Skip, Int("from_device"), BYTES, STREAM];
    Role::Call => hipMemset: [Skip, Skip, BYTES];
    Role::Call => hipMemsetAsync: [Skip, Skip, BYTES, STREAM];

    Role::Call => hipMalloc | hipMallocManaged | hipHostMalloc | hipExtMallocWithFlags:
        [Out("address"), BYTES];
    Role::Call => hipMallocAsync: [Out("address"), BYTES, STREAM];
    Role::Call => hipHostRegister: [Handle("address"), BYTES];
    Role::Call => hipFree | hipHostFree | hipHostUnregister: [Handle("address")];
    Role::Call => hipFreeAsync: [Handle("address"), STREAM];

    Role::Call => hipStreamSynchronize: [STREAM];
    Role::Call => hipEventSynchronize: [Handle("event")];
    Role::Call => hipEventRecord: [Handle("event"), STREAM];
    Role::Call => hipStreamWaitEvent: [STREAM, Handle("event")];

    Role::Call => hsa_init | hsa_executable_freeze: [];
    Role::Call => hsa_queue_create:
        [Handle("agent"), Int("packets"), Skip, Skip, Skip, Skip, Skip, Out("queue")];
    Role::Call => hsa_queue_destroy: [Handle("queue")];
    Role::Wait => hsa_signal_wait_scacquire | hsa_signal_wait_relaxed:
        [Handle("signal"), Int("condition"), Size("value")];
    Role::Call => hsa_amd_signal_wait_any: [Int("signals")];
    Role::Call => hsa_memory_copy: [Skip, Skip, BYTES];
    Role::Call => hsa_amd_memory_async_copy:
        [Skip, Handle("to_agent"), Skip, Handle("from_agent"), BYTES, Skip, Skip, Handle("signal")];
    Role::Call => hsa_memory_allocate: [Skip, BYTES, Out("address")];
    Role::Call => hsa_amd_memory_pool_allocate: [Skip, BYTES, Skip, Out("address")];
    Role::Call => hsa_memory_free | hsa_amd_memory_pool_free: [Handle("address")];

    Role::Range(Step::Mark) => roctxMarkA: [Name("name")];
    Role::Range(Step::Push) => roctxRangePushA: [Name("name")];
    Role::Range(Step::Pop) => roctxRangePop: [];
    Role::Range(Step::Start) => roctxRangeStartA: [Name("name")];
    Role::Range(Step::Stop) => roctxRangeStop: [Size("id")];
};

/// A file that exports one of these is one of the three libraries.
pub const TELLTALES: [&str; 3] = ["hipLaunchKernel", "hsa_queue_create", "roctxRangePushA"];

impl Api {
    /// Also knows the twins for per-thread default streams, and the one C++ function.
    pub fn of(symbol: &str) -> Option<(&'static Self, &str)> {
        let name = match symbol.starts_with("_Z24hipExtModuleLaunchKernelP") {
            true => "hipExtModuleLaunchKernel",
            false => symbol,
        };
        let plain = name.strip_suffix("_spt").unwrap_or(name);
        Some((APIS.iter().find(|api| api.name == plain)?, name))
    }

    pub fn group(&self) -> &'static str {
        match self.role {
            Role::Range(_) => "roctx",
            _ if self.name.starts_with("hsa") => "hsa",
            _ => "hip",
        }
    }

    pub fn is_timed(&self) -> bool {
        !matches!(self.role, Role::Register | Role::Range(_))
    }

    pub fn needs_return(&self) -> bool {
        self.is_timed() || self.role == Role::Range(Step::Start)
    }

    pub(super) fn takes_text(&self) -> bool {
        self.word_of(|parameter| matches!(parameter, Name(_))) != 0
    }

    /// The word that a parameter is in, counted from 1; or 0.
    pub fn word_of(&self, is_it: impl Fn(Parameter) -> bool) -> u8 {
        let found = self.words().find(|&(_, parameter)| is_it(parameter));
        found.map_or(0, |(word, _)| word as u8 + 1)
    }

    fn words(&self) -> impl Iterator<Item = (usize, Parameter)> {
        self.parameters.iter().scan(0, |next, &parameter| {
            let word = *next;
            *next += if matches!(parameter, Dim3(_)) { 2 } else { 1 };
            Some((word, parameter))
        })
    }

    pub(super) fn describe(
        &self,
        record: &CallRecord,
        text: &str,
        kernel: impl FnOnce(u64) -> Option<Text>,
    ) -> Vec<(Key, Value)> {
        let (mut arguments, mut kernel) = (Vec::new(), Some(kernel));
        let int = |word: u64| Value::Integer((word as u32).into());
        let direction = |kind: usize| Some(Value::Text((*DIRECTIONS.get(kind)?).into()));
        for (index, parameter) in self.words() {
            let word = record.words[index];
            let (name, value) = match parameter {
                Skip | Out(_) => continue,
                Int(name) => (name, Some(int(word))),
                Size(name) => (name, Some(Value::Integer(word as i64))),
                Handle(name) => (name, Some(Value::Address(word))),
                Name(name) => (name, Some(Value::Text(demangle(text)))),
                Kernel => {
                    let name = kernel.take().and_then(|find| find(word));
                    ("kernel", name.map(Value::Text))
                }
                Direction => ("direction", direction(word as u32 as usize)),
                Rows => {
                    if let Some((_, Value::Integer(bytes))) = arguments.last_mut() {
                        *bytes = bytes.saturating_mul(word as i64);
                    }
                    continue;
                }
                Dim3(name) => {
                    let sizes = [
                        ("x", word),
                        ("y", word >> 32),
                        ("z", record.words[index + 1]),
                    ];
                    arguments
                        .extend(sizes.map(|(axis, n)| (format!("{name}_{axis}").into(), int(n))));
                    continue;
                }
            };
            arguments.extend(value.map(|value| (name.into(), value)));
        }
        if let Role::Copy(kind) = self.role {
            arguments.extend(direction(kind).map(|value| ("direction".into(), value)));
        }
        arguments
    }

    pub(super) fn outcome(&self, result: u64, output: u64) -> Vec<(Key, Value)> {
        let result = match self.role {
            Role::Wait => result as i64,
            _ => (result as i32).into(),
        };
        let stored = self
            .parameters
            .iter()
            .filter_map(|parameter| match parameter {
                Out(name) if result == 0 => Some((*name, Value::Address(output))),
                _ => None,
            });
        let outcome = [("result", Value::Integer(result))]
            .into_iter()
            .chain(stored);
        outcome.map(|(name, value)| (name.into(), value)).collect()
    }
}

/// Kernels' names, by process and handle. Most that are registered are never launched, so a name
/// is demangled at its first launch.
#[derive(Clone, Default)]
pub struct Kernels(FxHashMap<(Pid, u64), Known>);

#[derive(Clone)]
enum Known {
    Mangled(Box<str>),
    Launched(Option<Text>),
}

impl Kernels {
    pub fn name(&mut self, pid: Pid, handle: u64, name: &str) {
        self.make_room();
        self.0.insert((pid, handle), Known::Mangled(name.into()));
    }

    pub fn find(
        &mut self,
        pid: Pid,
        handle: u64,
        in_file: impl FnOnce(u64) -> Option<Text>,
    ) -> Option<Text> {
        let name = match self.0.get(&(pid, handle)) {
            Some(Known::Launched(name)) => return name.clone(),
            Some(Known::Mangled(name)) if !name.is_empty() => Some(demangle(name)),
            _ => in_file(handle),
        };
        self.make_room();
        self.0.insert((pid, handle), Known::Launched(name.clone()));
        name
    }

    pub fn forget(&mut self, pid: Pid) {
        self.0.retain(|key, _| key.0 != pid);
    }

    fn make_room(&mut self) {
        if self.0.len() >= MAX_KERNELS {
            self.0.clear();
        }
    }
}
