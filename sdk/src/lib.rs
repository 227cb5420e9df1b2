//! Scopes, counters, frame marks and GPU scopes for gputrace. `docs/sdk.md` is the manual.
//!
//! The feature `disabled` compiles it all out.

mod gpu;
mod raw;

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

pub use self::gpu::{Commands, GpuScope, QUERIES, Queue, Timer};
#[doc(hidden)]
pub use self::raw::Site;
use self::raw::Text;
pub use self::raw::is_active;

#[doc(hidden)]
#[macro_export]
macro_rules! site {
    ($group:expr, $name:literal, $color:expr) => {{
        static SITE: $crate::Site = $crate::Site::new($group, concat!($name, "\0"), $color);
        &SITE
    }};
    ($group:literal, $name:literal) => {
        $crate::site!(Some(concat!($group, "\0")), $name, 0)
    };
}

/// Times the rest of the block: `scope!("physics", "step")`, then optionally `color = 0xRRGGBB` or
/// `if condition`. With a format and its arguments in place of the name, it is named at run time.
#[macro_export]
macro_rules! scope {
    ($($arguments:tt)*) => {
        let _scope = $crate::enter!($($arguments)*);
    };
}

/// As [`scope!`], but gives the [`Scope`], which ends when it is dropped.
#[macro_export]
macro_rules! enter {
    ($group:literal, $name:literal) => {
        $crate::Scope::enter($crate::site!($group, $name), || true)
    };
    ($group:literal, $name:literal, color = $color:expr) => {
        $crate::Scope::enter(
            $crate::site!(Some(concat!($group, "\0")), $name, $color),
            || true,
        )
    };
    ($group:literal, $name:literal, if $wanted:expr) => {
        $crate::Scope::enter($crate::site!($group, $name), || $wanted)
    };
    ($group:literal, $format:literal, $($arguments:tt)*) => {
        $crate::is_active().then(|| {
            $crate::Scope::named($crate::site!($group, ""), format_args!($format, $($arguments)*))
        })
    };
}

/// The rest of the block does not count as time of the scopes around it.
#[macro_export]
macro_rules! exclude {
    ($name:literal) => {
        let _scope = $crate::Scope::enter($crate::site!(None, $name, 0), || true);
    };
}

/// Adds to a count of the innermost scope: `count!("triangles", 12)`.
#[macro_export]
macro_rules! count {
    ($name:literal, $amount:expr) => {
        $crate::Scope::count($crate::site!(None, $name, 0), || $amount)
    };
}

/// Begins a [`Span`], named as by `format!`: `span!("assets", "level {number}")`.
#[macro_export]
macro_rules! span {
    ($group:literal, $($format:tt)*) => {
        $crate::Span::begin($crate::site!($group, ""), format_args!($($format)*))
    };
}

/// Gives a [`Counter`]: `counter!("memory/textures").add(4096)`.
#[macro_export]
macro_rules! counter {
    ($name:literal) => {
        $crate::Counter($crate::site!(None, $name, 0))
    };
}

/// A scope's time in the last frame, or `None` while that is not known.
#[macro_export]
macro_rules! last_frame {
    ($group:literal, $name:literal) => {
        $crate::Scope::last_frame($crate::site!($group, $name))
    };
}

/// Dropping it ends the thread's innermost scope.
#[must_use]
pub struct Scope {
    entered: bool,
    _on_this_thread: PhantomData<*const ()>,
}

#[doc(hidden)]
impl Scope {
    #[inline(always)]
    pub fn enter(site: &'static Site, wanted: impl FnOnce() -> bool) -> Self {
        let entered = is_active() && wanted();
        if entered {
            // SAFETY: a tracer has been seen.
            unsafe { raw::gputrace_enter_(site) };
        }
        Self {
            entered,
            _on_this_thread: PhantomData,
        }
    }

    #[inline(always)]
    pub fn named(site: &'static Site, name: impl Display) -> Self {
        let entered = is_active();
        if entered {
            let name = Text::new(name);
            // SAFETY: a tracer has been seen, and the text has that length.
            unsafe { raw::gputrace_enter_text_(site, name.pointer(), name.length()) };
        }
        Self {
            entered,
            _on_this_thread: PhantomData,
        }
    }

    #[inline(always)]
    pub fn count(site: &'static Site, amount: impl FnOnce() -> i64) {
        if is_active() {
            // SAFETY: a tracer has been seen.
            unsafe { raw::gputrace_count_(site, amount()) };
        }
    }

    #[inline(always)]
    pub fn last_frame(site: &'static Site) -> Option<Duration> {
        // SAFETY: a tracer has been seen.
        let ns = is_active().then(|| unsafe { raw::gputrace_last_frame_ns_(site) })?;
        ns.try_into().ok().map(Duration::from_nanos)
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if self.entered {
            raw::gputrace_leave_();
        }
    }
}

/// Ends when it is dropped, by any thread and in any later frame.
#[must_use]
pub struct Span(u64);

impl Span {
    #[doc(hidden)]
    #[inline(always)]
    pub fn begin(site: &'static Site, name: impl Display) -> Self {
        Self(match is_active() {
            // SAFETY: a tracer has been seen, and the text ends with a zero byte.
            true => unsafe { raw::gputrace_span_begin_text_(site, Text::new(name).pointer()) },
            false => 0,
        })
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if is_active() {
            // SAFETY: a tracer has been seen.
            unsafe { raw::gputrace_span_end_(self.0) };
        }
    }
}

/// Keeps its value with no tracer. It holds integers or floats, never both.
#[derive(Clone, Copy)]
pub struct Counter(#[doc(hidden)] pub &'static Site);

#[derive(Clone, Copy)]
pub enum Format {
    Plain,
    Bytes,
}

#[allow(clippy::should_implement_trait, reason = "they change the counter")]
impl Counter {
    #[inline(always)]
    pub fn add(self, amount: i64) {
        raw::gputrace_counter_add_(self.0, amount);
    }

    #[inline(always)]
    pub fn sub(self, amount: i64) {
        self.add(amount.wrapping_neg());
    }

    #[inline(always)]
    pub fn set(self, value: i64) {
        raw::gputrace_counter_set_(self.0, value);
    }

    #[inline(always)]
    pub fn set_float(self, value: f64) {
        raw::gputrace_counter_real_(self.0, value);
    }
}

/// For a name that is known only at run time. It takes a lock.
#[inline(always)]
pub fn set_counter(name: &str, value: i64) {
    // SAFETY: the text ends with a zero byte.
    unsafe { raw::gputrace_counter_named_(Text::new(name).pointer(), value) };
}

#[inline(always)]
pub fn configure_counter(name: &str, format: Format, limit: Option<i64>) {
    let name = Text::new(name);
    // SAFETY: the text ends with a zero byte.
    unsafe { raw::gputrace_counter_config_(name.pointer(), format as i32, limit.unwrap_or(0)) };
}

/// The counter takes the variable's value whenever counters are sampled. `None` ends that.
#[inline(always)]
pub fn watch_counter(name: &str, variable: Option<&'static AtomicI64>) {
    let variable = variable.map_or(std::ptr::null_mut(), AtomicI64::as_ptr);
    // SAFETY: the text ends with a zero byte, and the variable lasts and has that size.
    unsafe { raw::gputrace_counter_watch_(Text::new(name).pointer(), variable.cast(), 8) };
}

/// For a program that marks no frames.
#[inline(always)]
pub fn sample_counters() {
    if is_active() {
        // SAFETY: a tracer has been seen.
        unsafe { raw::gputrace_sample_counters_() };
    }
}

/// Gives a group its category, and the colour of its scopes that have none.
#[inline(always)]
pub fn group(group: &str, category: &str, color: u32) {
    let (group, category) = (Text::new(group), Text::new(category));
    // SAFETY: each text ends with a zero byte.
    unsafe { raw::gputrace_group_(group.pointer(), category.pointer(), color) };
}

#[inline(always)]
pub fn thread_name(name: &str) {
    // SAFETY: the text ends with a zero byte.
    unsafe { raw::gputrace_thread_name_(Text::new(name).pointer()) };
}

/// Ends a frame and samples the counters.
#[inline(always)]
pub fn frame() {
    if is_active() {
        // SAFETY: a tracer has been seen.
        unsafe { raw::gputrace_frame_() };
    }
}

/// Asks the flight recorder for a dump.
#[inline(always)]
pub fn trigger(reason: &str) {
    if is_active() {
        // SAFETY: a tracer has been seen, and the text ends with a zero byte.
        unsafe { raw::gputrace_trigger_(Text::new(reason).pointer()) };
    }
}
