//! Data captured on real hardware, which lives beside the checkout.

use std::io::Write;
use std::path::PathBuf;

use xtask::paths;

/// The path of `../shared/data/RELATIVE`. If it is absent, the test is skipped as by [`skip`] and
/// must return.
#[track_caller]
pub fn shared_data(relative: &str) -> Option<PathBuf> {
    let path = paths::workspace().join("../shared/data").join(relative);
    let found = path.canonicalize().ok();
    if found.is_none() {
        skip(&format!("{} is absent", path.display()));
    }
    found
}

/// Says that the running test checks nothing, and why. In CI that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(
        std::env::var_os("CI").is_none_or(|value| value != "true"),
        "no test may skip in CI: {reason}"
    );
    let thread = std::thread::current();
    // The test harness would swallow `eprintln!`.
    writeln!(
        std::io::stderr(),
        "SKIPPED {}: {reason}",
        thread.name().unwrap_or("a test")
    )
    .expect("standard error is open");
}
