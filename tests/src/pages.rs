//! gputrace's own pages, in Chromium.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::command::output;

/// Runs a scenario of `tests/pages/`. Returns what it saw, and the folder of its pictures and captures.
pub fn visit(scenario: &str, address: &str, pid: &str) -> Result<(Value, PathBuf)> {
    let folder = xtask::paths::target().join("pages").join(scenario);
    xtask::cache::recreate(&folder)?;
    let mut browser = xtask::perfetto::node("tests/pages/visit.cjs")?;
    browser.args([scenario, address]).arg(&folder).arg(pid);
    let seen: Value = serde_json::from_str(&output(&mut browser)?)?;
    assert_eq!((&seen["errors"], &seen["scripts"]), (&json!([]), &json!(2)));
    Ok((seen, folder))
}

/// Whether one of a list of texts has `part` in it.
pub fn has(texts: &Value, part: &str) -> bool {
    let mut texts = texts.as_array().into_iter().flatten();
    texts.any(|text| text.as_str().is_some_and(|text| text.contains(part)))
}

/// Panics unless a capture has the frames of a page whose tile says "3 of 120".
pub fn assert_captured(trace: PathBuf, tile: &Value, condition: &str) -> Result<()> {
    let frames = format!(
        "select count(*) from slice join process_track on track_id = process_track.id
        join process using (upid) where category = 'frame' and {condition}"
    );
    let captured: u64 = crate::query_clean(trace, &[&frames])?[0].scalar();
    let shown = tile.as_str().and_then(|tile| tile.split(' ').next_back());
    assert_eq!(shown.context("no count")?.parse(), Ok(captured));
    Ok(())
}
