//! Python frames. The expected stacks are those that the interpreter itself reports.

use std::fs;

use anyhow::Result;
use gputrace_tests::{query_clean, quote};
use xtask::setup;

use super::Scene;

/// Each sleep is preceded by its own stack, leaf first. A thread, a forked child, a generator, a
/// constructor and a callback from C lead there.
const PROGRAM: &str = r#"
import os, sys, threading, time

def note():
    frame, names = sys._getframe(1), []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        names.append(f"{name} ({os.path.basename(code.co_filename)}:{frame.f_lineno})")
        frame = frame.f_back
    os.write(1, (";".join(names) + "\n").encode())

def größe(_=None):
    end = time.thread_time() + 0.04
    while time.thread_time() < end:
        sum(range(2000))
    note(); time.sleep(0.02)

class 模型:
    def __init__(self):
        sorted([1], key=größe)

def batches():
    yield 模型()

def deep(levels):
    return deep(levels - 1) if levels else sum(range(6_000_000))

def main():
    time.sleep(0.1)
    for _ in batches():
        pass
    if os.fork() == 0:
        größe()
        os._exit(0)
    os.wait()
    thread = threading.Thread(target=größe)
    thread.start()
    thread.join()
    deep(600)

main()
"#;

const SLEEPS: &str = "select extract_arg(arg_set_id, 'debug.stack') as stack from slice
    where category = 'blocked' and dur > 15e6 and stack glob '*sleep*größe*' order by ts";

#[test]
#[ignore = "needs root and set-up"]
fn every_version_shows_the_functions_and_lines_that_it_reports_itself() -> Result<()> {
    let scene = Scene::new();
    fs::write(scene.path("étude.py"), PROGRAM)?;
    let conda = setup::pythons()?;
    let mut commands = Vec::from_iter(conda.iter().map(quote));
    commands.extend([
        "/usr/bin/python3".into(),
        format!("{} -X perf", commands[1]),
    ]);
    for command in commands {
        let printed = scene.record(
            "",
            &format!("{command} étude.py > reported & wait; rm -f /tmp/perf-$!.map"),
        );
        let stacks: Vec<String> =
            query_clean(scene.path("gputrace.pftrace"), &[SLEEPS])?[0].column("stack");
        let python = |stack: &String| {
            Vec::from_iter(stack.lines().filter(|frame| frame.contains(".py:"))).join(";") + "\n"
        };
        let reported = fs::read_to_string(scene.path("reported"))?;
        assert_eq!(reported.lines().count(), 3);
        assert_eq!(
            String::from_iter(stacks.iter().map(python)),
            reported,
            "{command}: {printed}"
        );

        let profile = scene.profile("");
        let whole = "python...;_start;...;<module>;...main;...batches;...__init__;...;größe;";
        profile.assert_share("...;batches;...größe;", whole, 0.95);
        profile.assert_share("...;deep;deep;", "python...;[cut: ", 0.9);
        profile.assert_lacks("...;main;_PyEval_EvalFrameDefault;");
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_running_program_shows_where_it_works_and_where_it_hangs() {
    const HANGING: &str = "
import threading
def starved(): lock.acquire()
def busy():
    open('ready', 'w')
    while True: sum(range(2000))
lock = threading.Lock()
lock.acquire()
threading.Thread(target=starved).start()
busy()";
    let scene = Scene::new();
    fs::write(scene.path("hang.py"), HANGING).unwrap();
    let report = scene.shell(
        "/usr/bin/python3 hang.py & trap 'kill $!' EXIT
        until [ -e ready ]; do sleep 0.01; done; sleep 0.1
        $GPUTRACE record --sched target -e python:off -p $! -d 100ms -o off.pftrace
        $GPUTRACE record --sched target -p $! -d 300ms; $GPUTRACE report",
    );
    (scene.profile("")).assert_share("python3;", "python3;_start;...;<module>;busy;", 0.95);
    let (_, blocked) = report
        .split_once("Still blocked at the end")
        .expect(&report);
    assert!(blocked.contains("  starved, in "), "{report}");
    scene.profile("off.pftrace").assert_lacks("...;busy;");
}
