//! amdgpu's events in a capture, from `amdgpu_trace.h`.

use anyhow::Result;

use crate::ftrace::{DriverEvent, Fields};

pub fn parse<'a>(event: &str, fields: Fields<'a>) -> Result<Option<DriverEvent<'a>>> {
    // Linux 6.17 joined the finished fence's two numbers into one field.
    let fence = || match fields.find("fence") {
        Some(fence) if fence.contains(':') => fields.fence(),
        _ => fields.fence_from("context", "seqno"),
    };
    // `ring_name` is an address in Linux 4.11.
    let ring = || fields.text("timeline");
    Ok(match event {
        "amdgpu_cs_ioctl" => Some(DriverEvent::Submit {
            ring: ring()?,
            fence: fence()?,
        }),
        "amdgpu_sched_run_job" => Some(DriverEvent::Run {
            ring: ring()?,
            fence: fence()?,
            id: fields.number("sched_job").ok(),
        }),
        _ => None,
    })
}
