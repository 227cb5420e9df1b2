//! Opening files at paths that a traced process controls.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use gputrace_trace::{Pid, lock};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use rustc_hash::FxHashMap;

use super::threads::process_folder;

const NOBODY: u32 = 65534;

/// A path that leads to this very file, for libraries that take no descriptor.
pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Finds a file without opening it, since opening a device or a FIFO has effects.
pub fn handle(path: impl AsRef<Path>) -> Option<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_PATH);
    options.open(path).ok()
}

/// Opens what a handle refers to, if that is a regular file. Does not wait for a lease to be broken.
pub fn open_regular(handle: &File) -> Option<File> {
    handle.metadata().ok().filter(fs::Metadata::is_file)?;
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    options.open(descriptor_path(handle)).ok()
}

/// A process's view of the file system.
pub struct Root {
    folder: File,
    /// Keeps a container's mounts in place after its last process has gone.
    _namespace: File,
}

impl Root {
    pub fn own() -> Option<Arc<Self>> {
        Self::at(Path::new("/proc/self"))
    }

    pub fn of(pid: Pid) -> Option<Arc<Self>> {
        Self::at(&process_folder(pid))
    }

    /// Processes with the same view share its descriptors.
    fn at(process: &Path) -> Option<Arc<Self>> {
        static ROOTS: Mutex<Option<FxHashMap<[u64; 3], Weak<Root>>>> = Mutex::new(None);
        let folder = handle(process.join("root"))?;
        let namespace = File::open(process.join("ns/mnt")).ok()?;
        let metadata = folder.metadata().ok()?;
        let key = [
            namespace.metadata().ok()?.ino(),
            metadata.dev(),
            metadata.ino(),
        ];
        let mut roots = lock(&ROOTS);
        let roots = roots.get_or_insert_default();
        if let Some(root) = roots.get(&key).and_then(Weak::upgrade) {
            return Some(root);
        }
        roots.retain(|_, root| root.strong_count() > 0);
        let root = Arc::new(Self {
            folder,
            _namespace: namespace,
        });
        roots.insert(key, Arc::downgrade(&root));
        Some(root)
    }

    /// Links cannot lead out of the root.
    pub fn open(&self, path: &Path, links: Links) -> Option<File> {
        let (flags, resolve) = match links {
            Links::Follow => (OFlag::empty(), ResolveFlag::empty()),
            Links::NotLast => (OFlag::O_NOFOLLOW, ResolveFlag::empty()),
            Links::None => (OFlag::empty(), ResolveFlag::RESOLVE_NO_SYMLINKS),
        };
        let how = OpenHow::new()
            .flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(resolve | ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        open_regular(&openat2(&self.folder, path, how).ok()?.into())
    }
}

/// Which symbolic links in a path are followed.
#[derive(Clone, Copy)]
pub enum Links {
    Follow,
    NotLast,
    None,
}

/// What a process could open itself. Files that it merely points to are opened no other way.
pub struct Rights {
    pub root: Arc<Root>,
    pub user: u32,
    pub group: u32,
    groups: Vec<u32>,
    /// The process's id as it sees it.
    pub own_pid: Pid,
}

impl Rights {
    pub fn of(pid: Pid) -> Option<Self> {
        let process = process_folder(pid);
        // The process's name is in there, and need not be UTF-8.
        let status = fs::read(process.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |key: &str| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace()
                .map(|word| word.parse().ok())
                .collect()
        };
        Some(Self {
            root: Root::at(&process)?,
            // The real ids: a set-user-id program is still its caller's process.
            user: *numbers("Uid:")?.first()?,
            group: *numbers("Gid:")?.first()?,
            groups: numbers("Groups:")?,
            own_pid: Pid(*numbers("NStgid:")?.last()?),
        })
    }

    /// For a process that has gone.
    pub fn of_nobody(root: Arc<Root>) -> Self {
        Self {
            root,
            user: NOBODY,
            group: NOBODY,
            groups: Vec::new(),
            own_pid: Pid::NONE,
        }
    }

    /// Runs `open` with these rights, on a thread that ends with it.
    pub fn exercise<T: Send>(&self, open: impl FnOnce() -> Option<T> + Send) -> Option<T> {
        let restricted = || {
            // SAFETY: the list is valid for its length. Unlike the C library's function, the system
            // call changes only this thread.
            unsafe { libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()) };
            setfsgid(Gid::from_raw(self.group));
            setfsuid(Uid::from_raw(self.user));
            // The call reports no failure, but returns the id that was in force.
            let is_in_force = setfsuid(Uid::from_raw(self.user)).as_raw() == self.user;
            is_in_force.then(open)?
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, restricted);
            thread.ok()?.join().ok()?
        })
    }
}
