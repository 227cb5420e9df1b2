//! A thread's user memory.

use aya_ebpf::helpers::generated::{bpf_copy_from_user_task, bpf_probe_read_user};

use crate::task::TypedTask;

#[derive(Clone, Copy)]
pub enum UserMemory {
    Current,
    /// Only a sleepable program can read it.
    Of(TypedTask),
}

impl UserMemory {
    /// Returns whether it could be read. If not, `to` is filled with zeros.
    ///
    /// # Safety
    ///
    /// `to` has room for `length` bytes.
    #[inline(always)]
    pub unsafe fn copy(self, to: *mut u8, length: u64, address: u64) -> bool {
        let (to, length, from) = (to.cast(), length as u32, address as _);
        // SAFETY: the helpers check the address, and the caller vouches for `to`.
        let status = unsafe {
            match self {
                Self::Current => bpf_probe_read_user(to, length, from),
                Self::Of(task) => bpf_copy_from_user_task(to, length, from, task.0 as _, 0),
            }
        };
        status == 0
    }

    /// Zero where it cannot be read.
    #[inline(always)]
    pub fn word(self, address: u64) -> u64 {
        let mut word = 0u64;
        // SAFETY: `word` has 8 bytes.
        unsafe { self.copy((&raw mut word).cast(), 8, address) };
        word
    }
}
