//! Limits on file size and descriptors, and what the tracer keeps open.

use std::fs;
use std::process::{Command, Output};

use anyhow::Result;
use gputrace_tests::gputrace;
use gputrace_trace::perfetto::Reader;

use super::{Place, is_whole, succeeded, text, wait_until};

fn limited(place: &Place, limit: &str, script: &str) -> Result<Output> {
    let mut command = Command::new("prlimit");
    command.arg(limit).arg(gputrace());
    command.args(["record", "--sched", "target", "--", "sh", "-c", script]);
    Ok(command.current_dir(&place.folder).output()?)
}

#[test]
#[ignore = "needs root and set-up"]
fn a_file_size_limit_matters_only_once_the_trace_reaches_it() -> Result<()> {
    let place = Place::new();
    succeeded(limited(&place, "--fsize=1000000", "sleep 0.2")?);
    assert!(is_whole(&place.trace));

    let ended = limited(&place, "--fsize=1000", "sleep 0.2")?;
    assert_eq!(ended.status.code(), Some(1));
    assert!(text(&ended.stderr).contains("File too large (os error 27); raise the limit"));
    assert!(Reader::open(&place.trace)?.all(|item| item.is_ok()));
    assert_eq!(place.folder.path().read_dir()?.count(), 2);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_descriptor_limit_gives_a_whole_trace_or_its_name_and_no_file() -> Result<()> {
    for limit in [16, 64, 128, 192, 256] {
        let place = Place::new();
        let ended = limited(&place, &format!("--nofile={limit}"), "true")?;
        let (said, files) = (text(&ended.stderr), place.folder.path().read_dir()?.count());
        match ended.status.success() {
            true => assert!(
                is_whole(&place.trace) && !said.contains("Too many"),
                "{said}"
            ),
            false => assert!(said.contains("ulimit -n") && files == 0, "{limit}: {said}"),
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_files_of_ended_programs_are_closed_and_their_frames_are_named() -> Result<()> {
    let place = Place::new();
    let script = "for i in $(seq 10); do cp /bin/sleep p$i; ./p$i 0.05; rm p$i; done
        touch up; until [ -e go ]; do sleep 0.1; done";
    let mut tracer = place.start(&["--", "sh", "-c", script]);
    wait_until(|| place.at("up").exists());
    let descriptors = format!("/proc/{}/fd", tracer.pid());
    let programs = place.at("p").display().to_string();
    wait_until(|| {
        let entries = fs::read_dir(&descriptors).unwrap().flatten();
        let mut files = entries.filter_map(|entry| entry.path().read_link().ok());
        !files.any(|file| file.to_string_lossy().starts_with(&programs))
    });
    fs::write(place.at("go"), "")?;
    let said = succeeded(tracer.finish()).stderr;
    assert!(!text(&said).contains("not readable"), "{}", text(&said));
    Ok(())
}
