//! Plain events, as sources deliver them. Most are the eBPF programs' own records.

use std::sync::Arc;

use bytemuck::{Pod, pod_read_unaligned};
use gputrace_correlate::Unwatched;
use gputrace_correlate::scopes::Batch;
use gputrace_correlate::{Arrival, Function};
use gputrace_counters::ibs;
use gputrace_ebpf::call::CallRecord;
use gputrace_ebpf::record::{
    BlockRecord, CensusRecord, CommitRecord, CountsRecord, DisplayRecord, FenceRecord, Header,
    IncidentRecord, IoctlRecord, JobRecord, MarkerRecord, PresentRecord, SchedRecord,
    ShortBlocksRecord, StackRecord, TaskRecord, kind,
};
use gputrace_stacks::Mapping;
use gputrace_trace::{Loss, Nanos, Pid, Time};

pub enum Event {
    Sched(SchedRecord),
    /// With the program's arguments, each ended by a zero byte.
    Task(Box<(TaskRecord, Vec<u8>)>),
    /// With the bytes that follow the record.
    Stack(Box<(StackRecord, Vec<u8>)>),
    Present(Box<PresentRecord>),
    Commit(Box<CommitRecord>),
    Display(Box<DisplayRecord>),
    Job(Box<JobRecord>),
    Fence(Box<FenceRecord>),
    Block(Box<BlockRecord>),
    ShortBlocks(Box<ShortBlocksRecord>),
    /// One thread of a census, with its stack as [`Self::Stack`] holds it.
    Census(Box<CensusRecord>, Option<Box<(StackRecord, Vec<u8>)>>),
    /// A census that a sink asked for is complete.
    CensusTaken {
        time: Time,
    },
    Incident(Box<IncidentRecord>),
    Ioctl(Box<IoctlRecord>),
    /// With its text.
    Marker(Box<(MarkerRecord, Vec<u8>)>),
    Scopes(Box<Batch>),
    /// With its text, if it has any.
    Call(Box<(CallRecord, Vec<u8>)>),
    /// A function is about to be probed.
    Function {
        time: Time,
        function: Arc<Function>,
    },
    Counts(Box<CountsRecord>),
    Instruction(Box<ibs::Sample>),
    Mapping(Box<Mapping>),
    /// A process is about to run another program, so its mappings are gone.
    Unmapped {
        time: Time,
        pid: Pid,
    },
    Gpu(Box<Arrival>),
    Unwatched(Box<Unwatched>),
    Loss(Box<Loss>),
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (record, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(record), rest))
}

fn boxed<T: Pod>(bytes: &[u8]) -> Option<Box<T>> {
    split(bytes).map(|(record, _)| Box::new(record))
}

impl Event {
    /// Decodes a ring's record.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Some(match split::<Header>(bytes)?.0.kind {
            kind::COUNTS => {
                let mut record: Box<CountsRecord> = Box::new(bytemuck::Zeroable::zeroed());
                bytemuck::bytes_of_mut(&mut *record)
                    .get_mut(..bytes.len())?
                    .copy_from_slice(bytes);
                Self::Counts(record)
            }
            kind::FORK..=kind::SEEN => {
                let (record, arguments) = split(bytes)?;
                Self::Task(Box::new((record, arguments.to_vec())))
            }
            kind::SAMPLE..=kind::HANDOFF => {
                let (record, data) = split(bytes)?;
                Self::Stack(Box::new((record, data.to_vec())))
            }
            kind::PRESENT..=kind::PRESENT_RETURNED => Self::Present(boxed(bytes)?),
            kind::COMMIT_SENT..=kind::COMMIT_READ => Self::Commit(boxed(bytes)?),
            kind::BUFFER_POLLED..=kind::VBLANK => Self::Display(boxed(bytes)?),
            kind::JOB_QUEUED..=kind::JOB_FINISHED => Self::Job(boxed(bytes)?),
            kind::SUBMIT_CALL..=kind::WAIT_BEGUN => Self::Fence(boxed(bytes)?),
            kind::BLOCK => Self::Block(boxed(bytes)?),
            kind::SHORT_BLOCKS => Self::ShortBlocks(boxed(bytes)?),
            kind::BUFFER_CREATED..=kind::RESET_ENDED => Self::Incident(boxed(bytes)?),
            kind::IOCTL => Self::Ioctl(boxed(bytes)?),
            kind::MARKER => {
                let (record, text) = split(bytes)?;
                Self::Marker(Box::new((record, text.to_vec())))
            }
            kind::CALL_ENTERED..=kind::CALL_DROPPED => {
                let mut record: CallRecord = bytemuck::Zeroable::zeroed();
                let (sent, text) = bytes.split_at(bytes.len().min(size_of::<CallRecord>()));
                bytemuck::bytes_of_mut(&mut record)[..sent.len()].copy_from_slice(sent);
                Self::Call(Box::new((record, text.to_vec())))
            }
            _ => return None,
        })
    }

    /// Its place in the order. A stack goes just before the record that it belongs to.
    #[inline(always)]
    pub fn time(&self) -> Time {
        // Most events are these, and a sort should not jump through a table for each comparison.
        match self {
            Self::Sched(record) => record.header.time,
            _ => self.time_of_any(),
        }
    }

    #[inline(never)]
    fn time_of_any(&self) -> Time {
        match self {
            Self::Sched(record) => record.header.time,
            Self::Task(task) => task.0.header.time,
            Self::Stack(stack) => {
                stack.0.header.time - Nanos(2) * u64::from(stack.0.header.kind == kind::STACK)
            }
            Self::Present(record) => record.header.time,
            Self::Commit(record) => record.header.time,
            Self::Display(record) => record.header.time,
            Self::Job(record) => record.header.time,
            Self::Fence(record) => record.header.time,
            Self::Block(record) => record.header.time,
            // The last sum of a thread has the time of its exit, which forgets its stacks.
            Self::ShortBlocks(record) => record.header.time - Nanos(1),
            Self::Census(record, _) => record.header.time,
            Self::CensusTaken { time } => *time,
            Self::Incident(record) => record.header.time,
            Self::Ioctl(record) => record.header.time,
            Self::Marker(marker) => marker.0.header.time,
            Self::Scopes(batch) => batch.time(),
            Self::Counts(record) => record.header.time,
            Self::Instruction(sample) => sample.time_ns,
            Self::Mapping(mapping) => mapping.time,
            Self::Call(call) => call.0.header.time,
            Self::Unmapped { time, .. } | Self::Function { time, .. } => *time,
            Self::Gpu(arrival) => arrival.time,
            Self::Unwatched(stretch) => stretch.end,
            Self::Loss(loss) => loss.start,
        }
    }

    /// Roughly the memory that it holds.
    #[inline]
    pub fn bytes(&self) -> usize {
        const BOXED: usize = 128;
        size_of::<Self>()
            + match self {
                Self::Sched(_) | Self::Unmapped { .. } => 0,
                Self::Task(task) => BOXED + task.1.len(),
                Self::Stack(stack) | Self::Census(_, Some(stack)) => BOXED + stack.1.len(),
                Self::Marker(marker) => BOXED + marker.1.len(),
                Self::Scopes(batch) => BOXED + batch.bytes(),
                Self::Call(call) => BOXED + call.1.len(),
                Self::Counts(_) => size_of::<CountsRecord>(),
                _ => BOXED,
            }
    }

    /// Drops a stack's user bytes, which leaves its kernel and Python frames, and the one it was in.
    /// Returns whether there were any.
    pub fn shed_stack_bytes(&mut self) -> bool {
        let Self::Stack(stack) = self else {
            return false;
        };
        let (record, data) = &mut **stack;
        let python = data.len().saturating_sub(record.python_bytes as usize);
        data.drain(python.min(record.kernel_bytes as usize)..python);
        data.shrink_to_fit();
        record.windows_bytes = 0;
        std::mem::take(&mut record.user_bytes) != 0
    }
}
