//! Runs a task iterator, which lists the target's threads that are blocked.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use bytemuck::{Zeroable, bytes_of_mut};
use gputrace_ebpf::record::CensusRecord;
use nix::errno::Errno;

const BPF_LINK_CREATE: libc::c_long = 28;
const BPF_ITER_CREATE: libc::c_long = 33;
const BPF_TRACE_ITER: u32 = 28;

/// A link to the program. aya's own can be read only once.
pub struct TaskIterator(OwnedFd);

impl TaskIterator {
    pub(super) fn new(program: &impl AsRawFd) -> io::Result<Self> {
        create(BPF_LINK_CREATE, program, BPF_TRACE_ITER).map(Self)
    }

    /// The program visits no further thread until `take` has returned: `bpf_seq_read` stops as soon
    /// as it has the bytes that were asked for.
    pub fn run(&self, mut take: impl FnMut(CensusRecord)) -> io::Result<()> {
        let mut file = File::from(create(BPF_ITER_CREATE, &self.0, 0)?);
        loop {
            let mut record = CensusRecord::zeroed();
            match file.read_exact(bytes_of_mut(&mut record)) {
                Ok(()) => take(record),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                // The kernel pauses after a million tasks that gave no record.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Both commands take a descriptor in the first word of `bpf_attr`, and a link its type in the third.
fn create(command: libc::c_long, from: &impl AsRawFd, attach_type: u32) -> io::Result<OwnedFd> {
    let request = [from.as_raw_fd() as u32, 0, attach_type, 0];
    let length = size_of_val(&request);
    // SAFETY: the request is as long as it says, and holds no pointer.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, &request, length) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
