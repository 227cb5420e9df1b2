//! The ids of processes and threads. Linux draws both from one series of numbers.

number! {
    /// A process, which the kernel calls a thread group.
    Pid(u32)
}

number! {
    /// A thread.
    Tid(u32)
}

impl Pid {
    /// The idle task's id, which also stands for a process that is not known.
    pub const NONE: Self = Self(0);

    /// The thread that the process began with has the same number.
    pub const fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl Tid {
    /// The idle task's id, which also stands for a thread that is not recorded.
    pub const NONE: Self = Self(0);

    /// The process of which this would be the main thread.
    pub const fn as_pid(self) -> Pid {
        Pid(self.0)
    }
}

impl From<Pid> for i64 {
    fn from(pid: Pid) -> Self {
        pid.0.into()
    }
}

impl From<Tid> for i64 {
    fn from(tid: Tid) -> Self {
        tid.0.into()
    }
}
