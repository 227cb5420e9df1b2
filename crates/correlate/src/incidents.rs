//! Buffers, page faults, timeouts and resets, as spans on their device.

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_ebpf::record::{Fence, IncidentRecord, NO_ADDRESS, NO_DOMAIN, kind};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Device, Item, Job, Owner, Span, Value};

use crate::jobs::Jobs;

/// How long a fault waits for the driver to read its address.
const ADDRESS_NS: u64 = 100_000_000;
/// The most faults, and the most resets, that wait for their second record.
const MAX_WAITING: usize = 256;

#[derive(Default)]
pub struct Incidents {
    faults: VecDeque<Span>,
    resets: Vec<(Context, Span)>,
}

/// What tells one call of a function from another: its thread, or for an idle task its CPU.
type Context = (u32, u16);

fn context(record: &IncidentRecord) -> Context {
    let header = record.header;
    (header.tid, if header.tid == 0 { header.cpu } else { 0 })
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
                    _ => emit(buffer(record, &device, jobs), items),
                }
            }
        }
    }

    pub fn advance(&mut self, time: u64, items: &mut Vec<Item>) {
        let is_due = |fault: &mut Span| fault.start + ADDRESS_NS <= time;
        while let Some(fault) = self.faults.pop_front_if(is_due) {
            emit(fault, items);
        }
    }

    pub fn finish(&mut self, time: u64, items: &mut Vec<Item>) {
        self.advance(u64::MAX, items);
        for (_, reset) in self.resets.drain(..) {
            emit(cut(reset, time), items);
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
        let mut fault = span("gpu.fault", "page fault", record, device, jobs, job);
        if record.address != NO_ADDRESS {
            add(&mut fault, "address", Value::Address(record.address));
        } else if jobs.quirks(device).fault_address_follows && self.faults.len() < MAX_WAITING {
            return self.faults.push_back(fault);
        }
        emit(fault, items);
    }

    fn address(&mut self, record: &IncidentRecord, items: &mut Vec<Item>) {
        self.advance(record.header.time, items);
        if let Some(mut fault) = self.faults.pop_front() {
            // The register also reads 0 when the handling of an earlier fault has cleared it.
            if record.address != 0 {
                add(&mut fault, "address", Value::Address(record.address));
            }
            emit(fault, items);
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
        let timeout = span(
            "gpu.reset",
            "timeout",
            record,
            device,
            jobs,
            jobs.open_job(record.fence),
        );
        // A driver may find culprits only during the reset. The first one is kept.
        if let Some((_, reset)) = (self.resets.iter_mut()).rfind(|reset| reset.0 == context(record))
            && !has(reset, "pid")
        {
            let blame = timeout
                .arguments
                .iter()
                .filter(|(name, _)| &**name != "engine");
            reset.arguments.extend(blame.cloned());
        }
        emit(timeout, items);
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
        let reset = span(
            "gpu.reset",
            name,
            record,
            device,
            jobs,
            jobs.open_job(record.fence),
        );
        if record.header.kind == kind::ENGINE_RESET {
            return emit(reset, items);
        }
        // Resets do not nest, so the end of one that is open here was lost.
        let stale = (self.resets.iter()).position(|open| open.0 == context(record));
        if let Some(index) = stale.or((self.resets.len() >= MAX_WAITING).then_some(0)) {
            emit(cut(self.resets.remove(index).1, 0), items);
        }
        self.resets.push((context(record), reset));
    }

    fn end_reset(&mut self, record: &IncidentRecord, items: &mut Vec<Item>) {
        if let Some(index) = (self.resets.iter()).position(|open| open.0 == context(record)) {
            let (_, mut reset) = self.resets.remove(index);
            reset.end = record.header.time.max(reset.start);
            emit(reset, items);
        }
    }
}

fn buffer(record: &IncidentRecord, device: &Arc<Device>, jobs: &Jobs) -> Span {
    let name = match record.header.kind {
        kind::BUFFER_MOVED => "move",
        kind::BUFFER_EVICTED => "evict",
        _ => "create",
    };
    let mut buffer = span("gpu.memory", name, record, device, jobs, None);
    if record.pid != 0 {
        add_id(&mut buffer, "tid", record.header.tid);
    }
    add_id(&mut buffer, "owner_pid", record.owner);
    for (name, domain) in [("from", record.from), ("to", record.to)] {
        if domain != NO_DOMAIN {
            let known = (jobs.quirks(device).memory_domain)(domain);
            let domain = known.map_or_else(|| format!("domain {domain}").into(), Into::into);
            add(&mut buffer, name, Value::Text(domain));
        }
    }
    if record.header.kind == kind::DRIVER_BUFFER_CREATED {
        add(&mut buffer, "internal", Value::Flag(true));
    }
    buffer
}

/// An instant. The job's submitter is at fault, or else the process that the driver names.
fn span(
    category: &str,
    name: &str,
    record: &IncidentRecord,
    device: &Arc<Device>,
    jobs: &Jobs,
    job: Option<&Job>,
) -> Span {
    let mut span = Span {
        owner: Owner::Device(device.clone()),
        category: category.into(),
        name: name.into(),
        start: record.header.time,
        end: record.header.time,
        arguments: Vec::new(),
        stack: None,
    };
    let submitter = job.and_then(|job| job.submitted).map(|(thread, _)| thread);
    let pid = submitter.map_or(record.pid, |thread| thread.pid);
    add_id(&mut span, "pid", pid);
    add_id(&mut span, "tid", submitter.map_or(0, |thread| thread.tid));
    match job {
        _ if pid != 0 && pid == record.pid => {
            add_text(&mut span, "process", &kernel_text(&record.process_name));
        }
        Some(job) if pid != 0 => add_text(&mut span, "process", &job.name),
        _ => {}
    }
    if let Some(job) = job {
        add(&mut span, "job", Value::Integer(job.id as i64));
    }
    let queue = kernel_text(&record.name.engine);
    add_text(
        &mut span,
        "engine",
        (jobs.quirks(device).engine_name)(&queue),
    );
    if record.bytes != 0 {
        add(&mut span, "bytes", Value::Integer(record.bytes as i64));
    }
    span
}

fn cut(mut span: Span, time: u64) -> Span {
    span.end = time.max(span.start);
    add(&mut span, "cut", Value::Flag(true));
    span
}

fn has(span: &Span, name: &str) -> bool {
    span.arguments.iter().any(|(own, _)| &**own == name)
}

fn add(span: &mut Span, name: &str, value: Value) {
    span.arguments.push((name.into(), value));
}

fn add_id(span: &mut Span, name: &str, id: u32) {
    if id != 0 {
        add(span, name, Value::Integer(id.into()));
    }
}

fn add_text(span: &mut Span, name: &str, text: &str) {
    if !text.is_empty() {
        add(span, name, Value::Text(text.into()));
    }
}

fn emit(span: Span, items: &mut Vec<Item>) {
    items.push(Item::Span(Box::new(span)));
}
