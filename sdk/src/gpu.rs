//! GPU scopes: recorded per command buffer on any thread, and collected frames later.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::marker::PhantomData;
use std::ptr::null;

use crate::raw::{self, Site, Text};

/// A [`Timer`] is given the queries below this number.
pub const QUERIES: u32 = 8192;

/// Times the commands that the rest of the block records: `gpu_scope!(commands, "render", "sky")`.
/// With a format and its arguments in place of the name, it is named at run time.
#[macro_export]
macro_rules! gpu_scope {
    ($commands:expr, $group:literal, $name:literal) => {
        let _scope = $commands.enter($crate::site!($group, $name), None::<&str>);
    };
    ($commands:expr, $group:literal, $format:literal, $($arguments:tt)*) => {
        let _scope = $commands.enter(
            $crate::site!($group, ""),
            Some(format_args!($format, $($arguments)*)),
        );
    };
}

/// An application's own source of GPU timestamps.
pub trait Timer: Send + Sync + 'static {
    /// Records a command that stores the time in `query`. `native` is from [`Queue::commands`].
    fn write(&self, native: *mut c_void, query: u32);
    /// Gives `None` at once if the result is not there yet.
    fn read(&self, query: u32) -> Option<u64>;
    /// Makes a query ready for another write.
    fn reset(&self, _query: u32) {}
    /// The GPU's clock at this moment. Without it, times are estimated from submissions.
    fn now(&self) -> Option<u64> {
        None
    }
}

#[repr(C)]
pub struct RawTimer {
    user: *mut c_void,
    write: unsafe extern "C" fn(*mut c_void, *mut c_void, u32),
    read: unsafe extern "C" fn(*mut c_void, u32, &mut u64) -> c_int,
    reset: unsafe extern "C" fn(*mut c_void, u32),
    now: unsafe extern "C" fn(*mut c_void, &mut u64) -> c_int,
    destroy: unsafe extern "C" fn(*mut c_void),
    ns_per_tick: f64,
    valid_bits: u32,
}

#[repr(C)]
pub struct RawCommands {
    queue: *mut c_void,
    native: *mut c_void,
    lists: [u32; 4],
}

/// A named queue. Drop it once the GPU is idle.
pub struct Queue(*mut c_void);

// SAFETY: the header's queue is made for many threads, and each constructor vouches for its timer.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    #[inline(always)]
    pub fn new<T: Timer>(name: &str, timer: T, ns_per_tick: f64, valid_bits: u32) -> Self {
        fn own<'a, T>(user: *mut c_void) -> &'a T {
            // SAFETY: the header passes back the box below, until it calls `destroy`.
            unsafe { &*user.cast() }
        }
        extern "C" fn write<T: Timer>(user: *mut c_void, native: *mut c_void, query: u32) {
            own::<T>(user).write(native, query);
        }
        extern "C" fn read<T: Timer>(user: *mut c_void, query: u32, ticks: &mut u64) -> c_int {
            let result = own::<T>(user).read(query);
            result.inspect(|&result| *ticks = result).is_some().into()
        }
        extern "C" fn reset<T: Timer>(user: *mut c_void, query: u32) {
            own::<T>(user).reset(query);
        }
        extern "C" fn now<T: Timer>(user: *mut c_void, ticks: &mut u64) -> c_int {
            let now = own::<T>(user).now();
            now.inspect(|&now| *ticks = now).is_some().into()
        }
        extern "C" fn destroy<T>(user: *mut c_void) {
            // SAFETY: it is the box below, and this is the header's last call.
            drop(unsafe { Box::<T>::from_raw(user.cast()) });
        }
        if !raw::ENABLED {
            return Self(std::ptr::null_mut());
        }
        let timer = RawTimer {
            user: Box::into_raw(Box::new(timer)).cast(),
            write: write::<T>,
            read: read::<T>,
            reset: reset::<T>,
            now: now::<T>,
            destroy: destroy::<T>,
            ns_per_tick,
            valid_bits,
        };
        // SAFETY: the text ends with a zero byte, and the header copies the timer.
        Self(unsafe { raw::gputrace_queue_(Text::new(name).pointer(), &timer) })
    }

    /// # Safety
    /// `get_proc` is `eglGetProcAddress` or the like. The same context is current whenever the
    /// queue or its commands are made, used or dropped.
    #[inline(always)]
    pub unsafe fn opengl(name: &str, get_proc: *const c_void) -> Self {
        // SAFETY: the text ends with a zero byte, and the rest is the caller's promise.
        Self(unsafe { raw::gputrace_queue_opengl_(Text::new(name).pointer(), get_proc) })
    }

    /// # Safety
    /// `device` is a `VkDevice` with `hostQueryReset` that outlives the queue, and `get_proc` is
    /// `vkGetDeviceProcAddr`.
    #[inline(always)]
    pub unsafe fn vulkan(
        name: &str,
        device: *mut c_void,
        get_proc: *const c_void,
        timestamp_period: f32,
        valid_bits: u32,
    ) -> Self {
        let (name, period) = (Text::new(name), timestamp_period.into());
        // SAFETY: the text ends with a zero byte, and the rest is the caller's promise.
        Self(unsafe {
            raw::gputrace_queue_vulkan_(name.pointer(), device, get_proc, period, valid_bits)
        })
    }

    /// False if the device has no timestamps. The queue is then safe to use, and records nothing.
    #[inline(always)]
    pub fn is_usable(&self) -> bool {
        !self.0.is_null()
    }

    /// # Safety
    /// On a Vulkan queue, `native` is a `VkCommandBuffer` that is recording whenever a scope begins
    /// or ends, and is submitted once at most.
    #[inline(always)]
    pub unsafe fn commands(&self, native: *mut c_void) -> Commands<'_> {
        let raw = RawCommands {
            queue: self.0,
            native,
            lists: [0; 4],
        };
        Commands(UnsafeCell::new(raw), PhantomData)
    }

    /// Takes the results that are ready, without waiting. Call it once a frame.
    #[inline(always)]
    pub fn collect(&self) {
        // SAFETY: the queue is the header's, or null.
        unsafe { raw::gputrace_queue_collect_(self.0) };
    }
}

impl Drop for Queue {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the queue is the header's, or null, and nothing borrows it.
        unsafe { raw::gputrace_queue_destroy_(self.0) };
    }
}

/// The scopes of one command buffer. Dropping it discards those that were not submitted.
pub struct Commands<'a>(UnsafeCell<RawCommands>, PhantomData<&'a Queue>);

// SAFETY: it holds nothing that belongs to a thread.
unsafe impl Send for Commands<'_> {}

impl Commands<'_> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn enter(&self, site: &'static Site, name: Option<impl Display>) -> GpuScope<'_> {
        let name = name.filter(|_| raw::is_active()).map(Text::new);
        let name = name.as_ref().map_or(null(), Text::pointer);
        // SAFETY: only this thread has the commands, and the text ends with a zero byte.
        unsafe { raw::gputrace_gpu_enter_(self.0.get(), site, name) };
        GpuScope(self)
    }

    /// Just before the command buffer's submission.
    #[inline(always)]
    pub fn submit(self) {
        // SAFETY: only this thread has the commands.
        unsafe { raw::gputrace_gpu_submit_(self.0.get(), 1) };
    }
}

impl Drop for Commands<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: only this thread has the commands.
        unsafe { raw::gputrace_gpu_submit_(self.0.get(), 0) };
    }
}

/// Dropping it ends the command buffer's innermost scope.
#[must_use]
pub struct GpuScope<'a>(&'a Commands<'a>);

impl Drop for GpuScope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: only this thread has the commands.
        unsafe { raw::gputrace_gpu_leave_(self.0.0.get()) };
    }
}
