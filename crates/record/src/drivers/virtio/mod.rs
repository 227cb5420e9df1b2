//! virtio-gpu, through its fences.

use gputrace_ebpf::config::virtio::Layout;
use gputrace_ebpf::program::Program;

use super::Driver;
use super::shared::{address_of, fence_hooks, require_driver};
use crate::sources::{Probe, Probed, Role, Source};
use gputrace_correlate::Quirks;

pub const DRIVER: Driver = Driver {
    name: "virtio_gpu",
    // The DRM device hangs off the transport, not off the virtio device.
    transports: &["virtio-pci", "virtio-mmio"],
    loaded_if: "btf_trace_virtio_gpu_cmd_queue",
    sources: &[SOURCE],
    job_programs: &[Program::VirtioEmit, Program::VirtioSignal],
    quirks: Quirks {
        has_scheduled_fence: false,
        ..Quirks::NONE
    },
    ..Driver::GENERIC
};

const SOURCE: Source = Source {
    name: "virtio-gpu",
    summary: "fenced commands to a virtual machine's host",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, &[DRIVER.name], "virtio_gpu_cmd_queue")?;
    let (kernel, mut hooks) = (probe.kernel, fence_hooks(probe)?);
    hooks.tracepoint(
        kernel,
        Program::VirtioEmit,
        "dma_fence_emit",
        &["dma_fence"],
    )?;
    hooks.tracepoint(
        kernel,
        Program::VirtioSignal,
        "dma_fence_signaled",
        &["dma_fence"],
    )?;
    probe.config.virtio.fence_ops = address_of("virtio_gpu_fence_ops")?;

    let types = kernel.tracepoint("virtio_gpu_cmd_queue", &[])?;
    types.check_first("virtio_gpu_fence.f")?;
    probe.config.virtio = Layout {
        fence_driver: types.field::<u64>("virtio_gpu_fence.drv")?,
        fence_ring: types.field::<u32>("virtio_gpu_fence.ring_idx")?,
        fence_has_ring: types.field::<u8>("virtio_gpu_fence.emit_fence_info")?,
        gpu_fence_driver: types.start("virtio_gpu_device.fence_drv")?,
        gpu_drm: types.field::<u64>("virtio_gpu_device.ddev")?,
        drm_device: types.field::<u64>("drm_device.dev")?,
        ..probe.config.virtio
    };
    hooks.into_source()
}
