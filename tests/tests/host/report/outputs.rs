//! No output destroys an input or leaves a part of itself behind.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::Result;
use gputrace_tests::{gputrace, quote};

use super::scene::game;

fn shell(folder: &Path, line: &str) -> Result<Output> {
    let line = line.replace("gputrace", &quote(gputrace()));
    let mut shell = Command::new("sh");
    Ok(shell.args(["-ec", &line]).current_dir(folder).output()?)
}

#[test]
#[ignore = "needs set-up"]
fn an_input_is_refused_as_the_output_or_its_backup_under_any_name() -> Result<()> {
    const ROWS: &str = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n\
                        HIP_RUNTIME_API,hipFree,1,1,1,10,20\n";
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::copy(game("game").file(), folder.join("t.old"))?;
    fs::write(folder.join("rows.csv"), ROWS)?;
    shell(
        folder,
        "cp t.old t; ln t.old linked; ln -s . here; cp /bin/true program; touch empty.toml",
    )?;
    let state =
        || shell(folder, "ls -Ai; cksum t t.old rows.csv program").map(|ended| ended.stdout);
    let before = state()?;
    for line in [
        "report t.old -o t",
        "report linked -o here/t",
        "report - -o t < t.old",
        "report t >> t",
        "report t --symbols . -o program",
        "report linked --baseline t -o t",
        "merge t.old -o t",
        "merge t.old -o linked",
        "import . -o rows.csv",
        "import rows.csv --into t.old -o t",
        "import rows.csv --definitions empty.toml -o empty.toml",
        "record -o program -- ./program",
    ] {
        let ended = shell(folder, &format!("gputrace {line}"))?;
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(
            ended.status.code() == Some(1) && said.contains("the input"),
            "{line}: {said}"
        );
        assert_eq!(state()?, before, "{line}");
    }
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn a_size_limit_or_a_signal_leaves_no_partial_file() -> Result<()> {
    let (trace, folder) = (game("game").file(), tempfile::tempdir()?);
    let files = || folder.path().read_dir().unwrap().count();
    for command in ["report -f html", "merge"] {
        let line = format!(
            "prlimit --fsize=100 gputrace {command} -o out {}",
            quote(trace.path())
        );
        let ended = shell(folder.path(), &line)?;
        assert_eq!((ended.status.code(), files()), (Some(1), 0));
        assert!(String::from_utf8(ended.stderr)?.contains("ulimit -f"));
    }
    let mut report = Command::new(gputrace());
    report
        .args(["report", "-", "-o", "out"])
        .current_dir(&folder);
    let mut report = report.stdin(Stdio::piped()).spawn()?;
    let _input = report.stdin.take();
    while files() == 0 && report.try_wait()?.is_none() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(report.id() as i32, libc::SIGTERM) };
    assert_eq!((report.wait()?.signal(), files()), (Some(libc::SIGTERM), 0));
    Ok(())
}
