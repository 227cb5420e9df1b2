//! What every format is read into. There are millions of rows, so each holds only its times and
//! ids, and shares the rest with its like.

use std::ops::{Deref, Range};
use std::sync::Arc;

use anyhow::{Result, ensure};
use gputrace_trace::{Category, Device, Stack, Text, ThreadId, Time, WorkKind, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

/// PID_MAX_LIMIT in include/linux/threads.h.
pub const LARGEST_TASK: u32 = 1 << 22;
/// 146 years, which leaves room in Perfetto's signed times.
pub const LATEST: Time = Time(1 << 62);

pub enum Row {
    Agent(Agent),
    Work(Work),
    /// One counter of a dispatch.
    Count(Work, Text, f64),
    Call(Call),
}

pub struct Agent {
    pub node: u32,
    pub logical_node: u32,
    /// `None` for a CPU.
    pub device: Option<Arc<Device>>,
}

impl Agent {
    /// From a PCI domain and location, and from the product's name or else the chip's.
    pub fn gpu([domain, location]: [u32; 2], [product, chip]: [&str; 2]) -> Arc<Device> {
        Arc::new(Device {
            bus_id: gputrace_trace::bus_id(domain, location),
            name: if product.is_empty() { chip } else { product }.into(),
            driver: super::DRIVER.into(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AgentId {
    Node(u32),
    /// Among the GPUs, as `--agent-index type-relative` counts.
    Gpu(u32),
    Cpu,
}

/// A kernel's dispatch, or a copy.
pub struct Work {
    pub shape: Arc<Shape>,
    pub dispatch: u64,
    pub correlation: u64,
    /// 0 where the file does not say.
    pub thread: ThreadId,
    /// Early counter files have none.
    pub time: Option<Range<Time>>,
    pub counters: Box<[(Text, f64)]>,
    /// A position among the run's calls.
    pub launch: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    pub kind: WorkKind,
    pub name: Text,
    pub agent: AgentId,
    pub queue: u64,
    pub details: Vec<(&'static str, i64)>,
}

impl Work {
    pub fn new(shape: Arc<Shape>, correlation: u64, time: Range<Time>) -> Self {
        Self {
            shape,
            dispatch: 0,
            correlation,
            thread: ThreadId::default(),
            time: Some(time),
            counters: Box::default(),
            launch: None,
        }
    }

    pub fn start(&self) -> Option<Time> {
        self.time.as_ref().map(|time| time.start)
    }
}

impl Deref for Work {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

/// A call to a runtime, a range or mark, or one of PyTorch's operators or Python functions.
pub struct Call {
    pub callee: Arc<Callee>,
    pub thread: ThreadId,
    pub correlation: u64,
    pub time: Range<Time>,
    /// Its place in the file, which tells the outer of two calls with the same times.
    pub order: u32,
    /// The recording has a slice for it already.
    pub recorded: bool,
    pub stack: Option<Stack>,
}

pub struct Callee {
    pub name: Text,
    /// Such as `hip`, `roctx` or `operator`.
    pub group: Text,
    pub category: Category,
    pub can_launch: bool,
}

impl Call {
    pub fn new(callee: Arc<Callee>, thread: ThreadId, correlation: u64, time: Range<Time>) -> Self {
        Self {
            callee,
            thread,
            correlation,
            time,
            order: 0,
            recorded: false,
            stack: None,
        }
    }

    pub fn is_marker(&self) -> bool {
        self.category != Category::Api
    }
}

impl Deref for Call {
    type Target = Callee;

    fn deref(&self) -> &Callee {
        &self.callee
    }
}

/// The times of a record, if they are possible.
pub fn checked_time(start: u64, end: u64) -> Result<Range<Time>> {
    ensure!(start <= end, "it ends at {end}, before its start {start}");
    ensure!(Time(end) <= LATEST, "its end {end} is too large");
    Ok(Time(start)..Time(end))
}

pub fn checked_task(id: u32) -> Result<u32> {
    ensure!(id <= LARGEST_TASK, "{id} is too large for a thread's id");
    Ok(id)
}

/// Most rows repeat an earlier one's name and sizes.
#[derive(Default)]
pub struct Shared {
    names: FxHashMap<Box<str>, Text>,
    shapes: FxHashSet<Arc<Shape>>,
    /// By the file's own word for their kind, and then by name.
    callees: FxHashMap<Box<str>, FxHashMap<Box<str>, Arc<Callee>>>,
}

impl Shared {
    pub fn name(&mut self, raw: &str) -> Text {
        if let Some(name) = self.names.get(raw) {
            return name.clone();
        }
        let name = raw.strip_suffix(".kd").unwrap_or(raw);
        // Text that was copied from a web page has no-break spaces.
        let name = demangle(&name.replace('\u{a0}', " "));
        self.names.insert(raw.into(), name.clone());
        name
    }

    pub fn shape(&mut self, shape: Shape) -> Arc<Shape> {
        self.shapes.get(&shape).cloned().unwrap_or_else(|| {
            let shape = Arc::new(shape);
            self.shapes.insert(shape.clone());
            shape
        })
    }

    /// `describe` gives the group, the category and whether it can launch, the first time.
    pub fn callee(
        &mut self,
        [kind, name]: [&str; 2],
        describe: impl FnOnce() -> (Text, Category, bool),
    ) -> Arc<Callee> {
        if let Some(callee) = self.callees.get(kind).and_then(|named| named.get(name)) {
            return callee.clone();
        }
        let (group, category, can_launch) = describe();
        let callee = Arc::new(Callee {
            name: self.name(name),
            group,
            category,
            can_launch,
        });
        let named = self.callees.entry(kind.into()).or_default();
        named.insert(name.into(), callee.clone());
        callee
    }

    /// A function in one of rocprofv3's domains, such as `HIP_RUNTIME_API`.
    pub fn function(&mut self, domain: &str, name: &str) -> Arc<Callee> {
        self.callee([domain, name], || {
            let domain = domain.to_ascii_lowercase();
            if domain.starts_with("marker") {
                return ("roctx".into(), Category::Scope, false);
            }
            let group = domain.split('_').next().unwrap_or_default();
            let can_launch = !domain.starts_with("hip_compiler");
            (group.into(), Category::Api, can_launch)
        })
    }

    /// A copy in one of rocprofv3's directions, such as `MEMORY_COPY_HOST_TO_DEVICE`.
    pub fn copy(
        &mut self,
        direction: &str,
        [source, destination]: [AgentId; 2],
        details: Vec<(&'static str, i64)>,
    ) -> Arc<Shape> {
        let direction = direction.to_ascii_lowercase();
        let direction = direction.trim_start_matches("memory_copy_");
        let name = self.name(&format!("copy {}", direction.replace('_', " ")));
        self.shape(Shape {
            kind: WorkKind::Copy,
            name,
            agent: match direction.starts_with("device") {
                true => source,
                false => destination,
            },
            queue: 0,
            details,
        })
    }
}

/// A dispatch's sizes, as rocprofv3's JSON and database have them.
pub struct Sizes {
    pub stream: Option<i64>,
    pub grid: [i64; 3],
    pub workgroup: [i64; 3],
    /// The LDS and scratch memory, in bytes.
    pub memory: [i64; 2],
    /// The vector, accumulation and scalar registers.
    pub registers: [Option<i64>; 3],
}

impl Sizes {
    pub const GRID: [&str; 3] = ["grid_size_x", "grid_size_y", "grid_size_z"];
    pub const WORKGROUP: [&str; 3] = ["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"];

    /// In the order in which a CSV file gives them.
    pub fn details(self) -> Vec<(&'static str, i64)> {
        let mut details = Vec::from_iter(self.stream.map(|stream| ("stream", stream)));
        details.extend(Self::GRID.into_iter().zip(self.grid));
        details.extend(Self::WORKGROUP.into_iter().zip(self.workgroup));
        details.extend(["lds_bytes", "scratch_bytes"].into_iter().zip(self.memory));
        let registers = ["vgprs", "accum_vgprs", "sgprs"].into_iter();
        details.extend((registers.zip(self.registers)).filter_map(|(name, n)| Some((name, n?))));
        details
    }
}

/// Adds the value of one of a counter's instances to a dispatch's sums.
pub fn add_count(counters: &mut Vec<(Text, f64)>, name: &Text, value: f64) {
    let same = |own: &&mut (Text, f64)| own.0 == *name && own.1.is_finite() && value.is_finite();
    // Instances come together, so a short search is enough. What it misses is summed later.
    match counters.iter_mut().rev().take(64).find(same) {
        Some(sum) => sum.1 += value,
        None => counters.push((name.clone(), value)),
    }
}
