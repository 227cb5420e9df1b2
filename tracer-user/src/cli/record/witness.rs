//! Tells whether a signal went to our whole process group, as Ctrl-C does, or to this process alone.
//!
//! The kernel does not say which. So an idle child in the group keeps every signal blocked, and
//! those that the group was sent stay pending there.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use crate::signals::{Dispositions, Set};

pub struct Witness {
    child: Child,
    status: File,
}

impl Witness {
    /// It is `cat` and not a copy of this program, which `pkill gputrace` would signal too. It ends
    /// with its input, also if we are killed.
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new("cat");
        (command.stdin(Stdio::piped()).stdout(Stdio::null())).stderr(Stdio::null());
        let deaf = Dispositions {
            blocked: Set(u64::MAX),
            ..Dispositions::default()
        };
        deaf.give_to(&mut command);
        let child = command.spawn()?;
        let status = File::open(format!("/proc/{}/status", child.id()))?;
        Ok(Self { child, status })
    }

    /// The signals that the group has been sent so far. It allocates nothing, so a child may call it
    /// between `fork` and `exec`.
    pub fn seen(&self) -> Option<Set> {
        const KEY: &[u8] = b"\nShdPnd:\t";
        let mut status = [0; 16 << 10];
        self.status.read_at(&mut status, 0).ok()?;
        let at = status.windows(KEY.len()).position(|bytes| bytes == KEY)?;
        let digits = str::from_utf8(status[at + KEY.len()..].get(..16)?).ok()?;
        u64::from_str_radix(digits, 16).ok().map(Set)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
