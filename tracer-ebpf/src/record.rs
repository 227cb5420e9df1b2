//! The records in the rings. Each begins with a [`Header`], whose kind says which struct it is.

use bytemuck::{Pod, Zeroable};
use gputrace_primitives::{Nanos, Pid, Tid, Time};

/// Values of [`Header::kind`].
pub mod kind {
    /// [`SchedRecord`](super::SchedRecord)s.
    pub const SWITCH: u8 = 1;
    pub const WAKING: u8 = 2;

    /// A [`CountsRecord`](super::CountsRecord).
    pub const COUNTS: u8 = 5;

    /// [`TaskRecord`](super::TaskRecord)s. The program's arguments follow an `EXEC`.
    pub const FORK: u8 = 10;
    pub const EXEC: u8 = 11;
    pub const RENAME: u8 = 12;
    pub const EXIT: u8 = 13;
    /// Names a task that is not otherwise followed, because it submitted a job.
    pub const SEEN: u8 = 14;

    /// [`StackRecord`](super::StackRecord)s.
    pub const SAMPLE: u8 = 20;
    /// Belongs to the thread's record that has the same time.
    pub const STACK: u8 = 21;
    /// Taken as a thread wakes another of its process that submits jobs.
    pub const HANDOFF: u8 = 22;

    /// [`PresentRecord`](super::PresentRecord)s.
    pub const PRESENT: u8 = 60;
    pub const PRESENT_RETURNED: u8 = 61;
    pub const VULKAN_DEVICE: u8 = 62;

    /// [`CommitRecord`](super::CommitRecord)s.
    pub const COMMIT_SENT: u8 = 65;
    pub const COMMIT_READ: u8 = 66;

    /// [`DisplayRecord`](super::DisplayRecord)s.
    /// A display server asks whether a client's buffer has been drawn.
    pub const BUFFER_POLLED: u8 = 69;
    /// A plane is given another framebuffer than the one that it shows.
    pub const NEW_FRAMEBUFFER: u8 = 70;
    pub const FLIP_REQUESTED: u8 = 71;
    pub const FLIP_DONE: u8 = 72;
    pub const VBLANK: u8 = 73;

    /// [`CallRecord`](crate::call::CallRecord)s.
    pub const CALL_ENTERED: u8 = 80;
    pub const CALL_RETURNED: u8 = 81;
    /// An exception or `longjmp` has left some calls.
    pub const CALL_UNWOUND: u8 = 82;
    /// The function is called too often, and sends no more.
    pub const CALL_DROPPED: u8 = 83;

    /// [`JobRecord`](super::JobRecord)s.
    pub const JOB_QUEUED: u8 = 30;
    pub const JOB_HANDED: u8 = 31;
    pub const JOB_FINISHED: u8 = 32;

    /// [`FenceRecord`](super::FenceRecord)s.
    pub const SUBMIT_CALL: u8 = 40;
    pub const USER_JOB: u8 = 41;
    pub const DEPENDENCY: u8 = 42;
    pub const SIGNAL: u8 = 43;
    pub const WAIT_BEGUN: u8 = 44;

    /// A [`BlockRecord`](super::BlockRecord).
    pub const BLOCK: u8 = 50;
    /// A [`ShortBlocksRecord`](super::ShortBlocksRecord).
    pub const SHORT_BLOCKS: u8 = 51;

    /// [`IncidentRecord`](super::IncidentRecord)s.
    pub const BUFFER_CREATED: u8 = 100;
    pub const DRIVER_BUFFER_CREATED: u8 = 101;
    pub const BUFFER_MOVED: u8 = 102;
    pub const BUFFER_EVICTED: u8 = 103;
    pub const PAGE_FAULT: u8 = 104;
    /// The address of an earlier fault whose interrupt did not carry it.
    pub const FAULT_ADDRESS: u8 = 105;
    /// The DRM scheduler's timer ran out, and the driver is yet to judge the job.
    pub const TIMER_EXPIRED: u8 = 106;
    pub const TIMEOUT: u8 = 107;
    /// Firmware has reset an engine.
    pub const ENGINE_RESET: u8 = 108;
    /// Of an engine if the record names one, or else of the GPU.
    pub const RESET_BEGUN: u8 = 109;
    pub const RESET_ENDED: u8 = 110;

    /// A [`MarkerRecord`](super::MarkerRecord).
    pub const MARKER: u8 = 115;

    /// An [`IoctlRecord`](super::IoctlRecord).
    pub const IOCTL: u8 = 120;
}

/// Bits of [`Header::flags`].
/// Flags that never occur on the same kind of record may share a bit.
pub mod flag {
    /// Scheduling records were lost on this CPU since the last one that arrived.
    pub const AFTER_LOSS: u8 = 1;
    /// A wake-up came from an interrupt, so the current task had no part in it.
    pub const INTERRUPT: u8 = 2;
    /// That interrupt was a high-resolution timer's.
    pub const TIMER: u8 = 8;
    /// The thread that leaves the CPU, or is woken, is in a cgroup that has used up its CPU quota.
    pub const THROTTLED: u8 = 16;
    pub const TARGET: u8 = 4;
    /// The last thread of its process.
    pub const LAST_THREAD: u8 = 8;
    /// The user registers are those of 32-bit code.
    pub const COMPAT: u8 = 16;
    /// The user bytes are a copy of the stack, whatever the call graph mode.
    pub const COPIED: u8 = 1;
    /// A sample beside the even ones, taken because a frame is overdue.
    pub const OVERDUE: u8 = 2;
    /// A job had finished by this time, but perhaps long before.
    pub const UPPER_BOUND: u8 = 32;
    /// A job is called done, without an error, although the hardware never had a fence for it.
    pub const NO_HARDWARE_FENCE: u8 = 1;
    /// The thread blocked inside a call that waits for the GPU.
    pub const IN_GPU_WAIT: u8 = 64;
    /// It blocked on a syncobj, and neither a fence nor a thread has woken it.
    pub const IN_SYNCOBJ_WAIT: u8 = 32;
    /// It waited for a lock, and not for work. Only set where hand-offs are followed.
    pub const ON_LOCK: u8 = 1;
    /// However this call returns, it meets a probe.
    pub const END_PROBED: u8 = 128;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    /// CLOCK_BOOTTIME nanoseconds.
    pub time: Time,
    pub kind: u8,
    pub flags: u8,
    pub cpu: u16,
    pub tid: Tid,
}

/// The header names the thread that leaves the CPU, or the waker.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SchedRecord {
    pub header: Header,
    /// The thread that gets the CPU, or is woken.
    pub subject: Tid,
    pub priority: i16,
    /// The state of the thread that leaves as ftrace reports it, or the woken thread's CPU.
    pub detail: u16,
}

pub const MAX_COUNTS: usize = 10;

/// A perf event's count. It ran for less time than it was enabled if it had to share a counter.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Count {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

/// What the CPU's events gained while the thread ran. Only the counts in use are sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CountsRecord {
    pub header: Header,
    pub pid: Pid,
    pub padding: u32,
    pub counts: [Count; MAX_COUNTS],
}

impl CountsRecord {
    pub const fn size_with(counts: usize) -> usize {
        core::mem::offset_of!(Self, counts) + counts * size_of::<Count>()
    }
}

pub const MAX_ARGUMENT_BYTES: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TaskRecord {
    pub header: Header,
    pub pid: Pid,
    pub parent: Pid,
    pub thread_name: [u8; 16],
    pub process_name: [u8; 16],
}

pub const MAX_FRAMES: usize = 127;
pub const PAGE: u64 = 4096;

/// Byte offsets in `struct syscall_frame`, where Wine saves a Windows thread's registers during a
/// call into Unix code (dlls/ntdll/unix/signal_x86_64.c).
pub mod wine_frame {
    pub const IP: u64 = 0x70;
    pub const SP: u64 = 0x88;
    pub const BP: u64 = 0x98;
    /// The part that holds the general registers.
    pub const BYTES: u64 = 0xa0;

    /// The same in a 32-bit process (signal_i386.c).
    pub const IP_32: u64 = 0x08;
    pub const SP_32: u64 = 0x0c;
    /// `eax`, `ebx`, `ecx`, `edx`, `edi`, `esi` and `ebp`.
    pub const GENERAL_32: u64 = 0x1c;
}

/// Followed by `kernel_bytes` of return addresses, then by `user_bytes`: return addresses or a copy
/// of the stack from `sp` up, as the call graph mode says. Then come `windows_bytes`: the start of
/// Wine's system call frame, and a copy of the Windows stack from that frame's stack pointer up.
/// Last are `python_bytes` of [entries](crate::python::Entry).
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackRecord {
    pub header: Header,
    pub pid: Pid,
    /// For a hand-off, the thread that is woken.
    pub woken: Tid,
    /// Zero for a task with no user side.
    pub ip: u64,
    pub sp: u64,
    /// The other general registers, in the order of the kernel's `pt_regs`.
    pub registers: [u64; 15],
    /// Where the thread's stack seems to end.
    pub stack_top: u64,
    /// If `windows_bytes` is not zero, where Wine's system call frame is and the Windows stack ends.
    pub wine_frame: u64,
    pub windows_top: u64,
    pub windows_bytes: u64,
    pub python_bytes: u64,
    pub kernel_bytes: u32,
    pub user_bytes: u32,
    /// Bit N is set when the copy's Nth page could not be read.
    pub unreadable_pages: u64,
}

/// The low bits of a present's site. The others tell one probed function from another.
pub mod api {
    pub const EGL: u64 = 0;
    pub const GLX: u64 = 1;
    pub const VULKAN: u64 = 2;
    pub const BITS: u32 = 2;
}

/// Where a function's return address lies: so many bytes above the stack pointer, or above the frame
/// pointer. It is the cookie of a probe on a return.
#[derive(Clone, Copy)]
pub struct ReturnSlot(pub u64);

impl ReturnSlot {
    pub const TOP: Self = Self(0);

    pub fn new(is_above_bp: bool, bytes: u32) -> Self {
        Self(u64::from(bytes) << 1 | u64::from(is_above_bp))
    }

    #[inline(always)]
    pub fn address(self, sp: u64, bp: u64) -> u64 {
        (if self.0 & 1 == 0 { sp } else { bp }).wrapping_add(self.0 >> 1)
    }
}

/// The entry of a present function, or one of its returns.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PresentRecord {
    pub header: Header,
    /// The function and its [`api`].
    pub site: u64,
    /// The EGL surface, the GLX drawable or the first swapchain; or a Vulkan device.
    pub handle: u64,
    /// Where the return address lies, which is the same for a call and its return.
    pub sp: u64,
    pub pid: Pid,
    pub padding: u32,
}

/// A commit that a client has sent, or that its display server has read.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CommitRecord {
    pub header: Header,
    /// The address of the client's end of the connection.
    pub socket: u64,
    pub commit: crate::wire::Commit,
    pub pid: Pid,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DisplayRecord {
    pub header: Header,
    /// A flip's event, or a vblank's time.
    pub key: u64,
    pub sequence: u64,
    pub pid: Pid,
    /// The CRTC's id in a flip's request, and its index otherwise.
    pub crtc: u32,
    pub device: [u8; 32],
}

/// What identifies a `dma_fence` for good, as its address does not.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Fence {
    pub context: u64,
    pub seqno: u64,
}

/// Engines are named in every record, as drivers free them and reuse their addresses.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct EngineName {
    pub device: [u8; 32],
    pub engine: [u8; 32],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct JobRecord {
    pub header: Header,
    pub fence: Fence,
    pub pid: Pid,
    /// A negative errno from the driver, or 0.
    pub error: i32,
    pub name: EngineName,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FenceRecord {
    pub header: Header,
    pub fence: Fence,
    /// For a dependency, the fence that `fence`'s job waits for.
    pub awaited: Fence,
    pub pid: Pid,
    pub error: i32,
}

/// Something that happened to a GPU or to its memory. What is not known is zero.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct IncidentRecord {
    pub header: Header,
    /// The job at fault.
    pub fence: Fence,
    pub name: EngineName,
    pub bytes: u64,
    /// [`NO_ADDRESS`] for a fault at an unknown one, as 0 is a likely place to fault.
    pub address: u64,
    /// The process at fault.
    pub pid: Pid,
    /// The process whose buffer is moved.
    pub owner: Pid,
    /// Memory domains, as the driver numbers them.
    pub from: u32,
    pub to: u32,
    pub process_name: [u8; 16],
}

/// The return of one of a driver's ioctls.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct IoctlRecord {
    pub header: Header,
    pub since: Time,
    pub command: u64,
    pub pid: Pid,
    pub result: i32,
    /// The start of its struct, with what the driver has filled in.
    pub arguments: [u64; 7],
}

pub const NO_ADDRESS: u64 = u64::MAX;
pub const NO_DOMAIN: u32 = u32::MAX;
pub const MAX_MARKER_BYTES: usize = 1024;

/// Followed by the text that the thread wrote.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct MarkerRecord {
    pub header: Header,
    pub pid: Pid,
    /// The length of the write, which may be more than follows.
    pub written: u32,
}

/// Stands for the start of a block that began before the thread was watched.
pub const BEFORE_RECORDING: Time = Time(1);
/// Blocks of this length and more each have a record and a stack.
pub const LONG_BLOCK: Nanos = Nanos::millis(1);
/// For how long an overdue frame is sampled densely. A longer hitch has enough of the usual samples.
pub const BURST: Nanos = Nanos::millis(25);

/// Sent as a target's thread runs again.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockRecord {
    pub header: Header,
    /// When it left the CPU, or [`BEFORE_RECORDING`].
    pub since: Time,
    /// When it got the CPU back, which is just before the header's time.
    pub until: Time,
    /// The fence that it waited for or that woke it, or zeros.
    pub fence: Fence,
    pub pid: Pid,
    /// Zero for an interrupt, or a thread that is not recorded.
    pub waker: Tid,
}

/// The sum of a thread's blocks between two times that have no record of their own.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockSum {
    pub since: Time,
    pub until: Time,
    pub ns: Nanos,
}

/// Sent with the stack of the last block in the sum, or without one as the thread exits.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ShortBlocksRecord {
    pub header: Header,
    pub sum: BlockSum,
    pub pid: Pid,
    pub padding: u32,
}

/// What the census finds of a thread that no record has told yet.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CensusRecord {
    pub header: Header,
    /// As [`BlockRecord::since`], or 0 if the thread is not blocked.
    pub blocked_since: Time,
    pub short_blocks: BlockSum,
    pub pid: Pid,
    /// The thread that the futex which it waits on names as its owner, or 0.
    pub holder: Tid,
}
