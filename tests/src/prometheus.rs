//! Prometheus's own checker, as the judge of a metrics page.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

/// Fails with whatever `promtool` finds wrong with the saved page, style included.
pub fn check(page: &Path) -> Result<()> {
    let mut promtool = Command::new(xtask::setup::prometheus()?.join("promtool"));
    let output = (promtool.args(["check", "metrics"]).stdin(File::open(page)?)).output()?;
    anyhow::ensure!(output.status.success(), "{output:?}");
    Ok(())
}
