//! The names that a trace stores, as types. The texts here are part of the format.

use super::Text;

/// Declares an enum that is stored by name.
macro_rules! stored {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$note])* $variant,)*
            /// Any other name, such as one from a later release. Make it with `from`.
            Other(Text),
        }

        impl $name {
            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other(name) => name,
                }
            }
        }

        impl<T: AsRef<str> + Into<Text>> From<T> for $name {
            fn from(name: T) -> Self {
                match name.as_ref() {
                    $($text => Self::$variant,)*
                    _ => Self::Other(name.into()),
                }
            }
        }
    };
}

stored! {
    /// What a [`super::Span`] stands for.
    Category {
        Scope = "scope",
        GpuScope = "gpu.scope",
        /// A call of a probed function.
        Function = "function",
        /// A call into a GPU runtime or driver.
        Api = "api",
        /// An instant that asks for a flight dump, or marks why one was written.
        Trigger = "trigger",
        Marker = "marker",
        /// See [`super::Presented`].
        Frame = "frame",
        /// From a process's last present to the end of the recording, if `why` calls that a freeze.
        Freeze = "frame.freeze",
        /// A thread could have run, but its cgroup had used up its CPU quota.
        CpuThrottle = "cpu.throttle",
        /// From a flip's request to its completion.
        Flip = "display.flip",
        Vblank = "display.vblank",
        /// A buffer is moved or evicted, or has [`super::Span::CREATE`] as its name.
        GpuMemory = "gpu.memory",
        GpuFault = "gpu.fault",
        /// A reset, or the [`super::Span::TIMEOUT`] that leads to one.
        GpuReset = "gpu.reset",
        GpuQueue = "gpu.queue",
        GpuThrottle = "gpu.throttle",
        /// An instruction that AMD's IBS sampled.
        Ibs = "ibs",
        /// A stack that was sampled because a frame was overdue. It would skew a profile.
        OverdueSample = "sample.overdue",
    }
}

impl Category {
    /// Whether its spans are calls, which nest apart from those of other categories.
    pub fn nests(&self) -> bool {
        [Self::Scope, Self::GpuScope, Self::Function, Self::Api].contains(self)
    }
}

stored! {
    /// The name of a slice's argument. Those that are only shown to the user are `Other`.
    Key {
        Pid = "pid",
        Tid = "tid",
        /// An end of the slice was not seen.
        Cut = "cut",
        /// Puts the span on a row of that name, where it need not nest.
        Row = "row",
        /// A scope's group, the group's category, and a colour as `#rrggbb`.
        Group = "group",
        GroupCategory = "category",
        Color = "color",
        /// The span does not count as time of those around it.
        Excluded = "excluded",
        Index = "index",
        Api = "api",
        Surface = "surface",
        GpuBusy = "gpu_busy_ns",
        Dropped = "dropped",
        DisplayTiming = "display_timing",
        /// Why a frame was late, or why a driver acted.
        Cause = "cause",
        Crtc = "crtc",
        Sequence = "sequence",
        Bytes = "bytes",
        Engine = "engine",
        Kernel = "kernel",
        Result = "result",
    }
}

stored! {
    /// An argument that holds a moment. A merged trace moves each to the common clock.
    TimeKey {
        Submitted = "submitted_ns",
        Handed = "handed_ns",
        Ready = "ready_ns",
        JobStart = "job_start_ns",
        CpuStart = "cpu_start_ns",
        Returned = "returned_ns",
        GpuStart = "gpu_start_ns",
        GpuEnd = "gpu_end_ns",
        Displayed = "displayed_ns",
        PreviousDisplayed = "previous_displayed_ns",
    }
}

stored! {
    /// An argument that holds a job's id. A merged trace keeps each host's ids apart.
    JobKey {
        Job = "job",
        DependsOn = "depends_on",
        Behind = "behind",
    }
}

stored! {
    /// What a [`super::Loss`] took. `docs/trace.md` explains each.
    LossClass {
        Jobs = "jobs",
        Processes = "processes",
        Sched = "sched",
        CpuCounts = "CPU counts",
        Samples = "samples",
        Stacks = "stacks",
        StackBytes = "stack bytes",
        Blocks = "blocks",
        BlockedThreads = "blocked threads",
        BlockedStacks = "stacks of blocked threads",
        Memory = "memory",
        Faults = "faults",
        Markers = "markers",
        Calls = "calls",
        ProbedFunctions = "probed functions",
        Mappings = "mappings",
        Scopes = "scopes",
        KfdEvents = "KFD events",
        IbsSamples = "IBS samples",
        OaReports = "OA reports",
        OaBuffers = "OA buffers",
        CounterValues = "counter values",
        NewCpus = "new CPUs",
        NewGpus = "new GPUs",
        NewProcesses = "new processes",
        SkippedHooks = "skipped hooks",
        UnwatchedFrames = "unwatched frames",
        UnwatchedCalls = "unwatched calls",
        UnwatchedScopes = "unwatched scopes",
    }
}

stored! {
    /// What a recording listened to. A source of GPU jobs is `Other`, and named after its driver.
    SourceName {
        Process = "process",
        Cpu = "cpu",
        Sched = "sched",
        Blocking = "blocking",
        Python = "python",
        Frames = "frames",
        Display = "display",
        GpuWait = "gpu-wait",
        GpuMemory = "gpu-memory",
        GpuTrouble = "gpu-trouble",
        Kfd = "kfd",
        Markers = "markers",
        Sdk = "sdk",
        Calls = "calls",
        Sensors = "sensors",
        CpuCounters = "cpu-counters",
        Ibs = "ibs",
        Rocprof = "rocprofv3",
        Pytorch = "pytorch",
    }
}

impl SourceName {
    pub fn gives_jobs(&self) -> bool {
        matches!(self, Self::Other(_))
    }

    /// Whether it is a profiler whose kernels were imported.
    pub fn is_profiler(&self) -> bool {
        matches!(self, Self::Rocprof | Self::Pytorch)
    }
}

stored! {
    /// What ended a frame.
    FrameApi {
        Egl = "egl",
        Glx = "glx",
        Vulkan = "vulkan",
        Kms = "kms",
        /// It is a scope or a call that stands for a step of the work.
        Step = "step",
        /// The program gave its display server a buffer, through no function that has a probe.
        Wayland = "wayland",
        X11 = "x11",
        /// The program marked it.
        Sdk = "sdk",
        /// `--frame-every` made it.
        Timer = "timer",
    }
}

impl FrameApi {
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Egl | Self::Glx | Self::Vulkan)
    }
}
