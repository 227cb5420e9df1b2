//! Targets and readers that make a recording's life hard.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_tests::{compile, gputrace, query_clean, quote};
use gputrace_trace::Item;
use gputrace_trace::perfetto::Reader;
use nix::time::ClockId;

use super::{Guarded, Place, succeeded, text, wait_until};

fn storm() -> PathBuf {
    compile("storm", &["storm.c"], &[])
}

fn fifth_busy(name: &[u8]) -> Guarded {
    let program = compile("fifth-busy", &["fifth-busy.c"], &[]);
    let mut busy = Guarded::spawn(Command::new(program).arg(OsStr::from_bytes(name)));
    let comm = format!("/proc/{}/comm", busy.pid());
    wait_until(|| fs::read(&comm).is_ok_and(|comm| comm.starts_with(name)));
    busy
}

/// The times of the samples, as far as the trace has been written.
fn samples(trace: &Path) -> Vec<u64> {
    let items = Reader::open(trace).into_iter().flatten();
    let time = |item| match item {
        Item::Sample(sample) => Some(sample.time.0),
        _ => None,
    };
    items.filter_map(|item| time(item.unwrap())).collect()
}

#[test]
#[ignore = "needs root and set-up"]
fn five_thousand_threads_an_exec_by_one_of_them_and_timers_are_all_told_apart() -> Result<()> {
    let (place, storm) = (Place::new(), quote(storm()));
    let script = format!("{storm} timer 100; {storm} threads 5000");
    let output = succeeded(place.record(&["--", "sh", "-c", &script]).output()?);
    let (pid, exec_ns) = text(&output.stdout).trim().split_once(' ').unwrap();
    let idle = format!(
        "select count(distinct tid) from sched join thread using (utid) join process using (upid)
        where pid = {pid} and thread.name = 'idle'"
    );
    let burning = format!(
        "select distinct tid from perf_sample join thread using (utid) where ts > {exec_ns}
        and callsite_id in (select site.id from stack_profile_callsite site
            join stack_profile_frame frame on frame.id = frame_id where name = 'burn')"
    );
    // Where the interrupt bits of the preempt count lie differs between kernels.
    let wakers =
        "select count(*), count(*) filter (where waker.name = 'spinner' and irq_context is not 1)
        from thread_state join thread using (utid) join thread waker on waker.utid = waker_utid
        where thread.name = 'sleeper'";
    let tables = query_clean(&place.trace, &[&idle, &burning, wakers])?;
    assert_eq!(tables[0].scalar::<u64>(), 5000);
    assert_eq!(tables[1].rows::<(u32,)>(), [(pid.parse()?,)]);
    let (wakeups, blamed): (u64, u64) = tables[2].row();
    assert!(wakeups >= 50 && blamed <= 3, "{blamed} of {wakeups}");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn one_of_two_tracers_is_killed_and_leaves_all_but_its_last_second() -> Result<()> {
    let ([killed, kept], mut target) = ([Place::new(), Place::new()], fifth_busy(b"game"));
    let [mut victim, mut survivor] = [&killed, &kept].map(|at| at.start(&["-p", &target.pid()]));
    // Just after a flush would prove nothing, so the kill comes between two.
    wait_until(|| samples(&killed.trace).len() > 200);
    std::thread::sleep(std::time::Duration::from_millis(300));
    let killed_at = boot_time();
    victim.signal(libc::SIGKILL);
    victim.finish();
    wait_until(|| samples(&kept.trace).iter().any(|&time| time > killed_at));
    survivor.signal(libc::SIGINT);
    succeeded(survivor.finish());

    let (left, all) = (samples(&killed.trace), samples(&kept.trace));
    let (first, last) = (left.iter().min().unwrap(), left.iter().max().unwrap());
    let missing = all
        .iter()
        .filter(|&time| (last..&killed_at).contains(&time));
    let oldest_missing = missing.filter(|&time| time - last > 10_000_000).min();
    let age_ms = oldest_missing.map_or(0, |time| (killed_at - time) / 1_000_000);
    assert!(age_ms <= 1000, "{age_ms} ms are missing");
    let from = first.max(all.iter().min().unwrap());
    let count = |times: &[u64]| {
        times
            .iter()
            .filter(|&time| (from..last).contains(&time))
            .count()
    };
    let (left, all) = (count(&left), count(&all));
    assert!(
        left.abs_diff(all) <= 5 + all / 5,
        "{left} and {all} samples"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_stalled_reader_is_named_and_does_not_hold_up_the_end() -> Result<()> {
    let (place, (mut reader, writer)) = (Place::new(), std::io::pipe()?);
    // SAFETY: the call takes no pointer.
    unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) };
    let mut target = fifth_busy(b"game");
    let mut command = place.record(&["-o", "-", "-d", "1s", "-p", &target.pid()]);
    let output = Guarded::spawn(command.stdout(writer).stderr(Stdio::piped())).finish();
    drop(command);
    let said = text(&output.stderr);
    assert!(
        output.status.code() == Some(1)
            && said.contains("reader has stalled")
            && said.contains("its reader has taken nothing for"),
        "{said}"
    );
    let mut written = Vec::new();
    reader.read_to_end(&mut written)?;
    assert!(Reader::new(&written[..])?.all(|item| item.is_ok()));
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_name_of_bad_bytes_and_escapes_can_be_recorded_and_stays_text() -> Result<()> {
    let (place, mut target) = (Place::new(), fifth_busy(b"=\xff\x1b[2J<b>) \"x"));
    let pid = target.pid();
    let recorded = succeeded(place.record(&["-d", "0.3", "-p", &pid]).output()?);
    let mut shown = vec![("record".to_owned(), recorded.stderr)];
    let reports = ["text", "json", "csv", "folded", "svg"]
        .map(|format| format!("report gputrace.pftrace --format {format}"));
    for words in reports
        .into_iter()
        .chain([format!("top -bn1 -i 0.2 -p {pid}")])
    {
        let mut command = Command::new(gputrace());
        let command = command.args(words.split(' ')).current_dir(&place.folder);
        shown.push((words, succeeded(command.output()?).stdout));
    }
    for (command, bytes) in &shown {
        let output = text(bytes);
        assert!(
            !output.contains('\x1b') && (command == "record" || output.contains("=\u{fffd}")),
            "{command}: {output}"
        );
        assert!(
            !(command.ends_with("csv") && output.contains(",\"=")),
            "{output}"
        );
        assert!(
            !(command.ends_with("svg") && output.contains("<b>")),
            "{output}"
        );
    }
    Ok(())
}

fn boot_time() -> u64 {
    std::time::Duration::from(ClockId::CLOCK_BOOTTIME.now().unwrap()).as_nanos() as u64
}
