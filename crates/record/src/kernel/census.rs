//! Runs a task iterator, which lists the target's threads that are blocked.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Zeroable, bytes_of_mut};
use gputrace_ebpf::program::Program;
use gputrace_ebpf::record::CensusRecord;

use super::{object::Object, syscall};

/// Its program is verified when it is first needed.
pub struct TaskIterator {
    pub(super) object: Arc<Object>,
    pub(super) program: Program,
}

impl TaskIterator {
    pub fn verify(&self) -> Result<()> {
        self.object.verified(self.program).map(drop)
    }

    /// The program visits no further thread until `take` has returned: `bpf_seq_read` stops as soon
    /// as it has the bytes that were asked for.
    pub fn run(&self, mut take: impl FnMut(CensusRecord)) -> Result<()> {
        let link = syscall::link_iterator(&self.object.verified(self.program)?.fd)?;
        let mut file = File::from(syscall::open_iterator(&link)?);
        loop {
            let mut record = CensusRecord::zeroed();
            match file.read_exact(bytes_of_mut(&mut record)) {
                Ok(()) => take(record),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                // The kernel pauses after a million tasks that gave no record.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
