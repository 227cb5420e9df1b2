//! Constants that the loader writes into the object before it loads it.
//!
//! Layouts are byte offsets from the running kernel's BTF. A program is attached only after its
//! source has filled in every offset that it reads.

use bytemuck::{Pod, Zeroable};

/// Samples and CPU counts each have this many rings, of which a machine uses up to one per CPU.
pub const SHARDS: u32 = 8;
/// The most bytes of a user stack that are copied for unwinding.
pub const MAX_STACK_COPY: u32 = 64 * 1024;
/// Added to the global id of a task that the tracer's PID namespace cannot see.
pub const OUTSIDE_NAMESPACE: u32 = 100_000_000;
/// Stack buffers per CPU, for the programs other than the sampler.
pub const TASK_SCRATCH_SLOTS: u32 = 4;

/// A kernel symbol's name, perhaps with its module's after a space, ended by a zero.
pub type SymbolText = [u8; 512];

/// Values of the `TARGETS` map, whose keys are process ids.
pub mod target {
    pub const TRACED: u32 = 1;
    /// Traced, and to be forgotten once the kernel frees it.
    pub const EXITED: u32 = 2;
    /// Not traced itself, but the next process that it starts is.
    pub const LAUNCHER: u32 = 3;
}

/// Values of [`Config::sched`].
pub mod sched {
    pub const NONE: u32 = 0;
    pub const TARGET: u32 = 1;
    pub const ALL: u32 = 2;
}

/// Values of [`Config::blocks`] other than zero.
pub mod blocks {
    pub const ALL: u32 = 1;
    /// Only waits for the GPU, and without stacks: a live view cannot wait for their symbols.
    pub const GPU: u32 = 2;
    /// Every block, but only those that a census finds have stacks.
    pub const TIMES: u32 = 3;
}

/// Values of [`Config::call_graph`].
pub mod call_graph {
    pub const NONE: u32 = 0;
    pub const FRAME_POINTERS: u32 = 1;
    pub const COPY: u32 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    pub symbols: Symbols,
    /// Non-zero when every process but the tracer is a target.
    pub system_wide: u32,
    pub tracer_pid: u32,
    /// The inode of the tracer's PID namespace, or 0 in the initial one.
    pub pid_namespace: u32,
    pub sched: u32,
    pub call_graph: u32,
    pub stack_copy: u32,
    /// Non-zero when a target's blocking is reported.
    pub blocks: u32,
    pub shard_mask: u32,
    /// A ring wakes the reader when it fills past this many bytes.
    pub wake_mark: u32,
    /// The records that fit in a [lane](crate::lane), a power of two.
    pub lane_records: u32,
    pub lane_padding: u32,
    /// Non-zero when a thread that wakes a submitting helper thread has its stack taken.
    pub handoffs: u32,
    pub task: TaskLayout,
    pub interrupt: InterruptLayout,
    pub display: DisplayLayout,
    pub cpu_counters: CpuCounters,
    pub fence: FenceLayout,
    pub scheduler: SchedulerLayout,
    pub client: ClientLayout,
    pub memory: MemoryLayout,
    pub trouble: TroubleLayout,
    pub marker: MarkerLayout,
    pub calls: Calls,
    pub i915: I915Layout,
    pub xe: XeLayout,
    pub virtio: VirtioLayout,
}

/// Kernel addresses, or 0 for one that this kernel lacks or hides.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Symbols {
    pub chain_fence_ops: u64,
    pub array_fence_ops: u64,
    pub i915_fence_ops: u64,
    pub marker_write: u64,
    pub virtio_fence_ops: u64,
}

/// Declares a struct of `u32`s, padded so that [`Config`] has no holes whatever is added.
macro_rules! layout {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident),* $(,)? }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u32,)*
            pub padding: [u32; $name::PADDING],
        }

        impl $name {
            const PADDING: usize = [$(stringify!($field)),*].len() % 2;
        }
    };
}

layout! {
    /// `task_struct` and what it points to.
    TaskLayout {
        pid, tgid, flags, state, prio, cpu, comm, exit_state, group_leader, real_parent, signal, mm,
        fs_base, gs_base, thread_pid, signal_live, mm_start_stack, mm_arg_start, mm_arg_end, pid_level,
        pid_numbers, upid_size, upid_nr, upid_ns, namespace_inode,
    }
}

layout! {
    /// The way from a task to its CPU's preempt count, which tells an interrupt from a task.
    InterruptLayout {
        /// The bits that are set in an interrupt, or zero when this kernel offers no such way.
        bits,
        task_cfs_rq,
        cfs_rq_rq,
        /// The signed distance between two per-CPU variables.
        rq_to_preempt_count,
    }
}

layout! {
    /// A flip's event, and the name of its device.
    DisplayLayout { pending_event, pending_pipe, drm_device, device_name }
}

layout! {
    CpuCounters {
        /// How many of the perf event arrays are filled.
        events,
        /// Non-zero when the kernel also tells programs for how long an event was counting.
        timed,
    }
}

layout! {
    /// `dma_fence`, its containers, and the name of a `device`.
    FenceLayout {
        context, seqno, ops, flags, error, timestamp, listener_bit, chain_fence, array_count,
        array_fences, device_name,
    }
}

layout! {
    /// The DRM scheduler's job, its fence pair and the scheduler itself.
    SchedulerLayout { job_fence, fence_finished, fence_parent, fence_scheduler, name, device }
}

layout! {
    /// The ways from a driver's objects to the process that they belong to.
    ClientLayout {
        drm_device, drm_files, file_link, file_private, file_pid, pid_tasks, task_pid_links,
        vm_pasid, vm_task_info, task_info_tgid, task_info_name,
        /// Non-zero when `amdgpu_vm` points to its task info, and does not hold it.
        task_info_is_apart,
        xe_vm_file, xe_file_drm,
    }
}

layout! {
    /// GEM objects, TTM's buffers and each driver's around them.
    MemoryLayout {
        gem_size, gem_drm, gem_handles, ttm_resource, ttm_type, ttm_type_kernel, resource_domain,
        amdgpu_ttm, amdgpu_mapping, amdgpu_mapping_vm, i915_region, i915_region_type, xe_vm,
    }
}

layout! {
    /// What faults, timeouts and resets are read from.
    TroubleLayout {
        scheduler_timer, scheduler_pending, job_link, job_scheduler,
        amdgpu_drm, amdgpu_first_ih, amdgpu_soft_ih, amdgpu_ih_size, amdgpu_irq_clients,
        amdgpu_fault_source, iv_ih, iv_client, iv_source, iv_pasid, iv_data, amdgpu_job_pasid,
        amdgpu_ring_scheduler, amdgpu_ring_device,
        i915_context_pid, i915_gt_i915,
        xe_job_queue, xe_queue_vm, xe_queue_gt, xe_queue_name, xe_queue_guc, xe_guc_state,
        xe_gt_tile, xe_gt_reset_work, xe_tile_device, xe_vma_vm, xe_vma_start, xe_vma_bytes,
        xe_vm_drm,
    }
}

layout! {
    MarkerLayout { file_operations, operations_write }
}

layout! {
    Calls {
        /// A function that is called more often in one second is dropped.
        limit,
        task_ptrace,
        thread_flags,
    }
}

layout! {
    I915Layout {
        request_engine, request_context, request_hwsp, context_gem, engine_name,
        engine_i915, i915_device,
    }
}

layout! {
    /// The way from a job to the file that owns its address space.
    XeLayout { job_queue, queue_vm, vm_file }
}

layout! {
    VirtioLayout { fence_driver, fence_ring, fence_has_ring, gpu_fence_driver, gpu_drm, drm_device }
}
