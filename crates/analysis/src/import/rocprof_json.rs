//! What rocprofv3 writes with `--output-format json`. Records refer by number to tables of names,
//! which may come before or after them.

use anyhow::{Context, Result};
use gputrace_trace::{Pid, ThreadId, Tid, Time, WorkKind};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{List, Name};
use super::rows::{self, AgentId, Call, Row, Shape, Shared, Sizes, Work};
use super::rows::{checked_task, checked_time};
use super::run::{Form, Run};

/// `ROCPROFILER_AGENT_TYPE_GPU`.
const GPU: u32 = 2;

#[derive(Deserialize)]
pub struct Process {
    metadata: Metadata,
    agents: List<Agent>,
    #[serde(default)]
    counters: List<Counter>,
    strings: Strings,
    #[serde(default)]
    kernel_symbols: List<Symbol>,
    #[serde(default)]
    callback_records: CallbackRecords,
    buffer_records: BufferRecords,
}

#[derive(Deserialize)]
struct Metadata {
    pid: Pid,
    node: Option<Node>,
}

#[derive(Deserialize)]
struct Node {
    hostname: Option<Name>,
}

#[derive(Clone, Copy, Deserialize)]
struct Handle {
    handle: u64,
}

#[derive(Deserialize)]
struct Agent {
    id: Handle,
    r#type: u32,
    node_id: u32,
    logical_node_id: Option<u32>,
    domain: u32,
    location_id: u32,
    name: Name,
    product_name: Name,
}

#[derive(Deserialize)]
struct Counter {
    id: Handle,
    name: Name,
}

#[derive(Deserialize)]
struct Strings {
    /// By a record's `kind`.
    buffer_records: List<Domain>,
    #[serde(default)]
    marker_api: List<Message>,
}

#[derive(Deserialize)]
struct Domain {
    kind: String,
    operations: List<String>,
}

/// The text of the range or mark whose correlation id is `key`.
#[derive(Deserialize)]
struct Message {
    key: u64,
    value: Name,
}

#[derive(Deserialize)]
struct Symbol {
    kernel_id: u64,
    formatted_kernel_name: Name,
    arch_vgpr_count: Option<i64>,
    accum_vgpr_count: Option<i64>,
    sgpr_count: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallbackRecords {
    counter_collection: List<Counted>,
    streaming_performance_monitor: List<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BufferRecords {
    kernel_dispatch: List<Dispatch>,
    memory_copy: List<MemoryCopy>,
    hip_api: List<ApiCall>,
    hsa_api: List<ApiCall>,
    marker_api: List<ApiCall>,
    rccl_api: List<ApiCall>,
    rocdecode_api: List<ApiCall>,
    rocjpeg_api: List<ApiCall>,
    memory_allocation: List<IgnoredAny>,
    scratch_memory: List<IgnoredAny>,
    pc_sample_host_trap: List<IgnoredAny>,
    pc_sample_stochastic: List<IgnoredAny>,
}

#[derive(Deserialize)]
struct Correlation {
    internal: u64,
}

#[derive(Deserialize)]
struct ApiCall {
    kind: u32,
    operation: u32,
    thread_id: u32,
    correlation_id: Correlation,
    start_timestamp: u64,
    end_timestamp: u64,
}

#[derive(Deserialize)]
struct MemoryCopy {
    kind: u32,
    operation: u32,
    correlation_id: Correlation,
    start_timestamp: u64,
    end_timestamp: u64,
    src_agent_id: Handle,
    dst_agent_id: Handle,
    stream_id: Option<Handle>,
}

#[derive(Deserialize)]
struct Dispatch {
    /// Within a record of counters it stands one level up, and early ones have no times.
    thread_id: Option<u32>,
    correlation_id: Correlation,
    start_timestamp: Option<u64>,
    end_timestamp: Option<u64>,
    dispatch_info: DispatchInfo,
    stream_id: Option<Handle>,
}

#[derive(Deserialize)]
struct DispatchInfo {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: u64,
    dispatch_id: u64,
    private_segment_size: u32,
    group_segment_size: u32,
    workgroup_size: Dimensions,
    grid_size: Dimensions,
}

#[derive(Deserialize)]
struct Dimensions {
    x: u32,
    y: u32,
    z: u32,
}

#[derive(Deserialize)]
struct Counted {
    thread_id: u32,
    dispatch_data: Dispatch,
    records: List<Count>,
    stream_id: Option<Handle>,
}

#[derive(Deserialize)]
struct Count {
    counter_id: Handle,
    value: Option<f64>,
}

/// What records refer to.
struct Tables {
    pid: Pid,
    agents: FxHashMap<u64, AgentId>,
    symbols: FxHashMap<u64, Symbol>,
    domains: Vec<Domain>,
    messages: FxHashMap<u64, Name>,
    shared: Shared,
}

impl Process {
    pub fn into_run(self) -> Result<Run> {
        let (records, counted) = (self.buffer_records, self.callback_records);
        let mut run = Run::new(Form::Json, Pid(checked_task(self.metadata.pid.0)?));
        run.host = (self.metadata.node).and_then(|node| Some(node.hostname?.0));
        let mut tables = Tables {
            pid: self.metadata.pid,
            agents: FxHashMap::default(),
            symbols: (self
                .kernel_symbols
                .consume()
                .map(|own| (own.kernel_id, own)))
            .collect(),
            domains: self.strings.buffer_records.0,
            messages: (self
                .strings
                .marker_api
                .consume()
                .map(|own| (own.key, own.value)))
            .collect(),
            shared: Shared::default(),
        };
        for agent in self.agents.0 {
            let logical_node = agent.logical_node_id.unwrap_or(agent.node_id);
            (tables.agents).insert(agent.id.handle, AgentId::Node(logical_node));
            let names = [&*agent.product_name.0, &agent.name.0];
            run.add(Row::Agent(rows::Agent {
                node: agent.node_id,
                logical_node,
                device: (agent.r#type == GPU)
                    .then(|| rows::Agent::gpu([agent.domain, agent.location_id], names)),
            }));
        }
        for dispatch in records.kernel_dispatch.consume() {
            let work = tables.dispatch(&dispatch).and_then(|work| {
                work.start().context("it has no times")?;
                Ok(work)
            });
            let id = dispatch.dispatch_info.dispatch_id;
            run.add(Row::Work(work.with_context(|| format!("dispatch {id}"))?));
        }
        for copy in records.memory_copy.consume() {
            let id = copy.correlation_id.internal;
            let work = tables.copy(&copy);
            run.add(Row::Work(
                work.with_context(|| format!("the copy of correlation id {id}"))?,
            ));
        }
        let calls = [
            records.hip_api,
            records.hsa_api,
            records.marker_api,
            records.rccl_api,
            records.rocdecode_api,
            records.rocjpeg_api,
        ];
        for record in calls.into_iter().flat_map(List::consume) {
            let id = record.correlation_id.internal;
            let call = tables.call(&record);
            run.add(Row::Call(
                call.with_context(|| format!("the call of correlation id {id}"))?,
            ));
        }
        let counters = self.counters.consume();
        let counters: FxHashMap<_, _> =
            (counters.map(|own| (own.id.handle, tables.shared.name(&own.name.0)))).collect();
        for mut record in counted.counter_collection.consume() {
            let dispatch = &mut record.dispatch_data;
            (dispatch.thread_id, dispatch.stream_id) = (Some(record.thread_id), record.stream_id);
            let place = || {
                format!(
                    "the counters of dispatch {}",
                    dispatch.dispatch_info.dispatch_id
                )
            };
            let mut sums = Vec::new();
            for count in record.records.0 {
                let name = counters.get(&count.counter_id.handle);
                let name = name
                    .context("one is not among `counters`")
                    .with_context(place)?;
                rows::add_count(&mut sums, name, count.value.unwrap_or(f64::NAN));
            }
            run.count(tables.dispatch(dispatch).with_context(place)?, sums);
        }
        let unused = [
            ("allocations", records.memory_allocation),
            ("scratch memory", records.scratch_memory),
            ("PC samples", records.pc_sample_host_trap),
            ("PC samples", records.pc_sample_stochastic),
            ("streamed counters", counted.streaming_performance_monitor),
        ];
        run.unused = (unused
            .iter()
            .filter(|list| !list.1.0.is_empty())
            .map(|list| list.0))
        .collect();
        Ok(run)
    }
}

/// The names of a record's domain and operation.
fn operation(domains: &[Domain], kind: u32, operation: u32) -> Result<[&str; 2]> {
    let names = domains
        .get(kind as usize)
        .and_then(|domain| Some([&*domain.kind, domain.operations.0.get(operation as usize)?]));
    names.with_context(|| format!("`strings` lacks its kind {kind} and operation {operation}"))
}

impl Tables {
    fn agent(&self, Handle { handle }: Handle) -> Result<AgentId> {
        (self.agents.get(&handle).copied()).with_context(|| format!("`agents` lacks its {handle}"))
    }

    fn thread(&self, tid: u32) -> Result<ThreadId> {
        Ok(ThreadId {
            pid: self.pid,
            tid: Tid(checked_task(tid)?),
        })
    }

    fn dispatch(&mut self, record: &Dispatch) -> Result<Work> {
        let info = &record.dispatch_info;
        let symbol = (self.symbols.get(&info.kernel_id))
            .with_context(|| format!("`kernel_symbols` lacks its {}", info.kernel_id))?;
        let axes = |size: &Dimensions| [size.x, size.y, size.z].map(i64::from);
        let sizes = Sizes {
            stream: record.stream_id.map(|stream| stream.handle as i64),
            grid: axes(&info.grid_size),
            workgroup: axes(&info.workgroup_size),
            memory: [info.group_segment_size, info.private_segment_size].map(i64::from),
            registers: [
                symbol.arch_vgpr_count,
                symbol.accum_vgpr_count,
                symbol.sgpr_count,
            ],
        };
        let shape = Shape {
            kind: WorkKind::Kernel,
            name: self.shared.name(&symbol.formatted_kernel_name.0),
            agent: self.agent(info.agent_id)?,
            queue: info.queue_id.handle,
            details: sizes.details(),
        };
        let times = record.start_timestamp.zip(record.end_timestamp);
        Ok(Work {
            dispatch: info.dispatch_id,
            thread: self.thread(record.thread_id.unwrap_or(0))?,
            time: times
                .map(|(start, end)| checked_time(start, end))
                .transpose()?,
            ..Work::new(
                self.shared.shape(shape),
                record.correlation_id.internal,
                Time::ZERO..Time::ZERO,
            )
        })
    }

    fn copy(&mut self, record: &MemoryCopy) -> Result<Work> {
        let agents = [
            self.agent(record.src_agent_id)?,
            self.agent(record.dst_agent_id)?,
        ];
        let [_, direction] = operation(&self.domains, record.kind, record.operation)?;
        let stream = record
            .stream_id
            .map(|stream| ("stream", stream.handle as i64));
        Ok(Work::new(
            self.shared.copy(direction, agents, Vec::from_iter(stream)),
            record.correlation_id.internal,
            checked_time(record.start_timestamp, record.end_timestamp)?,
        ))
    }

    fn call(&mut self, record: &ApiCall) -> Result<Call> {
        let [domain, function] = operation(&self.domains, record.kind, record.operation)?;
        let correlation = record.correlation_id.internal;
        let message = self
            .messages
            .get(&correlation)
            .filter(|_| domain.starts_with("MARKER"));
        Ok(Call::new(
            (self.shared).function(domain, message.map_or(function, |text| &text.0)),
            self.thread(record.thread_id)?,
            correlation,
            checked_time(record.start_timestamp, record.end_timestamp)?,
        ))
    }
}
