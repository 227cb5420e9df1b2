//! What outlasts an interval.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_tests::compile;
use serde_json::Value;

use super::{Running, top};

const INTERVAL_NS: u64 = 200_000_000;

#[test]
#[ignore = "needs root and set-up"]
fn a_deadlock_in_a_probed_call_fills_each_interval_once() -> Result<()> {
    let mut program = Command::new(compile("blocks", &["blocks.c"], &["-pthread"]));
    program.args(["deadlock", "later"]).stdout(Stdio::null());
    let mut program = Running(program.stdin(Stdio::piped()).spawn()?);
    let mut top = top(&format!(
        "--json -i 200ms -n 150 -p {} --probe take_both@blocks",
        program.0.id()
    ));
    let mut top = Running(top.stdout(Stdio::piped()).spawn()?);

    let mut hung = Vec::new();
    for line in BufReader::new(top.0.stdout.take().unwrap()).lines() {
        let interval: Value = serde_json::from_str(&line?)?;
        if interval["probe_notes"] == Value::Array(Vec::new()) {
            drop(program.0.stdin.take());
        }
        let threads = interval["processes"][0]["threads"].to_string();
        if threads.contains("take_both < deposit") && threads.contains("take_both < withdraw") {
            hung.push(interval);
        }
        if hung.len() == 4 {
            break;
        }
    }
    assert_eq!(hung.len(), 4);
    for interval in &hung[2..] {
        assert_eq!(interval["processes"][0]["blocked_ns"], 3 * INTERVAL_NS);
        let figures = ["total_ns", "cut_calls", "calls"].map(|name| &interval["scopes"][0][name]);
        assert_eq!(figures, [2 * INTERVAL_NS, 2, 0].map(Value::from).each_ref());
    }
    Ok(())
}
