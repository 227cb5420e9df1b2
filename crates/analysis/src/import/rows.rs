//! The rows of rocprofv3's tables, in each layout that it has had.

use std::io::BufRead;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use gputrace_trace::demangle;
use gputrace_trace::{Device, Stack, Text, ThreadId, WorkKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::table::{AS_WRITTEN, Column, Table};

/// Columns that become a job's arguments. Older layouts come after newer ones.
const DETAILS: [(&str, &str); 16] = [
    ("Stream_Id", "stream"),
    ("Grid_Size", "grid_size"),
    ("Grid_Size_X", "grid_size_x"),
    ("Grid_Size_Y", "grid_size_y"),
    ("Grid_Size_Z", "grid_size_z"),
    ("Workgroup_Size", "workgroup_size"),
    ("Workgroup_Size_X", "workgroup_size_x"),
    ("Workgroup_Size_Y", "workgroup_size_y"),
    ("Workgroup_Size_Z", "workgroup_size_z"),
    ("LDS_Block_Size", "lds_bytes"),
    ("Group_Segment_Size", "lds_bytes"),
    ("Scratch_Size", "scratch_bytes"),
    ("Private_Segment_Size", "scratch_bytes"),
    ("VGPR_Count", "vgprs"),
    ("Accum_VGPR_Count", "accum_vgprs"),
    ("SGPR_Count", "sgprs"),
];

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AgentId {
    Node(u32),
    /// Among the GPUs, as `--agent-index type-relative` counts.
    Gpu(u32),
    Cpu,
}

/// A kernel's dispatch, or a copy.
pub struct Work {
    pub kind: WorkKind,
    pub name: Text,
    pub agent: AgentId,
    pub queue: u64,
    pub dispatch: u64,
    pub correlation: u64,
    /// 0 where the file does not say.
    pub thread: ThreadId,
    /// Early counter files have none.
    pub time: Option<Range<u64>>,
    pub details: Arc<[(&'static str, i64)]>,
    pub counters: Vec<(Text, f64)>,
    /// A position among the run's calls.
    pub launch: Option<usize>,
}

/// A call to a runtime, or a ROCTX range or mark.
pub struct Call {
    pub name: Text,
    /// `hip`, `hsa`, `rccl` or [`Self::ROCTX`].
    pub group: Text,
    pub thread: ThreadId,
    pub correlation: u64,
    pub time: Range<u64>,
    pub can_launch: bool,
    /// The recording has a slice for it already.
    pub recorded: bool,
    pub stack: Option<Stack>,
}

impl Call {
    pub const ROCTX: &str = "roctx";

    pub fn is_marker(&self) -> bool {
        &*self.group == Self::ROCTX
    }
}

/// Most rows repeat an earlier one's name and sizes.
#[derive(Default)]
pub struct Shared {
    names: FxHashMap<Box<str>, Text>,
    details: FxHashSet<Arc<[(&'static str, i64)]>>,
}

impl Shared {
    fn name(&mut self, raw: &str) -> Text {
        if let Some(name) = self.names.get(raw) {
            return name.clone();
        }
        let name = raw.strip_suffix(".kd").unwrap_or(raw);
        // Text that was copied from a web page has no-break spaces.
        let name = demangle(&name.replace('\u{a0}', " "));
        self.names.insert(raw.into(), name.clone());
        name
    }

    fn details(&mut self, details: &[(&'static str, i64)]) -> Arc<[(&'static str, i64)]> {
        self.details.get(details).cloned().unwrap_or_else(|| {
            let details: Arc<[_]> = details.into();
            self.details.insert(details.clone());
            details
        })
    }
}

pub type Layout<R> = Box<dyn Fn(&Table<R>, &mut Shared) -> Result<Row>>;

/// How to read the table's rows. `None` for one of rocprofv3's tables that gputrace has no use for.
pub fn layout<R: BufRead>(table: &Table<R>) -> Result<Option<Layout<R>>> {
    Ok(Some(
        if table.has("TotalDurationNs") || table.has("Operation") {
            return Ok(None);
        } else if table.has("Counter_Name") || table.has("Counter_Value") {
            counts(table)?
        } else if table.has("Kernel_Name") {
            let (kernel, _) = (Kernels::new(table)?, times(table)?);
            Box::new(move |table, shared| kernel.read(table, shared).map(Row::Work))
        } else if table.has("Direction") {
            copies(table)?
        } else if table.has("Function") {
            calls(table)?
        } else if table.has("Agent_Type") {
            agents(table)?
        } else {
            bail!(
                "line {}: this is not the header of rocprofv3's kernels, copies, calls, counters or \
             agents; {AS_WRITTEN}",
                table.line()
            );
        },
    ))
}

fn times<R: BufRead>(table: &Table<R>) -> Result<[Column; 2]> {
    Ok([
        table.column("Start_Timestamp")?,
        table.column("End_Timestamp")?,
    ])
}

fn agent<R: BufRead>(table: &Table<R>, column: Column) -> Result<AgentId> {
    let text = table.text(column).to_ascii_lowercase();
    let (kind, number) = text.split_once(' ').unwrap_or(("agent", &text));
    match (kind, number.parse()) {
        ("agent", Ok(number)) => Ok(AgentId::Node(number)),
        ("gpu", Ok(number)) => Ok(AgentId::Gpu(number)),
        ("cpu", Ok(_)) => Ok(AgentId::Cpu),
        _ => Err(table.bad(column, "not an id such as 2 or `Agent 2`")),
    }
}

fn task<R: BufRead>(table: &Table<R>, column: Option<Column>) -> Result<u32> {
    /// PID_MAX_LIMIT in include/linux/threads.h.
    const LARGEST: u32 = 1 << 22;
    match (column, table.optional(column)?) {
        (Some(column), Some(id)) if id > LARGEST => Err(table.bad(column, "which is too large")),
        (_, id) => Ok(id.unwrap_or(0)),
    }
}

fn name<R: BufRead>(table: &Table<R>, column: Column, shared: &mut Shared) -> Result<Text> {
    match &*table.text(column) {
        "" => Err(table.bad(column, "where a name should be")),
        name => Ok(shared.name(name)),
    }
}

struct Details(Vec<(Column, &'static str)>);

impl Details {
    fn new<R: BufRead>(table: &Table<R>) -> Result<Self> {
        let mut found = Vec::new();
        for (column, name) in DETAILS {
            found.extend(table.find(column)?.map(|column| (column, name)));
        }
        found.dedup_by_key(|column| column.1);
        Ok(Self(found))
    }

    fn read<R: BufRead>(&self, table: &Table<R>) -> Result<Vec<(&'static str, i64)>> {
        (self.0.iter())
            .map(|&(column, name)| Ok((name, table.integer(column)?)))
            .collect()
    }
}

/// The columns that the tables of kernels and of counters share.
struct Kernels {
    name: Column,
    agent: Column,
    queue: Column,
    correlation: Column,
    dispatch: Option<Column>,
    pid: Option<Column>,
    tid: Option<Column>,
    times: Option<[Column; 2]>,
    details: Details,
}

impl Kernels {
    fn new<R: BufRead>(table: &Table<R>) -> Result<Self> {
        let is_timed = table.has("Start_Timestamp") || table.has("End_Timestamp");
        Ok(Self {
            name: table.column("Kernel_Name")?,
            agent: table.column("Agent_Id")?,
            queue: table.column("Queue_Id")?,
            correlation: table.column("Correlation_Id")?,
            dispatch: table.find("Dispatch_Id")?,
            pid: table.find("Process_Id")?,
            tid: table.find("Thread_Id")?,
            times: is_timed.then(|| times(table)).transpose()?,
            details: Details::new(table)?,
        })
    }

    fn read<R: BufRead>(&self, table: &Table<R>, shared: &mut Shared) -> Result<Work> {
        Ok(Work {
            kind: WorkKind::Kernel,
            name: name(table, self.name, shared)?,
            agent: agent(table, self.agent)?,
            queue: table.integer(self.queue)?,
            dispatch: table.optional(self.dispatch)?.unwrap_or(0),
            correlation: table.integer(self.correlation)?,
            thread: ThreadId {
                pid: task(table, self.pid)?,
                tid: task(table, self.tid)?,
            },
            time: self.times.map(|times| table.time(times)).transpose()?,
            details: shared.details(&self.details.read(table)?),
            counters: Vec::new(),
            launch: None,
        })
    }
}

fn counts<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    table.column("Dispatch_Id")?;
    let kernel = Kernels::new(table)?;
    let (counter, value) = (
        table.column("Counter_Name")?,
        table.column("Counter_Value")?,
    );
    Ok(Box::new(move |table, shared| {
        Ok(Row::Count(
            kernel.read(table, shared)?,
            name(table, counter, shared)?,
            table.number(value)?,
        ))
    }))
}

fn copies<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    let (direction, correlation) = (table.column("Direction")?, table.column("Correlation_Id")?);
    let source = table.column("Source_Agent_Id")?;
    let destination = table.column("Destination_Agent_Id")?;
    let (times, details) = (times(table)?, Details::new(table)?);
    Ok(Box::new(move |table, shared| {
        let direction = name(table, direction, shared)?.to_ascii_lowercase();
        let direction = direction.trim_start_matches("memory_copy_");
        let agents = (agent(table, source)?, agent(table, destination)?);
        Ok(Row::Work(Work {
            kind: WorkKind::Copy,
            name: shared.name(&format!("copy {}", direction.replace('_', " "))),
            agent: match direction.starts_with("device") {
                true => agents.0,
                false => agents.1,
            },
            queue: 0,
            dispatch: 0,
            correlation: table.integer(correlation)?,
            thread: ThreadId::default(),
            time: Some(table.time(times)?),
            details: shared.details(&details.read(table)?),
            counters: Vec::new(),
            launch: None,
        }))
    }))
}

fn calls<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    let (domain, function) = (table.column("Domain")?, table.column("Function")?);
    let (pid, tid) = (table.column("Process_Id")?, table.column("Thread_Id")?);
    let (correlation, times) = (table.column("Correlation_Id")?, times(table)?);
    Ok(Box::new(move |table, shared| {
        let domain = name(table, domain, shared)?.to_ascii_lowercase();
        let group = match domain.starts_with("marker") {
            true => Call::ROCTX,
            false => domain.split('_').next().unwrap_or_default(),
        };
        Ok(Row::Call(Call {
            name: shared.name(&table.text(function)),
            group: shared.name(group),
            thread: ThreadId {
                pid: task(table, Some(pid))?,
                tid: task(table, Some(tid))?,
            },
            correlation: table.integer(correlation)?,
            time: table.time(times)?,
            can_launch: group != Call::ROCTX && !domain.starts_with("hip_compiler"),
            recorded: false,
            stack: None,
        }))
    }))
}

fn agents<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    let (kind, node) = (table.column("Agent_Type")?, table.column("Node_Id")?);
    let logical_node = table.find("Logical_Node_Id")?.unwrap_or(node);
    let (domain, location) = (table.column("Domain")?, table.column("Location_Id")?);
    let (product, chip) = (table.column("Product_Name")?, table.column("Name")?);
    Ok(Box::new(move |table, _| {
        let name = Some(table.text(product)).filter(|name| !name.is_empty());
        let device = Device {
            bus_id: gputrace_trace::bus_id(table.integer(domain)?, table.integer(location)?),
            name: name.unwrap_or(table.text(chip)).into(),
            driver: super::DRIVER.into(),
        };
        let is_gpu = table.text(kind).eq_ignore_ascii_case("GPU");
        Ok(Row::Agent(Agent {
            node: table.integer(node)?,
            logical_node: table.integer(logical_node)?,
            device: is_gpu.then(|| Arc::new(device)),
        }))
    }))
}
