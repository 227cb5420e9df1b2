//! rocprofv3's CSV tables, in each layout that they have had.

use std::io::BufRead;

use anyhow::{Result, bail};
use gputrace_trace::{Pid, Text, ThreadId, Tid, WorkKind};

use super::kinds::Foreign;
use super::rows::{Agent, AgentId, Call, LARGEST_TASK, Row, Shape, Shared, Work};
use super::table::{Column, Table};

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

pub type Layout<R> = Box<dyn Fn(&Table<R>, &mut Shared) -> Result<Row>>;

/// How to read the table's rows.
pub fn layout<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    let is_counters = table.has("Counter_Name") || table.has("Counter_Value");
    if table.has("TotalDurationNs") {
        bail!(Foreign("a table of rocprofv3's statistics"))
    } else if table.has("Operation") {
        bail!(Foreign(
            "a table of rocprofv3's allocations or other operations"
        ))
    } else if table.has("Sample_Timestamp") {
        bail!(Foreign("a table of rocprofv3's PC samples"))
    } else if is_counters && table.has("Timestamp") {
        bail!(Foreign("a table of rocprofv3's streamed counters"))
    } else if is_counters {
        counts(table)
    } else if table.has("Kernel_Name") {
        let (kernel, _) = (Kernels::new(table)?, times(table)?);
        Ok(Box::new(move |table, shared| {
            kernel.read(table, shared).map(Row::Work)
        }))
    } else if table.has("Direction") {
        copies(table)
    } else if table.has("Function") {
        calls(table)
    } else if table.has("Agent_Type") {
        agents(table)
    } else {
        bail!(Foreign(
            "text without the header of rocprofv3's kernels, copies, calls, counters or agents"
        ))
    }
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
    match (column, table.optional(column)?) {
        (Some(column), Some(id)) if id > LARGEST_TASK => {
            Err(table.bad(column, "which is too large"))
        }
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
        let shape = Shape {
            kind: WorkKind::Kernel,
            name: name(table, self.name, shared)?,
            agent: agent(table, self.agent)?,
            queue: table.integer(self.queue)?,
            details: self.details.read(table)?,
        };
        Ok(Work {
            shape: shared.shape(shape),
            dispatch: table.optional(self.dispatch)?.unwrap_or(0),
            correlation: table.integer(self.correlation)?,
            thread: ThreadId {
                pid: Pid(task(table, self.pid)?),
                tid: Tid(task(table, self.tid)?),
            },
            time: self.times.map(|times| table.time(times)).transpose()?,
            counters: Box::default(),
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
        let direction = name(table, direction, shared)?;
        let agents = [agent(table, source)?, agent(table, destination)?];
        Ok(Row::Work(Work::new(
            shared.copy(&direction, agents, details.read(table)?),
            table.integer(correlation)?,
            table.time(times)?,
        )))
    }))
}

fn calls<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    let (domain, function) = (table.column("Domain")?, table.column("Function")?);
    let (pid, tid) = (table.column("Process_Id")?, table.column("Thread_Id")?);
    let (correlation, times) = (table.column("Correlation_Id")?, times(table)?);
    Ok(Box::new(move |table, shared| {
        let domain = name(table, domain, shared)?;
        let thread = ThreadId {
            pid: Pid(task(table, Some(pid))?),
            tid: Tid(task(table, Some(tid))?),
        };
        Ok(Row::Call(Call::new(
            shared.function(&domain, &table.text(function)),
            thread,
            table.integer(correlation)?,
            table.time(times)?,
        )))
    }))
}

fn agents<R: BufRead>(table: &Table<R>) -> Result<Layout<R>> {
    let (kind, node) = (table.column("Agent_Type")?, table.column("Node_Id")?);
    let logical_node = table.find("Logical_Node_Id")?.unwrap_or(node);
    let (domain, location) = (table.column("Domain")?, table.column("Location_Id")?);
    let (product, chip) = (table.column("Product_Name")?, table.column("Name")?);
    Ok(Box::new(move |table, _| {
        let slot = [table.integer(domain)?, table.integer(location)?];
        let device = Agent::gpu(slot, [&table.text(product), &table.text(chip)]);
        let is_gpu = table.text(kind).eq_ignore_ascii_case("GPU");
        Ok(Row::Agent(Agent {
            node: table.integer(node)?,
            logical_node: table.integer(logical_node)?,
            device: is_gpu.then_some(device),
        }))
    }))
}
