//! The functions of `gputrace.h`, or with the feature `disabled`, ones that do nothing.

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::AtomicU32;

use crate::gpu::{RawCommands, RawTimer};

pub const ENABLED: bool = cfg!(not(feature = "disabled"));

/// A place in the source, with the id that the header gives it on first use.
#[repr(C)]
pub struct Site {
    group: *const u8,
    name: *const u8,
    color: u32,
    id: AtomicU32,
}

// SAFETY: the pointers lead to static text, and the header changes only the id, atomically.
unsafe impl Sync for Site {}

impl Site {
    /// Each text ends with a zero byte.
    pub const fn new(group: Option<&'static str>, name: &'static str, color: u32) -> Self {
        const fn pointer(text: &'static str) -> *const u8 {
            assert!(matches!(text.as_bytes().last(), Some(0)));
            text.as_ptr()
        }
        Self {
            group: match group {
                Some(group) => pointer(group),
                None => std::ptr::null(),
            },
            name: pointer(name),
            color,
            id: AtomicU32::new(0),
        }
    }
}

/// Text for C, cut to what the header keeps.
pub struct Text([u8; 128]);

impl Text {
    #[inline(always)]
    pub fn new(text: impl std::fmt::Display) -> Self {
        let mut bytes = [0; 128];
        if ENABLED {
            let _ = write!(&mut bytes[..127], "{text}");
        }
        Self(bytes)
    }

    #[inline(always)]
    pub fn length(&self) -> usize {
        self.0.iter().take_while(|&&byte| byte != 0).count()
    }

    #[inline(always)]
    pub fn pointer(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

macro_rules! functions {
    ($($safety:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        #[cfg(not(feature = "disabled"))]
        unsafe extern "C" {
            $(pub $safety fn $name($($argument: $type),*) $(-> $result)?;)*
        }
        $(
            #[cfg(feature = "disabled")]
            functions!(@empty $safety $name($($type),*) $($result)?);
        )*
    };
    (@empty safe $name:ident($($type:ty),*) $($result:ty)?) => {
        #[inline(always)]
        pub fn $name($(_: $type),*) $(-> $result)? { Default::default() }
    };
    (@empty unsafe $name:ident($($type:ty),*) $($result:ty)?) => {
        #[inline(always)]
        pub unsafe fn $name($(_: $type),*) $(-> $result)? { Default::default() }
    };
}

// Those that record may be called only once a tracer has been seen, as the memory exists by then.
functions! {
    unsafe fn gputrace_enter_(site: &Site) -> c_int;
    unsafe fn gputrace_enter_text_(site: &Site, text: *const c_char, length: usize) -> c_int;
    safe fn gputrace_leave_();
    unsafe fn gputrace_count_(site: &Site, amount: i64);
    unsafe fn gputrace_group_(group: *const c_char, category: *const c_char, color: u32);
    unsafe fn gputrace_thread_name_(name: *const c_char);
    unsafe fn gputrace_span_begin_text_(site: &Site, text: *const c_char) -> u64;
    unsafe fn gputrace_span_end_(span: u64);
    unsafe fn gputrace_frame_();
    unsafe fn gputrace_trigger_(reason: *const c_char);
    unsafe fn gputrace_last_frame_ns_(site: &Site) -> i64;
    safe fn gputrace_counter_add_(site: &Site, amount: i64);
    safe fn gputrace_counter_set_(site: &Site, value: i64);
    safe fn gputrace_counter_real_(site: &Site, value: f64);
    unsafe fn gputrace_counter_named_(name: *const c_char, value: i64);
    unsafe fn gputrace_counter_config_(name: *const c_char, format: c_int, limit: i64);
    unsafe fn gputrace_counter_watch_(name: *const c_char, variable: *const c_void, size: usize);
    unsafe fn gputrace_sample_counters_();
    unsafe fn gputrace_queue_(name: *const c_char, timer: &RawTimer) -> *mut c_void;
    unsafe fn gputrace_queue_opengl_(name: *const c_char, get_proc: *const c_void) -> *mut c_void;
    unsafe fn gputrace_queue_vulkan_(
        name: *const c_char, device: *mut c_void, get_proc: *const c_void, period: f64, bits: u32
    ) -> *mut c_void;
    unsafe fn gputrace_queue_collect_(queue: *mut c_void);
    unsafe fn gputrace_queue_destroy_(queue: *mut c_void);
    unsafe fn gputrace_gpu_enter_(
        commands: *mut RawCommands, site: &Site, text: *const c_char
    ) -> *mut RawCommands;
    unsafe fn gputrace_gpu_leave_(commands: *mut RawCommands);
    unsafe fn gputrace_gpu_submit_(commands: *mut RawCommands, runs: c_int);
}

/// Whether a tracer is attached.
#[inline(always)]
pub fn is_active() -> bool {
    #[cfg(not(feature = "disabled"))]
    {
        unsafe extern "C" {
            safe static gputrace_gate_: AtomicU32;
        }
        if gputrace_gate_.load(std::sync::atomic::Ordering::Relaxed) != 0 {
            std::hint::cold_path();
            return true;
        }
    }
    false
}
