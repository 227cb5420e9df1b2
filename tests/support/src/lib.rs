//! What every crate's tests share: data captured on real hardware, skips, and seeds.

use std::io::Write;
use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run, unless `PROPTEST_RNG_SEED` names another seed.
pub fn seeded(cases: u32) -> Config {
    let default = Config::default();
    Config {
        cases,
        rng_seed: match default.rng_seed {
            RngSeed::Random => RngSeed::Fixed(1),
            chosen => chosen,
        },
        failure_persistence: None,
        ..default
    }
}

/// The path of `../shared/data/RELATIVE`. If it is absent, the test is skipped as by [`skip`] and
/// must return.
#[track_caller]
pub fn shared_data(relative: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data")
        .join(relative);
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
