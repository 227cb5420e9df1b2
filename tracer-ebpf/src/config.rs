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
/// All drivers together need about half as many.
pub const MAX_SHARED_KPROBES: u32 = 64;
/// A program moves this plus `n` into a register where it wants the `n`th `u32` of [`Config`], which
/// the loader puts in its place. No program may have such a number for another purpose.
pub const PLACEHOLDER: u32 = 0x7c0f_5000;

/// A kernel address as `name+0xOFFSET/0xSIZE`, perhaps with its module after a space, ended by a zero.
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
    /// How often the rates of records and stacks for short blocks are halved.
    pub block_halvings: u32,
    pub shard_mask: u32,
    /// A ring wakes the reader when it fills past this many bytes.
    pub wake_mark: u32,
    /// The records that fit in a [lane](crate::lane), a power of two.
    pub lane_records: u32,
    /// Non-zero when the tracer's own switches are recorded beside a target's.
    pub shows_tracer: u32,
    /// Non-zero when a thread that wakes a submitting helper thread has its stack taken.
    pub handoffs: u32,
    /// Non-zero when the sampler reports a frame that is overdue.
    pub watches_pace: u32,
    pub task: TaskLayout,
    pub interrupt: InterruptLayout,
    pub run_queue: RunQueueLayout,
    pub display: DisplayLayout,
    pub socket: SocketLayout,
    pub cpu_counters: CpuCounters,
    pub fence: FenceLayout,
    pub scheduler: SchedulerLayout,
    pub client: ClientLayout,
    pub memory: MemoryLayout,
    pub marker: MarkerLayout,
    pub calls: Calls,
    pub amdgpu: amdgpu::Layout,
    pub i915: i915::Layout,
    pub xe: xe::Layout,
    pub virtio: virtio::Layout,
}

/// Declares a struct of `u32`s, padded so that [`Config`] has no holes whatever is added. Kernel
/// addresses follow in brackets; each is 0 if this kernel lacks or hides it.
macro_rules! layout {
    (
        $(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident),* $(,)? }
        $([$($address:ident),*])?
    ) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name {
            $($(pub $address: u64,)*)?
            $($(#[$field_doc])* pub $field: u32,)*
            pub padding: [u32; $name::PADDING],
        }

        impl $name {
            const PADDING: usize = [$(stringify!($field)),*].len() % 2;
        }
    };
}

#[path = "programs/gpu/amdgpu/layout.rs"]
pub mod amdgpu;
#[path = "programs/gpu/i915/layout.rs"]
pub mod i915;
#[path = "programs/gpu/virtio/layout.rs"]
pub mod virtio;
#[path = "programs/gpu/xe/layout.rs"]
pub mod xe;

layout! {
    /// `task_struct` and what it points to.
    TaskLayout {
        pid, tgid, flags, state, prio, cpu, comm, exit_state, group_leader, real_parent, signal, mm,
        fs_base, gs_base, tls_array, thread_pid, signal_live, mm_start_stack, mm_arg_start, mm_arg_end, pid_level,
        pid_numbers, upid_size, upid_nr, upid_ns, namespace_inode,
    }
}

layout! {
    /// The way from a task to its CPU's preempt count, which tells an interrupt from a task.
    InterruptLayout {
        /// The bits that are set in an interrupt, or zero when this kernel offers no such way.
        bits,
        /// The signed distance between two per-CPU variables.
        rq_to_preempt_count,
        /// From the preempt count to the first clock's running timer, and from there to the next
        /// clock's. The second is zero if timers cannot be told from other interrupts.
        preempt_count_to_timer,
        timer_stride,
    }
}

layout! {
    /// The way from a task to its CPU's run queue, or zeros.
    RunQueueLayout {
        task_cfs_rq,
        cfs_rq_rq,
        nr_running,
        /// Zero in a kernel without CPU quotas.
        throttle_count,
    }
}

layout! {
    /// What is written to a Unix socket, and what is read from one.
    SocketLayout { sk_family, socket_sk, message_vector, message_segments, skb_sk, skb_data, skb_length, skb_paged_length }
}

layout! {
    /// A flip's event, and the name of its device.
    DisplayLayout {
        file_pending, file_minor, minor_drm, pending_link, pending_event, pending_pipe, drm_device,
        device_name, plane_framebuffer,
    }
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
        context, seqno, ops, flags, error, timestamp, listener_bit, chain_fence, chain_previous,
        array_count, array_fences, device_name,
    }
    [chain_ops, array_ops]
}

layout! {
    /// The DRM scheduler's job, its fence pair and the scheduler itself.
    SchedulerLayout {
        job_fence, job_scheduler, job_link, fence_finished, fence_parent, fence_scheduler, name,
        device, timer, pending, ops, ops_run_job,
    }
    [software_run_job]
}

layout! {
    /// The ways from a DRM device to its name, and from a DRM file to its process.
    ClientLayout { drm_device, file_pid, pid_tasks, task_pid_links }
}

layout! {
    /// GEM objects and TTM's buffers.
    MemoryLayout {
        gem_size, gem_drm, gem_handles, ttm_resource, ttm_type, ttm_type_kernel, resource_domain,
    }
}

layout! {
    MarkerLayout { file_operations, operations_write } [write]
}

layout! {
    Calls {
        /// A function that is called more often in one second is dropped.
        limit,
        task_ptrace,
        thread_flags,
    }
}
