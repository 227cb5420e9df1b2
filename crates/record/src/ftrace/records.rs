//! Makes the records that the eBPF programs would have sent at a line's time.

use bytemuck::Zeroable;
use gputrace_ebpf::record::{self, EngineName, Fence, FenceRecord, JobRecord};
use gputrace_trace::Tid;
use gputrace_trace::text::kernel_buffer;

use super::line::Header;

impl Header<'_> {
    pub(super) fn record(&self, kind: u8, flags: u8, tid: Tid) -> record::Header {
        record::Header {
            time: self.time,
            kind,
            flags,
            cpu: self.cpu,
            tid,
        }
    }

    pub(super) fn job(&self, kind: u8, fence: Fence, name: EngineName) -> JobRecord {
        JobRecord {
            header: self.record(kind, 0, self.tid),
            fence,
            name,
            pid: self.pid.unwrap_or(self.tid.as_pid()),
            ..JobRecord::zeroed()
        }
    }

    pub(super) fn fence(&self, kind: u8, fence: Fence) -> FenceRecord {
        FenceRecord {
            header: self.record(kind, 0, self.tid),
            fence,
            pid: self.pid.unwrap_or(self.tid.as_pid()),
            ..FenceRecord::zeroed()
        }
    }

    pub(super) fn dependency(&self, job: Fence, awaited: Fence) -> FenceRecord {
        FenceRecord {
            awaited,
            ..self.fence(record::kind::DEPENDENCY, job)
        }
    }
}

pub fn engine(device: &str, engine: &str) -> EngineName {
    EngineName {
        device: kernel_buffer(device.as_bytes()),
        engine: kernel_buffer(engine.as_bytes()),
    }
}
