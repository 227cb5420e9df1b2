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
use crate::kernel::{Kernel, Unavailable, lacks_types};
use crate::sources::{Hooks, Probe};

/// Checks that a driver is in the kernel, by one of its tracepoints. Its module has one of `names`.
pub fn require_driver(probe: &Probe, names: &[&str], tracepoint: &str) -> Result<(), Unavailable> {
    if probe.kernel.has_tracepoint(tracepoint) {
        return Ok(());
    }
    let module = names[0];
    Err(names
        .iter()
        .find_map(|name| lacks_types(name))
        .unwrap_or_else(|| {
            Unavailable::absent(
                format!("the {module} module is not loaded"),
                format!("if the machine has such a GPU, run `modprobe {module}`"),
            )
        }))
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
        chain_previous: types.field::<u64>("dma_fence_chain.prev")?,
        array_count: types.field::<u32>("dma_fence_array.num_fences")?,
        array_fences: types.field::<u64>("dma_fence_array.fences")?,
        device_name: types.field::<u64>("device.kobj.name")?,
        ..probe.config.fence
    };
    Ok(hooks)
}

/// Lets the programs look inside timeline points and merged fences.
pub fn follow_containers(hooks: &mut Hooks, probe: &mut Probe) {
    let (kernel, layout) = (probe.kernel, &mut probe.config.fence);
    hooks.optional("jobs behind timeline points and merged fences", |_| {
        if layout.array_ops == 0 {
            kernel.types().check_first("dma_fence_chain.base")?;
            kernel.types().check_first("dma_fence_array.base")?;
            layout.chain_ops = address_of("dma_fence_chain_ops")?;
            layout.array_ops = address_of("dma_fence_array_ops")?;
        }
        Ok(())
    });
}

/// Starts submissions' slices at the entry of the driver's ioctl.
pub fn add_submit_call(hooks: &mut Hooks, probe: &Probe, ioctl: &str) {
    hooks.optional("length of submissions", |hooks| {
        hooks
            .function(probe.kernel, Program::SubmitCall, ioctl, &[])
            .map(drop)
    });
}

/// The address of a function or of a table of callbacks, which tells an object's kind.
pub fn address_of(name: &str) -> Result<u64, Unavailable> {
    crate::kernel::address_of(name).ok_or_else(|| {
        Unavailable::new(
            format!("the kernel gives no address for {name}"),
            "it needs root or CAP_SYSLOG, kernel.kptr_restrict below 2, and CONFIG_KALLSYMS_ALL",
        )
    })
}
