//! Probed functions and static probes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use gputrace_tests::{check_shapes, compile, gputrace, query_clean};
use serde_json::Value;

use super::{ARGUMENTS_BUT, Recording, run};

#[test]
#[ignore = "needs root and set-up"]
fn calls_nest_and_end_where_the_program_says() -> Result<()> {
    let program = compile("shapes", &["probes/shapes.cpp"], &[]);
    let plugin = compile("libplugin.so", &["probes/plugin.c"], &["-shared", "-fPIC"]);
    let recording = Recording::new()?;
    let mut record = recording.command("--probe shape*@shapes --probe shape_late@plugin --");
    let (printed, _) = run(record.args([program, plugin]))?;

    check_shapes(&recording.trace, &printed)
}

#[test]
#[ignore = "needs root and set-up"]
fn debians_sort_has_as_many_calls_as_bpftrace_counts() -> Result<()> {
    let recording = Recording::new()?;
    let input = recording.trace.with_file_name("lines");
    let lines = (0..700).map(|number| format!("{}\n", number * 7919 % 701));
    std::fs::write(&input, lines.collect::<String>())?;
    let sort = format!("/usr/bin/sort --parallel=1 {}", input.display());
    let names = ["fwrite_unlocked", "malloc", "setlocale"];

    // With a process id, bpftrace puts its probes in no other. The shell waits for them.
    let mut shell = Command::new("sh")
        .args(["-c", &format!("read go; exec {sort} >/dev/null")])
        .stdin(Stdio::piped())
        .spawn()?;
    let count = |name| format!("uprobe:libc:{name} /comm == \"sort\"/ {{ @{name} = count(); }}");
    let script = names.map(count).join(" ") + " interval:ms:20 { printf(\"go\\n\"); }";
    let mut bpftrace = Command::new("bpftrace")
        .args(["-p", &shell.id().to_string(), "-e", &script])
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut gate, mut expected) = (shell.stdin.take(), Vec::new());
    let counts = BufReader::new(bpftrace.stdout.take().context("no pipe")?);
    for line in counts.lines() {
        let line = line?;
        if line == "go" && gate.take().is_some() {
            shell.wait()?;
        } else if let Some((name, count)) = line.strip_prefix('@').and_then(|l| l.split_once(": "))
        {
            expected.push((name.to_owned(), count.parse::<i64>()?));
        }
    }
    drop(gate);
    assert!(shell.wait()?.success() && bpftrace.wait()?.success());
    assert_eq!(expected.len(), names.len(), "{expected:?}");

    let probes = names.map(|name| format!("--probe {name}@libc")).join(" ");
    let (sorted, _) = run(&mut recording.command(&format!("{probes} -- {sort}")))?;
    assert!(sorted.lines().count() == 700);
    let sql = "select name, count(*) from slice where category = 'function' group by 1 order by 1";
    let counted: Vec<(String, i64)> = query_clean(&recording.trace, &[sql])?[0].rows();
    assert_eq!(counted, expected);
    Ok(())
}

/// The first program fails unless it sees the probe leave its code.
#[test]
#[ignore = "needs root and set-up"]
fn a_hot_function_is_dropped_and_static_probes_have_their_arguments() -> Result<()> {
    let hot = compile("hot", &["probes/hot.c"], &[]);
    let statics = compile("statics", &["probes/statics.c"], &[]);
    let recording = Recording::new()?;
    let mut record = recording.command(
        "--probe often@hot --probe seldom@hot --probe absent@hot --probe-limit 200 \
         --usdt game:level:arg1 --usdt game:absent -- sh -ec",
    );
    let (_, said) = run(record.arg(format!("{}; {}", hot.display(), statics.display())))?;
    for remark in [
        "dropped often: over 200 calls",
        "--probe absent@hot matched no function",
        "--usdt game:absent matched no probe",
    ] {
        assert!(said.contains(remark), "{said}");
    }
    let counts =
        "select sum(name = 'often'), sum(name = 'seldom'), sum(category = 'loss') from slice";
    let levels =
        format!("select ({ARGUMENTS_BUT} ('')) from slice where name glob 'game:*' order by ts");
    let tables = query_clean(&recording.trace, &[counts, &levels])?;
    let (often, seldom, losses): (i64, i64, i64) = tables[0].row();
    assert!((200..1000).contains(&often), "{often}");
    assert_eq!((seldom, losses), (3, 1));
    assert_eq!(
        tables[1].rows::<(String,)>(),
        [
            "arg0=-1,arg1=caves,arg2=-5000000000,arg3=-8,arg4=42,group=statics",
            "arg0=2,arg1=tower,arg2=-5000000000,arg3=9,arg4=42,group=statics",
        ]
        .map(|arguments| (arguments.to_owned(),))
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn recursion_and_fibers_have_their_true_times_or_none() -> Result<()> {
    let (program, recording) = (
        compile("stacks", &["probes/stacks.c"], &[]),
        Recording::new()?,
    );
    let (printed, _) = run(recording.command("--probe call_*@stacks --").arg(program))?;
    let (deep_ns, fiber_ns) = printed.trim().split_once(' ').context("no times")?;
    let report = |format| {
        let mut command = Command::new(gputrace());
        run(command.args(["report", "-f", format]).arg(&recording.trace)).map(|output| output.0)
    };
    let json: Value = serde_json::from_str(&report("json")?)?;
    let row = |list: &str, name: &str| {
        let mut rows = json[list].as_array().into_iter().flatten();
        rows.find(|row| row["name"] == name).expect(name)
    };
    for (name, calls, outside) in [
        ("call_deep", 4500, deep_ns),
        ("call_yielding", 10, fiber_ns),
    ] {
        assert_eq!(row("scopes", name)["calls"], calls);
        assert_eq!(row("scopes", name)["cut_calls"], 0);
        for list in ["scopes", "spans"] {
            // Each sleeps for 50 ms in all.
            let total = row(list, name)["total_ns"].as_u64().context(name)?;
            assert!(
                (50_000_000..outside.parse()?).contains(&total),
                "{name} in {list}: {total}"
            );
        }
    }
    assert!(row("scopes", "call_abandoned")["total_ns"].is_null());
    let text = report("text")?;
    let line = text
        .lines()
        .find(|line| line.contains("call_abandoned (1 cut)"));
    assert!(line.is_some_and(|line| !line.contains(" 0 ")), "{text}");
    Ok(())
}
