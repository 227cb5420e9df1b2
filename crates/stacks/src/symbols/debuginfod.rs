//! Debug files from the servers in `DEBUGINFOD_URLS`, through elfutils' own client. That brings the
//! cache, the time-outs and the proxies that gdb uses. It is loaded only on request, so the recorder
//! holds no code that could reach the network.

use std::ffi::{CStr, OsStr, c_char, c_int, c_long, c_void};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use libloading::Library;

const LIBRARY: &str = "libdebuginfod.so.1";
const URLS: &str = "DEBUGINFOD_URLS";

type Client = *mut c_void;
type Find = unsafe extern "C" fn(Client, *const u8, c_int, *mut *mut c_char) -> c_int;
type Callback = extern "C" fn(Client, c_long, c_long) -> c_int;

/// Is told the bytes that have come, and their total or 0.
type Progress = Box<dyn Fn(u64, u64)>;

thread_local! {
    /// The library calls back on the thread that asked.
    static PROGRESS: std::cell::RefCell<Option<Progress>> = const { std::cell::RefCell::new(None) };
}

pub struct Debuginfod {
    client: NonNull<c_void>,
    find: Find,
    end: unsafe extern "C" fn(Client),
}

extern "C" fn report(_: Client, done: c_long, total: c_long) -> c_int {
    let [done, total] = [done, total].map(|bytes| bytes.max(0) as u64);
    PROGRESS.with_borrow(|progress| progress.iter().for_each(|progress| progress(done, total)));
    0
}

impl Debuginfod {
    pub fn new(progress: impl Fn(u64, u64) + 'static) -> Result<Self> {
        ensure!(
            std::env::var(URLS).is_ok_and(|urls| !urls.trim().is_empty()),
            "{URLS} names no server; set it to that of the distribution that the trace is from, and note that sudo drops it"
        );
        // SAFETY: the library's initialiser only prepares libcurl. Each type is that of the function in
        // <elfutils/debuginfod.h>, and the library is never unloaded.
        unsafe {
            let library = Library::new(LIBRARY).with_context(|| {
                format!("--debuginfod needs {LIBRARY}; install libdebuginfod1 or elfutils-debuginfod-client")
            })?;
            let library = Box::leak(Box::new(library));
            let begin = *library.get::<unsafe extern "C" fn() -> Client>("debuginfod_begin")?;
            let watch = *library
                .get::<unsafe extern "C" fn(Client, Callback)>("debuginfod_set_progressfn")?;
            let (find, end) = (
                *library.get("debuginfod_find_debuginfo")?,
                *library.get("debuginfod_end")?,
            );
            let client = NonNull::new(begin()).context("cannot start the debuginfod client")?;
            watch(client.as_ptr(), report);
            PROGRESS.set(Some(Box::new(progress)));
            Ok(Self { client, find, end })
        }
    }

    /// The file's place in the cache, or `None` if no server has it.
    pub fn fetch(&mut self, build_id: &[u8]) -> io::Result<Option<PathBuf>> {
        /// The library refuses a longer one.
        const MAX_ID_BYTES: usize = 64;
        // It would take a length of zero to mean text.
        if !(1..=MAX_ID_BYTES).contains(&build_id.len()) {
            return Ok(None);
        }
        let (id, length, mut path) = (
            build_id.as_ptr(),
            build_id.len() as c_int,
            std::ptr::null_mut(),
        );
        // SAFETY: the client is live and the id has that length. On success the descriptor and the
        // path, which malloc gave, are ours.
        unsafe {
            match (self.find)(self.client.as_ptr(), id, length, &mut path) {
                error if error == -libc::ENOENT => Ok(None),
                error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
                descriptor => {
                    drop(OwnedFd::from_raw_fd(descriptor));
                    let found = OsStr::from_bytes(CStr::from_ptr(path).to_bytes()).into();
                    libc::free(path.cast());
                    Ok(Some(found))
                }
            }
        }
    }
}

impl Drop for Debuginfod {
    fn drop(&mut self) {
        // SAFETY: the client is live, and is not used again.
        unsafe { (self.end)(self.client.as_ptr()) };
    }
}
