//! A BPF file system that is mounted nowhere. aya shares maps between objects only by path, and
//! what is pinned here goes with our descriptor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;

const CLOSE_ON_EXEC: libc::c_uint = 1;
const FSCONFIG_CMD_CREATE: libc::c_uint = 6;

pub struct Pins(OwnedFd);

impl Pins {
    /// Needs CAP_SYS_ADMIN.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the only pointer is to a C string. Each descriptor is new, and nothing else owns it.
        unsafe {
            let owned = |fd| Errno::result(fd).map(|fd| OwnedFd::from_raw_fd(fd as i32));
            let context = libc::syscall(libc::SYS_fsopen, c"bpf".as_ptr(), CLOSE_ON_EXEC);
            let context = owned(context)?;
            let (fd, none) = (context.as_raw_fd(), std::ptr::null::<u8>());
            let created = libc::syscall(libc::SYS_fsconfig, fd, FSCONFIG_CMD_CREATE, none, none, 0);
            Errno::result(created)?;
            let root = libc::syscall(libc::SYS_fsmount, fd, CLOSE_ON_EXEC, 0);
            Ok(Self(owned(root)?))
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}
