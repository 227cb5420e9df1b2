//! Shared by the unit tests.

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A path in the real-hardware data beside the checkout. Outside CI, a test skips if it is absent.
pub fn shared_data(relative: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/data")
        .join(relative);
    if !path.exists() {
        assert!(
            std::env::var_os("CI").is_none(),
            "{} is missing",
            path.display()
        );
        let test = std::thread::current();
        eprintln!(
            "skipped {}: {} is missing",
            test.name().unwrap_or_default(),
            path.display()
        );
        return None;
    }
    Some(path)
}
