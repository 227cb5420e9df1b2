//! The guests themselves: a test in one must be able to fail.

use std::time::Duration;

use anyhow::Result;
use gputrace_tests::{Guest, Kernel, compile, quote};
use xtask::guest::build_module;

#[test]
#[ignore = "boots a guest"]
fn an_unprivileged_user_runs_a_workload_and_writes_a_result() -> Result<()> {
    let program = quote(compile("identify", &["identify.c"], &[]));
    let outcome = Guest::new(Kernel::V6_1).cpus(3).run(format!(
        "runuser -u tester -- sh -ec 'touch ~/file; \"$0\" > /out/identity' {program}
         touch Cargo.toml || true"
    ))?;
    let release = Kernel::V6_1.image()?.release;
    assert!(release.starts_with("6.1."), "{release}");
    assert_eq!(
        outcome.read("identity")?,
        format!("{release} uid=1000 cpus=3\n")
    );
    assert!(
        outcome.output.contains("Read-only file system"),
        "{outcome:?}"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_failed_command_fails_the_run() {
    let error = failure(
        Guest::new(Kernel::V6_12),
        "echo before; (exit 7) | cat; echo after",
    );
    assert!(
        error.contains("the script failed (status 7)") && error.ends_with("before"),
        "{error}"
    );
}

#[test]
#[ignore = "boots a guest"]
fn a_kernel_warning_fails_the_run() -> Result<()> {
    let module = build_module(Kernel::V7, "tests/guest/warn")?;
    let error = failure(Guest::new(Kernel::V7), &format!("insmod {}", quote(module)));
    assert!(
        error.contains("the kernel warned") && error.contains("the test module warns"),
        "{error}"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_guest_that_does_not_end_is_stopped() {
    let error = failure(
        Guest::new(Kernel::V6_12).timeout(Duration::from_secs(1)),
        "sleep 1000",
    );
    assert!(error.contains("timed out after 1 s"), "{error}");
}

fn failure(guest: Guest, script: &str) -> String {
    format!("{:#}", guest.run(script).unwrap_err())
}
