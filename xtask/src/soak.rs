//! `cargo xtask soak`: a long recording of a light load that starts threads and programs all along.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::command::{build_gputrace, is_root, output};
use crate::{cache, paths, perfetto};

const READINGS: u32 = 90;
/// What the last third of the run may have over the middle one, which has the caches filled.
const MEMORY_SLACK_KIB: u64 = 2048;
const DESCRIPTOR_SLACK: u64 = 8;

const COUNTS: &str = "
    with stat as (select substr(name, 18) as name, int_value as count from metadata
        where name like 'cr-gputrace_stat.%')
    select substr(sent.name, 6), sent.count, received.count, ifnull(lost.count, 0) from stat sent
        join stat received on received.name = 'received.' || substr(sent.name, 6)
        left join stat lost on lost.name = 'lost.' || substr(sent.name, 6)
        where sent.name like 'sent.%' and sent.count > 0";
const PROGRAMS: &str = "select count(*) from process where name = 'true'";

pub fn run(length: Duration) -> Result<()> {
    ensure!(is_root()?, "the soak traces, so it needs root");
    let folder = paths::target().join("soak");
    cache::recreate(&folder)?;
    // A copy, so that the checkout can be rebuilt meanwhile.
    fs::copy(build_gputrace()?, folder.join("gputrace"))?;
    let source = paths::workspace().join("tests/workloads/storm.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-g", "-pthread", "-o", "storm"]);
    output(compiler.arg(source).current_dir(&folder))?;

    let mut tracer = Command::new(folder.join("gputrace"))
        .args(["record", "--sched", "target", "--", "./storm", "soak"])
        .arg(length.as_secs().to_string())
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut readings = Vec::new();
    for index in 1..READINGS {
        std::thread::sleep(length / READINGS);
        ensure!(tracer.try_wait()?.is_none(), "the recording ended early");
        let [kib, descriptors] = measure(tracer.id())?;
        let seconds = (length / READINGS * index).as_secs();
        println!("{seconds:5} s {kib:7} KiB {descriptors:4} descriptors");
        readings.push([kib, descriptors]);
    }
    let ended = tracer.wait_with_output()?;
    ensure!(ended.status.success(), "the recording failed");

    let tables = perfetto::query_clean(folder.join("gputrace.pftrace"), &[COUNTS, PROGRAMS])?;
    let counts: Vec<(String, u64, u64, u64)> = tables[0].rows();
    ensure!(!counts.is_empty(), "the trace has no counts");
    for (class, sent, received, lost) in counts {
        println!("{class}: {sent} sent, {received} received, {lost} lost");
        ensure!(sent == received + lost, "some {class} went missing");
    }
    let ran: u64 = str::from_utf8(&ended.stdout)?.trim().parse()?;
    let traced: u64 = tables[1].scalar();
    println!("programs: {ran} ran, {traced} are in the trace");
    ensure!(ran == traced, "the trace does not have each program once");

    let thirds: Vec<_> = readings.chunks(READINGS as usize / 3).collect();
    let slacks = [("KiB", MEMORY_SLACK_KIB), ("descriptors", DESCRIPTOR_SLACK)];
    for (index, (unit, slack)) in slacks.into_iter().enumerate() {
        let [middle, last] = [1, 2].map(|third| thirds[third].iter().map(|r| r[index]).max());
        let (middle, last) = middle.zip(last).context("there are too few readings")?;
        println!("{unit}: at most {middle} in the middle third, {last} in the last");
        ensure!(last <= middle + slack, "that is not flat");
    }
    Ok(())
}

/// Resident KiB and open descriptors.
fn measure(pid: u32) -> Result<[u64; 2]> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let resident = resident.context("the tracer has ended")?;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
    Ok([
        resident.trim_end_matches("kB").trim().parse()?,
        descriptors as u64,
    ])
}
