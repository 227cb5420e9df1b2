//! The kinds of time that a frame is split into. `docs/why.md` defines them.

/// Of two with the same excess, the later is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Cpu,
    /// A profiler does not show whether a thread ran or waited.
    CpuSide,
    Preempted,
    Interrupts,
    CpuQuota,
    Stopped,
    Memory,
    Lock,
    Io,
    Gpu,
    GpuContention,
    GpuDependency,
    Collective,
    GpuMemory,
    Throttled,
    Compositor,
    Display,
    Unknown,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuSide => "cpu-side",
            Self::Collective => "collective",
            Self::Preempted => "preempted",
            Self::Interrupts => "interrupts",
            Self::CpuQuota => "cpu-quota",
            Self::Stopped => "stopped",
            Self::Memory => "memory",
            Self::Lock => "lock",
            Self::Io => "io",
            Self::Gpu => "gpu",
            Self::GpuContention => "gpu-contention",
            Self::GpuDependency => "gpu-dependency",
            Self::GpuMemory => "gpu-memory",
            Self::Throttled => "throttled",
            Self::Compositor => "compositor",
            Self::Display => "display",
            Self::Unknown => "unknown",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Cpu => {
                "Make that code faster, spread it over frames, or move it off the frame's path."
            }
            Self::CpuSide => {
                "Profile with with_stack=True to see Python's calls, and import --into a recording to see whether they ran or waited."
            }
            Self::Collective => {
                "Import all ranks' traces together; `gputrace report` then names the one that the others wait for."
            }
            Self::Preempted => {
                "Lower the other task's priority, or keep the two on different CPUs."
            }
            Self::Interrupts => {
                "Steer that device's interrupts to another CPU; /proc/softirqs shows where they land."
            }
            Self::CpuQuota => {
                "Raise cpu.max for its cgroup or container, or use a weight in place of a quota."
            }
            Self::Stopped => {
                "Look for a debugger, job control, or a service that freezes programs in the background."
            }
            Self::Memory => {
                "Touch memory while loading and reuse it, and give the program enough to stay out of swap."
            }
            Self::Lock => {
                "Hold the lock for less time, or do not wait for that work within the frame."
            }
            Self::Io => "Read, write and wait on another thread, or ahead of time.",
            Self::Gpu => "Make that GPU work smaller, or spread it over frames.",
            Self::GpuContention => {
                "Close the other program, or have it submit shorter jobs or at a lower priority."
            }
            Self::GpuDependency => {
                "Start the job that is waited for earlier, or use its result a frame later."
            }
            Self::GpuMemory => "Use less video memory, so that the driver need not move buffers.",
            Self::Throttled => "Check the GPU's cooling, its power limit and its power profile.",
            Self::Compositor => {
                "The program was ready. Record the display server too, to see its stacks."
            }
            Self::Display => {
                "Check the display's mode and variable refresh, and how the program paces its presents."
            }
            Self::Unknown => {
                "Record again with the default sources, and with a larger --ring-size if events were lost."
            }
        }
    }

    /// On the GPU's or the display's side.
    pub fn is_graphics(self) -> bool {
        (Self::Gpu..=Self::Display).contains(&self)
    }
}

impl serde::Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
