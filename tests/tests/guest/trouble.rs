//! Buffers, faults, timeouts, resets and markers, against the workloads' and the mocks' own records.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use gputrace_tests::{
    Gpu, Guest, Kernel, Outcome, Table, gpu_program, gputrace, median, query, query_clean, quote,
};

const MS: i64 = 1_000_000;
const MIB: i64 = 1 << 20;
const ECANCELED: i64 = -125;

/// A slice on a device, or a job.
#[derive(Debug)]
struct Slice {
    category: String,
    name: String,
    start: i64,
    end: i64,
    arguments: serde_json::Value,
}

impl Slice {
    fn number(&self, name: &str) -> Option<i64> {
        self.arguments[format!("debug.{name}")].as_i64()
    }

    fn text(&self, name: &str) -> &str {
        self.arguments[format!("debug.{name}")]
            .as_str()
            .unwrap_or("")
    }
}

struct Run {
    outcome: Outcome,
    slices: Vec<Slice>,
}

impl Run {
    fn pid(&self, name: &str) -> Result<i64> {
        Ok(self.outcome.read(&format!("{name}.pid"))?.trim().parse()?)
    }

    /// A record's rows, each by column name. Columns of text are left out.
    fn record(&self, file: &str) -> Result<Vec<HashMap<String, i64>>> {
        let text = self.outcome.read(file)?;
        let mut rows = text.lines().map(|line| line.split('\t'));
        let header = rows.next().context("a record is empty")?;
        let number = |(name, value): (&str, &str)| Some((name.to_owned(), value.parse().ok()?));
        Ok(rows
            .map(|row| header.clone().zip(row).filter_map(number).collect())
            .collect())
    }

    fn named(&self, name: &str, pid: i64) -> Vec<&Slice> {
        let wanted = |slice: &&Slice| slice.name == name && slice.number("pid") == Some(pid);
        self.slices.iter().filter(wanted).collect()
    }

    fn only(&self, name: &str, pid: i64) -> &Slice {
        let found = self.named(name, pid);
        assert_eq!(found.len(), 1, "{name} of {pid}: {found:?}");
        found[0]
    }

    /// A process's own jobs, in order.
    fn jobs(&self, pid: i64) -> Vec<&Slice> {
        let mut jobs = self.named("gpu-load", pid);
        jobs.sort_by_key(|job| job.number("job"));
        jobs
    }

    /// The start and end that the mock hardware recorded.
    fn truth(&self, job: &Slice) -> Result<(i64, i64)> {
        let rows = [self.record("jobs.tsv")?, self.record("mock.tsv")?].concat();
        let same = |row: &&HashMap<_, _>| {
            ["context", "seqno"]
                .iter()
                .all(|&key| job.number(key) == Some(row[key]))
        };
        let row = rows
            .iter()
            .find(same)
            .with_context(|| format!("{job:?} never ran"))?;
        Ok((row["start_ns"], row["end_ns"]))
    }
}

const SLICES: &str = "
    select category, name, ts, ts + dur, (
        select json_group_object(key, coalesce(int_value, string_value)) from args
        where args.arg_set_id = slice.arg_set_id)
    from slice where category in ('gpu.job', 'gpu.memory', 'gpu.fault', 'gpu.reset')";

const MARKERS: &str = "
    select s.name, s.ts, s.ts + s.dur, coalesce(parent.name, ''),
        case when t.utid is null then 'process'
            when extract_arg(s.arg_set_id, 'debug.row') is null then 'thread' else 'beside' end,
        coalesce(extract_arg(s.arg_set_id, 'debug.cut'), 0)
    from slice s left join thread_track t on t.id = s.track_id
        left join slice parent on parent.id = s.parent_id
    where s.category = 'marker' order by s.ts";

const INSIDE_MARKERS: &str = "
    select s.category, parent.name from slice s join slice parent on parent.id = s.parent_id
    where parent.category = 'marker' and s.category != 'marker' and s.dur > 0";

const COUNTER: &str = "
    select value from counter join process_counter_track t on t.id = track_id
    where t.name = 'triangles'";

/// `GPUTRACE_TEST_KERNEL=6.1` or `7` runs it on another kernel.
#[test]
#[ignore = "boots a guest"]
fn memory_trouble_and_markers_show_with_their_process() -> Result<()> {
    let kernel = match std::env::var("GPUTRACE_TEST_KERNEL").as_deref() {
        Ok("6.1") => Kernel::V6_1,
        Ok("7") => Kernel::V7,
        Ok("6.12") | Err(_) => Kernel::V6_12,
        Ok(other) => bail!("there is no guest kernel {other}"),
    };
    let has_i915 = kernel != Kernel::V7;
    gputrace();
    let [load, markers] = ["gpu-load", "markers"].map(|name| quote(gpu_program(name)));
    let mut guest = Guest::new(kernel)
        .gpu(Gpu::MockAmdgpu)
        .gpu(Gpu::MockScheduler);
    if has_i915 {
        guest = guest.gpu(Gpu::MockI915);
    }
    let outcome = guest.run(format!(
        "bash tests/workloads/gpu/trouble.sh {load} {markers}"
    ))?;
    let queries = [SLICES, MARKERS, INSIDE_MARKERS, COUNTER];
    let tables = query_clean(outcome.path("trouble.pftrace"), &queries)?;
    let slice = |(category, name, start, end, arguments): (_, _, _, _, String)| {
        let arguments = serde_json::from_str(&arguments)?;
        Ok(Slice {
            category,
            name,
            start,
            end,
            arguments,
        })
    };
    let slices = tables[0]
        .rows()
        .into_iter()
        .map(slice)
        .collect::<Result<_>>()?;
    let run = Run { outcome, slices };

    check_eviction(&run)?;
    check_fault(&run)?;
    check_hang(&run, "generic")?;
    check_soft_recovery(&run)?;
    check_full_reset(&run)?;
    if has_i915 {
        check_i915(&run)?;
    }
    check_markers(&run, &tables[1..])?;
    check_storm(&run)
}

fn check_eviction(run: &Run) -> Result<()> {
    let (evictor, holder) = (run.pid("evictor")?, run.pid("holder")?);
    let buffer = &run.record("buffers.tsv")?[0];
    let large = |name, pid, bytes| {
        let mut found = run.named(name, pid);
        found.retain(|slice| slice.number("bytes") == Some(bytes));
        assert_eq!(found.len(), 1, "{name} of {bytes} bytes: {found:?}");
        assert_eq!(found[0].category, "gpu.memory");
        found[0]
    };
    let (created, evicted) = (
        large("create", evictor, buffer["bytes"]),
        large("evict", evictor, 48 * MIB),
    );
    for slice in [created, evicted] {
        assert!(
            (buffer["begin_ns"]..buffer["end_ns"]).contains(&slice.start),
            "{slice:?}"
        );
        assert_eq!(
            (slice.number("tid"), slice.text("process")),
            (Some(evictor), "gpu-load")
        );
    }
    assert_eq!((created.text("from"), created.text("to")), ("", "vram"));
    assert_eq!((evicted.text("from"), evicted.text("to")), ("vram", "gtt"));
    assert_eq!(evicted.number("owner_pid"), Some(holder));

    // What changed domain is what the copy engine was given.
    let copies = run.record("moves.tsv")?;
    let until = copies.iter().map(|job| job["end_ns"]).max();
    let moved = (run.slices.iter())
        .filter(|slice| !slice.text("from").is_empty() && Some(slice.start) < until)
        .filter_map(|slice| slice.number("bytes"));
    assert_eq!(
        moved.sum::<i64>(),
        copies.iter().map(|job| job["copied_bytes"]).sum::<i64>()
    );
    Ok(())
}

/// The process opened the GPU before the recording, and is no target.
fn check_fault(run: &Run) -> Result<()> {
    let holder = run.pid("holder")?;
    let fault = run.only("page fault", holder);
    assert_eq!(
        run.slices
            .iter()
            .filter(|slice| slice.category == "gpu.fault")
            .count(),
        1
    );
    assert_eq!(fault.number("address"), Some(0xdead000));
    assert_eq!(fault.number("job"), run.jobs(holder)[1].number("job"));
    Ok(())
}

/// Returns the hung job and the one behind it.
fn check_hang<'a>(run: &'a Run, name: &str) -> Result<[&'a Slice; 2]> {
    let pid = run.pid(name)?;
    let (timeout, jobs) = (run.only("timeout", pid), run.jobs(pid));
    let [hung, behind] = jobs[..] else {
        bail!("{name} has these jobs: {jobs:?}");
    };
    let (start, end) = run.truth(hung)?;
    assert_eq!(
        (&*timeout.category, timeout.number("tid")),
        ("gpu.reset", Some(pid))
    );
    assert_eq!(timeout.number("job"), hung.number("job"));
    assert_eq!(
        hung.number("long"),
        Some(1),
        "{hung:?} was not written as begun"
    );
    assert!(
        (hung.start - start).abs() < (end - start) / 4,
        "{hung:?} began at {start}"
    );
    assert!(
        timeout.start < hung.end && end <= hung.end,
        "{hung:?} ended at {end}"
    );
    assert!(behind.start >= end, "{behind:?} waited until {end}");
    Ok([hung, behind])
}

fn check_soft_recovery(run: &Run) -> Result<()> {
    let [hung, behind] = check_hang(run, "soft")?;
    assert!(hung.number("error").is_some(), "{hung:?}");
    assert_eq!(behind.number("error"), None);
    assert!(behind.end >= run.truth(behind)?.1, "{behind:?}");
    assert!(run.named("GPU reset", run.pid("soft")?).is_empty());
    Ok(())
}

fn check_full_reset(run: &Run) -> Result<()> {
    let [hung, behind] = check_hang(run, "full")?;
    let reset = run.only("GPU reset", run.pid("full")?);
    assert_eq!(reset.number("job"), hung.number("job"));
    assert!(
        (reset.start..reset.end).contains(&run.truth(hung)?.1),
        "{reset:?}"
    );
    assert!(
        hung.number("error").is_some() && hung.end <= reset.end,
        "{hung:?}"
    );
    assert_eq!(
        (behind.number("error"), behind.end - behind.start),
        (Some(ECANCELED), 0)
    );

    let mut errors = Vec::new();
    for job in run.jobs(run.pid("later")?) {
        let (start, end) = run.truth(job)?;
        assert_eq!(job.number("error"), None);
        errors.push((job.start - start).abs() + (job.end - end).abs());
    }
    assert_eq!(errors.len(), 9);
    assert!(median(errors.clone()) < 20 * MS, "{errors:?}");
    Ok(())
}

fn check_i915(run: &Run) -> Result<()> {
    const EIO: i64 = -5;
    let (pid, [hung, _]) = (run.pid("intel")?, check_hang(run, "intel")?);
    let reset = run.only("engine reset", pid);
    assert_eq!(
        (reset.text("engine"), reset.number("job")),
        ("rcs0", hung.number("job"))
    );
    assert!(
        (reset.start..reset.end).contains(&run.truth(hung)?.1),
        "{reset:?}"
    );
    assert_eq!(hung.number("error"), Some(EIO));
    let is_page =
        |slice: &&Slice| (slice.number("bytes"), slice.text("to")) == (Some(4096), "system");
    assert!(run.named("create", pid).iter().any(is_page));
    Ok(())
}

fn check_markers(run: &Run, tables: &[Table]) -> Result<()> {
    assert_eq!(run.outcome.read("tracing_on")?, "0\n");
    let markers = tables[0].rows::<(String, i64, i64, String, String, i64)>();
    let mut places: Vec<_> = (markers.iter())
        .map(|(name, _, _, parent, row, cut)| match &**row {
            "thread" => (&**name, &**row, &**parent, *cut),
            _ => (&**name, &**row, "", *cut),
        })
        .collect();
    places.sort();
    let expected = [
        ("crossing", "beside", "", 0),
        ("draw", "thread", "frame", 0),
        ("frame", "thread", "", 0),
        ("handed over", "beside", "", 0),
        ("late", "thread", "frame", 0),
        ("load", "process", "", 0),
        ("plain words", "thread", "", 0),
        ("timed", "beside", "", 0),
        ("unfinished", "beside", "", 1),
    ];
    assert_eq!(places, expected);

    for line in run.outcome.read("markers.tsv")?.lines() {
        let [label, before, after] = line.split('\t').collect::<Vec<_>>()[..] else {
            bail!("{line:?} is not a write's record");
        };
        if let Some((name, edge)) = label.split_once('.') {
            let marker = markers
                .iter()
                .find(|marker| marker.0 == name)
                .context("no such marker")?;
            let time = if edge == "start" { marker.1 } else { marker.2 };
            assert!(
                (before.parse()?..=after.parse()?).contains(&time),
                "{line}: {marker:?}"
            );
        }
    }
    assert!(
        markers
            .iter()
            .any(|marker| marker.0 == "timed" && marker.2 - marker.1 == 10 * MS)
    );
    let inside = tables[1].rows::<(String, String)>();
    for (category, marker) in [
        ("gpu.submit", "draw"),
        ("gpu.wait", "draw"),
        ("blocked", "late"),
    ] {
        assert!(
            inside.contains(&(category.into(), marker.into())),
            "{inside:?}"
        );
    }
    assert_eq!(tables[2].scalar::<f64>(), 42.0);
    Ok(())
}

fn check_storm(run: &Run) -> Result<()> {
    let sql = "select
        (select count(*) from slice where category = 'marker'),
        (select sum(extract_arg(arg_set_id, 'debug.count')) from slice where name = 'lost markers'),
        (select count(*) from slice where name = 'lost jobs'),
        (select count(*) from slice where category = 'gpu.job' and name = 'gpu-load')";
    let tables = query(run.outcome.path("storm.pftrace"), &[sql])?;
    let (kept, lost, job_losses, jobs) = tables[0].row::<(i64, i64, i64, i64)>();
    assert!(lost > kept, "{kept} markers were kept");
    assert_eq!((kept + lost, job_losses, jobs), (2000, 0, 20));
    Ok(())
}
