//! Keeps one panic, such as a library's on bad input, from ending the program.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// Runs a library's parser, whose panic on bad input costs only that answer.
pub fn guarded<T>(parser: impl FnOnce() -> Option<T>) -> Option<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match QUIET.get() {
            true => log::debug!("a malformed file: {info}"),
            false => previous(info),
        }));
    });
    let outer = QUIET.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parser));
    QUIET.set(outer);
    result.ok().flatten()
}

/// Locks a mutex even if its last holder panicked, which that thread reports itself.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    (mutex.lock()).unwrap_or_else(std::sync::PoisonError::into_inner)
}
