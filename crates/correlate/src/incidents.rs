//! Buffers, page faults, timeouts and resets, as spans on their device.

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_ebpf::record::{Fence, IncidentRecord, NO_ADDRESS, NO_DOMAIN, kind};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Category, Device, Item, Job, Key, Nanos, Owner, Pid, Span, Tid, Time, Value};

use crate::jobs::Jobs;

/// How long a fault waits for the driver to read its address.
const ADDRESS: Nanos = Nanos::millis(100);
/// The most faults, and the most resets, that wait for their second record.
const MAX_WAITING: usize = 256;

#[derive(Default)]
pub struct Incidents {
    faults: VecDeque<Span>,
    resets: Vec<(Context, Span)>,
}

/// What tells one call of a function from another: its thread, or for an idle task its CPU.
type Context = (Tid, u16);

fn context(record: &IncidentRecord) -> Context {
    let header = record.header;
    (
        header.tid,
        if header.tid == Tid::NONE {
            header.cpu
        } else {
            0
        },
    )
}

impl Incidents {
    pub fn record(&mut self, record: &IncidentRecord, jobs: &mut Jobs, items: &mut Vec<Item>) {
        match record.header.kind {
            kind::FAULT_ADDRESS => self.address(record, items),
            kind::RESET_ENDED => self.end_reset(record, items),
            other => {
                let device = jobs.device(&record.name, items);
                match other {
                    kind::PAGE_FAULT => self.fault(record, &device, jobs, items),
                    kind::TIMER_EXPIRED | kind::TIMEOUT => {
                        self.timeout(record, &device, jobs, items)
                    }
                    kind::ENGINE_RESET | kind::RESET_BEGUN => {
                        self.reset(record, &device, jobs, items)
                    }
                    _ => items.push(buffer(record, &device, jobs).into()),
                }
            }
        }
    }

    pub fn advance(&mut self, time: Time, items: &mut Vec<Item>) {
        let is_due = |fault: &mut Span| fault.start + ADDRESS <= time;
        while let Some(fault) = self.faults.pop_front_if(is_due) {
            items.push(fault.into());
        }
    }

    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        self.advance(Time::MAX, items);
        for (_, reset) in self.resets.drain(..) {
            items.push(reset.cut_at(time).into());
        }
    }

    fn fault(
        &mut self,
        record: &IncidentRecord,
        device: &Arc<Device>,
        jobs: &Jobs,
        items: &mut Vec<Item>,
    ) {
        let job = jobs.only_running(device, record.pid);
        let mut fault = span(Category::GpuFault, "page fault", record, device, jobs, job);
        if record.address != NO_ADDRESS {
            fault.set("address", Value::Address(record.address));
        } else if jobs.quirks(device).fault_address_follows && self.faults.len() < MAX_WAITING {
            return self.faults.push_back(fault);
        }
        items.push(fault.into());
    }

    fn address(&mut self, record: &IncidentRecord, items: &mut Vec<Item>) {
        self.advance(record.header.time, items);
        if let Some(mut fault) = self.faults.pop_front() {
            // The register also reads 0 when the handling of an earlier fault has cleared it.
            if record.address != 0 {
                fault.set("address", Value::Address(record.address));
            }
            items.push(fault.into());
        }
    }

    fn timeout(
        &mut self,
        record: &IncidentRecord,
        device: &Arc<Device>,
        jobs: &mut Jobs,
        items: &mut Vec<Item>,
    ) {
        // A driver that reports its own verdict ends the job. Others may let it go on.
        let error = jobs.quirks(device).timeout_error.map_or(0, |errno| -errno);
        let is_verdict = record.header.kind == kind::TIMEOUT;
        if !is_verdict && error != 0 {
            return;
        }
        let unfinished = record.fence != Fence::default() && jobs.timed_out(record, error, items);
        if !unfinished && !is_verdict {
            return;
        }
        let job = jobs.open_job(record.fence);
        let timeout = span(Category::GpuReset, Span::TIMEOUT, record, device, jobs, job);
        // A driver may find culprits only during the reset. The first one is kept.
        if let Some((_, reset)) = (self.resets.iter_mut()).rfind(|reset| reset.0 == context(record))
            && reset.argument(Key::Pid).is_none()
        {
            let blame = timeout.arguments.iter().filter(|own| own.0 != Key::Engine);
            reset.arguments.extend(blame.cloned());
        }
        items.push(timeout.into());
    }

    fn reset(
        &mut self,
        record: &IncidentRecord,
        device: &Arc<Device>,
        jobs: &mut Jobs,
        items: &mut Vec<Item>,
    ) {
        jobs.disturbed(record.header.time);
        let name = match record.name.engine[0] {
            0 => "GPU reset",
            _ => "engine reset",
        };
        let job = jobs.open_job(record.fence);
        let reset = span(Category::GpuReset, name, record, device, jobs, job);
        if record.header.kind == kind::ENGINE_RESET {
            return items.push(reset.into());
        }
        // Resets do not nest, so the end of one that is open here was lost.
        let stale = (self.resets.iter()).position(|open| open.0 == context(record));
        if let Some(index) = stale.or((self.resets.len() >= MAX_WAITING).then_some(0)) {
            items.push(self.resets.remove(index).1.cut_at(Time::ZERO).into());
        }
        self.resets.push((context(record), reset));
    }

    fn end_reset(&mut self, record: &IncidentRecord, items: &mut Vec<Item>) {
        if let Some(index) = (self.resets.iter()).position(|open| open.0 == context(record)) {
            let (_, mut reset) = self.resets.remove(index);
            reset.end = record.header.time.max(reset.start);
            items.push(reset.into());
        }
    }
}

fn buffer(record: &IncidentRecord, device: &Arc<Device>, jobs: &Jobs) -> Span {
    let name = match record.header.kind {
        kind::BUFFER_MOVED => "move",
        kind::BUFFER_EVICTED => "evict",
        _ => Span::CREATE,
    };
    let mut buffer = span(Category::GpuMemory, name, record, device, jobs, None);
    if record.pid != Pid::NONE {
        add_id(&mut buffer, Key::Tid, record.header.tid);
    }
    add_id(&mut buffer, "owner_pid", record.owner);
    for (name, domain) in [("from", record.from), ("to", record.to)] {
        if domain != NO_DOMAIN {
            let known = (jobs.quirks(device).memory_domain)(domain);
            let domain = known.map_or_else(|| format!("domain {domain}").into(), Into::into);
            buffer.set(name, Value::Text(domain));
        }
    }
    if record.header.kind == kind::DRIVER_BUFFER_CREATED {
        buffer.set("internal", Value::Flag(true));
    }
    buffer
}

/// An instant. The job's submitter is at fault, or else the process that the driver names.
fn span(
    category: Category,
    name: &str,
    record: &IncidentRecord,
    device: &Arc<Device>,
    jobs: &Jobs,
    job: Option<&Job>,
) -> Span {
    let (owner, time) = (Owner::Device(device.clone()), record.header.time);
    let mut span = Span::new(owner, category, name, time..time);
    let submitter = job.and_then(|job| job.submitted).map(|(thread, _)| thread);
    let (pid, tid) = submitter.map_or((record.pid, Tid::NONE), |thread| (thread.pid, thread.tid));
    add_id(&mut span, Key::Pid, pid);
    add_id(&mut span, Key::Tid, tid);
    match job {
        _ if pid != Pid::NONE && pid == record.pid => {
            add_text(&mut span, "process", &kernel_text(&record.process_name));
        }
        Some(job) if pid != Pid::NONE => add_text(&mut span, "process", &job.name),
        _ => {}
    }
    if let Some(job) = job {
        span.set_job(job.id);
    }
    let queue = kernel_text(&record.name.engine);
    let engine = (jobs.quirks(device).engine_name)(&queue);
    add_text(&mut span, Key::Engine, engine);
    if record.bytes != 0 {
        span.set_integer(Key::Bytes, record.bytes as i64);
    }
    span
}

fn add_id(span: &mut Span, key: impl Into<Key>, id: impl Into<i64>) {
    let id = id.into();
    if id != 0 {
        span.set_integer(key, id);
    }
}

fn add_text(span: &mut Span, key: impl Into<Key>, text: &str) {
    if !text.is_empty() {
        span.set_text(key, text);
    }
}
