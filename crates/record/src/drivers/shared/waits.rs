//! Which of a target's blocks are waits for the GPU, and for which fence.

use gputrace_ebpf::program::Program;

use super::{clients, fence_hooks, follow_containers};
use crate::kernel::Unavailable;
use crate::sources::{Probe, Probed, Role, Source};

pub const SOURCE: Source = Source {
    name: "gpu-wait",
    summary: "the target's waits for the GPU, each linked to its job",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

/// The fence callbacks that wake a thread, for waits that the fence tracepoints do not cover.
const CALLBACKS: [(&str, &str); 4] = [
    ("syncobj waits", "syncobj_wait_fence_func"),
    ("sync file waits", "fence_check_cb_func"),
    ("dma-buf waits", "dma_buf_poll_cb"),
    (
        "waits for any of several fences",
        "dma_fence_default_wait_cb",
    ),
];
/// Older kernels, such as 6.1, have no such wait.
const EVENTFD_CALLBACK: (&str, &str) =
    ("syncobj eventfd waits", "syncobj_eventfd_entry_fence_func");

fn probe(probe: &mut Probe) -> Probed {
    let kernel = probe.kernel;
    if kernel.defining("drm_syncobj_wait_ioctl").is_none() {
        return Err(Unavailable::absent(
            "no GPU driver is loaded",
            "load the GPU's driver",
        ));
    }
    if probe.config.blocks == 0 {
        return Err(Unavailable::absent(
            "it builds on the source `blocking`",
            "leave that source on",
        ));
    }
    let mut hooks = fence_hooks(probe)?;
    hooks.tracepoint(
        kernel,
        Program::FenceWaitBegin,
        "dma_fence_wait_start",
        &["dma_fence"],
    )?;
    hooks.tracepoint(kernel, Program::FenceWaitEnd, "dma_fence_wait_end", &[])?;
    clients::add_drivers(&mut hooks, probe, |driver| driver.waits);
    let eventfd = kernel
        .defining(EVENTFD_CALLBACK.1)
        .map(|_| EVENTFD_CALLBACK);
    for (feature, callback) in CALLBACKS.into_iter().chain(eventfd) {
        hooks.optional(feature, |hooks| {
            hooks.function(kernel, Program::FenceCallback, callback, &["dma_fence"])?;
            hooks
                .function(kernel, Program::FenceCallbackReturn, callback, &[])
                .map(drop)
        });
    }
    follow_containers(&mut hooks, probe);
    hooks.into_source()
}
