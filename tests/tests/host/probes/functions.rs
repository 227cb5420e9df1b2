//! Probed functions and static probes.

use std::process::Command;

use anyhow::{Context, Result};
use gputrace_tests::{compile, query_clean};

use super::{ARGUMENTS_BUT, Recording, run};

/// What shapes.cpp calls, in order: depth, name, and whether the call never returns.
const SHAPES: &str = "\
0 shape::recursive(int)
1 shape::recursive(int)
2 shape::recursive(int)
3 shape::recursive(int)
4 shape::leaf()
0 shape::tail()
1 shape::leaf()
0 shape::through_pointer(int (*)())
0 shape::cases(int)
0 shape::cases(int)
0 shape::cases(int)
0 shape::cases(int)
0 shape::cases(int)
0 shape::cases(int)
0 shape::catcher()
1 shape::unwound() cut
2 shape::thrower() cut
1 shape::leaf()
0 shape::jumper() cut
0 shape::leaf()
0 shape_with_data
0 shape::leaf()
0 shape_late
0 shape_late
0 shape_late
0 shape::leaf()
0 shape::never_returns() cut";

#[test]
fn calls_nest_and_end_where_the_program_says() -> Result<()> {
    let program = compile("shapes", &["probes/shapes.cpp"], &[]);
    let plugin = compile("libplugin.so", &["probes/plugin.c"], &["-shared", "-fPIC"]);
    let recording = Recording::new()?;
    let mut record = recording.command("--probe shape*@shapes --probe shape_late@plugin --");
    let (printed, _) = run(record.args([program, plugin]))?;

    let sql = "select depth, name, ts, ts + dur, extract_arg(arg_set_id, 'debug.cut') is not null
               from slice where category = 'function' order by ts";
    let calls: Vec<(i64, String, i64, i64, i64)> = query_clean(&recording.trace, &[sql])?[0].rows();
    let line = |(depth, name, .., cut): &(i64, String, i64, i64, i64)| {
        format!("{depth} {name}{}", if *cut == 1 { " cut" } else { "" })
    };
    assert_eq!(
        calls.iter().map(line).collect::<Vec<_>>().join("\n"),
        SHAPES
    );

    assert_eq!(printed.lines().count(), 12);
    for line in printed.lines() {
        let words: Vec<_> = line.rsplitn(4, ' ').collect();
        let [after, inside, before] = [0, 1, 2].map(|index| words[index].parse::<i64>().unwrap());
        let call = calls.iter().find(|call| call.2 >= before).unwrap();
        assert!(
            call.1 == words[3] && call.2 <= inside && (inside..=after).contains(&call.3),
            "{call:?} for {line}"
        );
    }
    Ok(())
}

#[test]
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
        .stdin(std::process::Stdio::piped())
        .spawn()?;
    let count = |name| format!("uprobe:libc:{name} /comm == \"sort\"/ {{ @{name} = count(); }}");
    let script = names.map(count).join(" ") + " interval:ms:20 { printf(\"go\\n\"); }";
    let mut bpftrace = Command::new("bpftrace")
        .args(["-p", &shell.id().to_string(), "-e", &script])
        .stdout(std::process::Stdio::piped())
        .spawn()?;
    let (mut gate, mut expected) = (shell.stdin.take(), Vec::new());
    let counts = std::io::BufReader::new(bpftrace.stdout.take().context("no pipe")?);
    for line in std::io::BufRead::lines(counts) {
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
