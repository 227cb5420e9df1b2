//! Linked rows as timeline items.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use gputrace_counters::{self as counters, definitions::Definitions, dispatch};
use gputrace_trace::{
    Counter, CounterTrack, Cut, Device, Engine, Imported, Item, Job, JobId, Nanos, Owner, Pid,
    Sink, Span, Submission, ThreadId, Tid, Time, Timing, Value, WorkKind,
};
use gputrace_trace::{Fence, Key};
use rustc_hash::FxHashMap;

use super::DRIVER;
use super::rows::{AgentId, Call, Work};
use super::run::{Form, Run};

/// What the trace holds before the imported rows.
#[derive(Default)]
pub struct Destination {
    pub start: Time,
    pub last_job: JobId,
    pub devices: Vec<Arc<Device>>,
    /// Its threads have slices, which a range that another thread stopped might cross.
    pub is_recording: bool,
}

impl Destination {
    /// The recording's own description of the GPU, where it has one.
    pub fn device(&self, run: &Run, agent: AgentId) -> Arc<Device> {
        let mut recorded = self.devices.iter().filter(|gpu| gpu.driver == DRIVER);
        if let Some(device) = run.device(agent) {
            let same = recorded.find(|own| own.bus_id == device.bus_id);
            return same.cloned().unwrap_or(device);
        }
        let bus_id = match (agent, recorded.next(), recorded.next()) {
            (AgentId::Cpu, ..) => "host".into(),
            (_, Some(only), None) => return only.clone(),
            (AgentId::Node(node), ..) => format!("agent {node}"),
            (AgentId::Gpu(index), ..) => format!("number {index}"),
        };
        Arc::new(Device {
            bus_id,
            name: "AMD GPU".into(),
            driver: DRIVER.into(),
        })
    }

    /// Writes the job that follows `position` others, with its counters and its submission.
    pub fn write_job(
        &self,
        run: &Run,
        work: &Work,
        position: u64,
        definitions: &Definitions,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (device, launch) = (self.device(run, work.agent), run.launch(work));
        let mut job = job(work, launch, device.clone(), self.start + Nanos(position));
        job.id = JobId(self.last_job.0 + position + 1);
        for (name, value) in counter_values(work, definitions) {
            let track = Arc::new(CounterTrack {
                owner: Owner::Device(device.clone()),
                unit: dispatch::unit(&name, definitions).into(),
                name: name.into(),
            });
            let (time, value) = (job.start, value.as_f64());
            if let Some(imported) = &mut job.imported {
                (imported.arguments).push((track.name.clone(), Value::Number(value)));
            }
            sink.item(Item::Counter(Counter { time, track, value }))?;
        }
        // An instant, as a call may launch thousands of kernels and slices nest only so deep.
        if let Some(call) = launch {
            sink.item(Item::Submission(Box::new(Submission {
                job: job.id,
                thread: call.thread,
                start: call.time.start,
                end: call.time.start,
                stack: call.stack.clone(),
                origin: None,
            })))?;
        }
        sink.item(Item::Job(Box::new(job)))
    }
}

/// A dispatch without times is an instant at `placeholder`, and cut at both ends.
fn job(work: &Work, launch: Option<&Call>, device: Arc<Device>, placeholder: Time) -> Job {
    let time = work.time.clone().unwrap_or(placeholder..placeholder);
    let details = work.details.iter().copied();
    let details = details.chain([("correlation", work.correlation as i64)]);
    let name = match work.kind {
        WorkKind::Kernel => format!("queue {}", work.queue).into(),
        WorkKind::Copy => "copies".into(),
    };
    let engine = Arc::new(Engine { device, name });
    let fence = Fence {
        context: work.queue,
        seqno: work.dispatch,
    };
    Job {
        submitted: launch.map(|call| (call.thread, call.time.start)),
        start: time.start,
        end: time.end,
        timing: Timing::Measured,
        cut: Cut {
            start: work.time.is_none(),
            end: work.time.is_none(),
        },
        imported: Some(Box::new(Imported {
            kind: work.kind,
            thread: Some(work.thread).filter(|thread| thread.pid != Pid::NONE),
            arguments: details
                .map(|(name, value)| (name.into(), Value::Integer(value)))
                .collect(),
        })),
        ..Job::new(JobId(0), engine, work.name.clone(), fence)
    }
}

/// The dispatch's counters, each summed over its instances, and those that follow from them.
fn counter_values(work: &Work, definitions: &Definitions) -> BTreeMap<String, counters::Value> {
    let mut values = BTreeMap::new();
    // A ratio of rocprofv3's own is `nan` where it divides by zero.
    for (name, value) in work.counters.iter().filter(|(_, value)| value.is_finite()) {
        let sum = values.entry(name.to_string());
        let sum = sum.or_insert(counters::Value::Int(0));
        *sum = counters::Value::Float(sum.as_f64() + value);
    }
    if !values.is_empty() {
        definitions.derive(DRIVER, &mut values);
    }
    values
}

/// Which calls need a row of their own, as slices on a thread must nest. Of two that cross, a
/// marker gives way. PyTorch's calls cross by design and by rounding, and stay on their threads.
pub fn off_thread(run: &Run, destination: &Destination) -> Vec<bool> {
    const MAX_DEPTH: usize = 200;
    let may_cross = run.form == Form::Pytorch;
    let mut off = vec![false; run.calls.len()];
    let mut open: FxHashMap<ThreadId, Vec<usize>> = FxHashMap::default();
    for (position, call) in run.calls.iter().enumerate() {
        if call.thread.tid == Tid::NONE
            || (call.is_marker() && destination.is_recording && !may_cross)
        {
            off[position] = true;
            continue;
        }
        let stack = open.entry(call.thread).or_default();
        while let Some(&top) = stack.last() {
            let outer = &run.calls[top];
            if outer.time.end > call.time.start {
                let crosses = outer.time.end < call.time.end && !may_cross;
                if !(crosses && outer.is_marker()) {
                    off[position] = crosses || stack.len() >= MAX_DEPTH;
                    break;
                }
                off[top] = true;
            }
            stack.pop();
        }
        if !off[position] {
            stack.push(position);
        }
    }
    off
}

pub fn span(call: &Call, off_thread: bool) -> Item {
    let owner = match call.thread.tid {
        Tid::NONE => Owner::Process(call.thread.pid),
        _ => Owner::Thread(call.thread),
    };
    let mut span = Span::new(
        owner,
        call.category.clone(),
        call.name.clone(),
        call.time.clone(),
    );
    span.set_text(Key::Group, call.group.clone());
    if call.correlation != 0 {
        span.set_integer("correlation", call.correlation as i64);
    }
    if off_thread {
        span.set_text(Key::Row, call.group.clone());
    }
    span.into()
}
