//! What several drivers have in common: fences, the DRM scheduler, GEM and TTM.

pub mod clients;
pub mod intel;
pub mod memory;
pub mod scheduler;
pub mod trouble;
pub mod waits;

use gputrace_ebpf::config::FenceLayout;
use gputrace_ebpf::program::Program;

pub use self::clients::{Added, Feature};
use crate::kernel::{Kernel, Unavailable};
use crate::sources::{Hooks, Probe};

/// Checks that a driver is in the kernel, by one of its tracepoints.
pub fn require_driver(probe: &Probe, module: &str, tracepoint: &str) -> Result<(), Unavailable> {
    if probe.kernel.has_tracepoint(tracepoint) {
        return Ok(());
    }
    if std::path::Path::new("/sys/module")
        .join(module)
        .join("initstate")
        .exists()
    {
        return Err(Unavailable::new(
            format!("the {module} module has no type information"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF_MODULES",
        ));
    }
    Err(Unavailable::absent(
        format!("the {module} module is not loaded"),
        format!("if the machine has such a GPU, run `modprobe {module}`"),
    ))
}

/// Whether a tracepoint's program can be preempted, as on Linux 7. BTF does not show that, so this
/// goes by `sched_exit_tp`, which came a few releases earlier.
pub fn may_preempt_tracepoints(kernel: &Kernel) -> bool {
    kernel.types().has("btf_trace_sched_exit_tp")
}

/// What every GPU source starts from: the layout of fences, and their signals.
pub fn fence_hooks(probe: &mut Probe) -> Result<Hooks, Unavailable> {
    let mut hooks = Hooks::default();
    let types = hooks.tracepoint(
        probe.kernel,
        Program::FenceSignal,
        "dma_fence_signaled",
        &["dma_fence"],
    )?;
    probe.config.fence = FenceLayout {
        context: types.field::<u64>("dma_fence.context")?,
        seqno: types.field::<u64>("dma_fence.seqno")?,
        ops: types.field::<u64>("dma_fence.ops")?,
        flags: types.field::<u64>("dma_fence.flags")?,
        error: types.field::<i32>("dma_fence.error")?,
        timestamp: types.field::<i64>("dma_fence.timestamp")?,
        chain_fence: types.field::<u64>("dma_fence_chain.fence")?,
        array_count: types.field::<u32>("dma_fence_array.num_fences")?,
        array_fences: types.field::<u64>("dma_fence_array.fences")?,
        device_name: types.field::<u64>("device.kobj.name")?,
        ..probe.config.fence
    };
    Ok(hooks)
}

/// Starts submissions' slices at the entry of the driver's ioctl.
pub fn add_submit_call(hooks: &mut Hooks, probe: &Probe, ioctl: &str) {
    hooks.optional("length of submissions", |hooks| {
        hooks
            .function(probe.kernel, Program::SubmitCall, ioctl, &[])
            .map(drop)
    });
}

/// The address of a table of fence callbacks, which tells a fence's kind.
pub fn fence_ops(kernel: &Kernel, name: &str) -> Result<u64, Unavailable> {
    kernel.symbols.address_of(name).ok_or_else(|| {
        Unavailable::new(
            format!("/proc/kallsyms has no address for {name}"),
            "it needs root or CAP_SYSLOG, kernel.kptr_restrict below 2, and CONFIG_KALLSYMS_ALL",
        )
    })
}
