//! A scope's cost beside microprofile's and Tracy's, through the program in `bench/scopes`.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;

use super::Bench;
use super::figures::{Row, Series};
use crate::command::{cargo, output, run};
use crate::paths;

/// A cargo command for that program, which is a workspace of its own.
pub fn scopes_cargo(verb: &str) -> Command {
    let mut command = cargo();
    command.args([verb, "--quiet", "--manifest-path=bench/scopes/Cargo.toml"]);
    command.env("CARGO_TARGET_DIR", paths::target().join("bench-scopes"));
    command
}

pub fn scopes(bench: &Bench) -> Result<Vec<Row>> {
    let with_verb = |verb| {
        let mut command = scopes_cargo(verb);
        command.args((!bench.once).then_some("--release"));
        command
    };
    run(&mut with_verb("build"))?;
    let mut program = with_verb("run");
    program
        .arg("--")
        .arg(bench.gputrace())
        .arg(bench.repeats.to_string());
    let times: BTreeMap<String, Vec<f64>> = serde_json::from_str(&output(&mut program)?)?;
    let series = |case: &str| Series::of(&times[case], |&ns| ns);
    let row = |figure, ours, peer| Row::versus(figure, "ns", series(ours), peer, series(peer));
    Ok(vec![
        row("a recorded scope", "gputrace", "microprofile"),
        row("a recorded scope", "gputrace", "Tracy"),
        row("a scope with no tracer", "gputrace alone", "a flag test"),
    ])
}
