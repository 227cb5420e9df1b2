//! `top --probe`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_tests::compile;
use serde_json::Value;

use super::{Running, top};

#[test]
#[ignore = "needs root and set-up"]
fn probed_functions_have_their_calls_and_times_and_a_missing_one_has_a_note() -> Result<()> {
    let program = compile("steps", &["probes/steps.c"], &[]);
    let mut program = Running(Command::new(program).stdin(Stdio::piped()).spawn()?);
    let mut top = top(&format!(
        "--json -i 200ms -n 150 -p {} --probe step*@steps --probe often@steps \
         --probe absent@steps --probe-limit 300",
        program.0.id()
    ));
    let mut top = Running(top.stdout(Stdio::piped()).spawn()?);

    let (mut rows, mut notes) = (Vec::new(), String::new());
    for line in BufReader::new(top.0.stdout.take().unwrap()).lines() {
        let interval: Value = serde_json::from_str(&line?)?;
        notes = interval["probe_notes"].to_string();
        if notes.contains("--probe absent@steps matched no") && !notes.contains("step*") {
            drop(program.0.stdin.take());
        }
        rows.extend(interval["scopes"].as_array().cloned().unwrap_or_default());
        if rows.iter().any(|row| row["name"] == "often") && notes.contains("dropped often") {
            break;
        }
    }
    assert!(notes.contains("dropped often: over 300 calls"), "{notes}");

    let sum = |name: &str, field: &str| -> u64 {
        let named = rows.iter().filter(|row| row["name"] == name);
        named.map(|row| row[field].as_u64().expect(field)).sum()
    };
    assert_eq!((sum("step", "calls"), sum("step_nap", "calls")), (40, 80));
    let naps = sum("step_nap", "total_ns");
    assert!(naps >= 80 * 5_000_000 && sum("step_nap", "blocked_ns") > naps / 2);
    assert_eq!(sum("step", "exclusive_ns"), sum("step", "total_ns") - naps);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn probes_need_a_process_and_tracing() -> Result<()> {
    let untraced = format!("--no-trace -p {}", std::process::id());
    for (arguments, status, cause) in [("", 2, "--pid"), (&untraced, 1, "probes need tracing")] {
        let ended = top(&format!("-n 1 --probe main {arguments}")).output()?;
        let said = String::from_utf8(ended.stderr)?;
        assert!(
            ended.status.code() == Some(status) && said.contains(cause),
            "{said}"
        );
    }
    Ok(())
}
