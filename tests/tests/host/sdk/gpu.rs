//! GPU scopes on Mesa's OpenGL and Vulkan drivers for the CPU, and on a scripted clock.

use anyhow::Result;
use gputrace_tests::query_clean;
use xtask::command::output;

use super::{Trace, example, named, number, rust_example};

/// Each scene against the CPU scope that submitted it and waited for it.
const SCENES: &str = "
    with own as (select slice.*, upid, row_number() over (partition by upid order by ts) as number
                 from slice join process_track track on track.id = track_id where slice.name = 'scene'),
    cpu as (select slice.*, upid, row_number() over (partition by upid order by ts) as number
            from slice join thread_track track on track.id = track_id join thread using (utid)
            where slice.name = 'draw and wait')
    select extract_arg(own.arg_set_id, 'debug.timing'), count(*),
        max(cpu.ts - own.ts), max(own.ts + own.dur - cpu.ts - cpu.dur), sum(own.dur) * 1.0 / sum(cpu.dur)
    from own join cpu using (upid, number) group by upid order by min(own.ts)";
const NESTED: &str = "
    select own.name, count(*), sum(own.dur) from slice own join slice parent on parent.id = own.parent_id
    where parent.name = 'scene' group by 1 order by 1";

#[test]
#[ignore = "needs root and set-up"]
fn opengl_and_vulkan_scopes_lie_within_the_waits_for_them() -> Result<()> {
    let trace = Trace::new();
    let opengl = example("opengl.c", &["-lEGL", "-lGLESv2"]);
    let vulkan = example("vulkan.c", &["-lvulkan"]);
    let mut record = trace.run("sh", &["-ec", r#""$0"; "$0" es; "$1"; "$1" uncalibrated"#]);
    record
        .args([opengl, vulkan])
        .env("LIBGL_ALWAYS_SOFTWARE", "1");
    output(record.env(
        "VK_ICD_FILENAMES",
        "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json",
    ))?;
    let tables = query_clean(&trace.path, &[SCENES, NESTED])?;
    let scenes: Vec<(String, u64, i64, i64, f64)> = tables[0].rows();
    let kinds = Vec::from_iter(scenes.iter().map(|row| (&*row.0, row.1)));
    assert_eq!(
        kinds,
        ["measured", "measured", "measured", "estimated"].map(|kind| (kind, 20))
    );
    for (_, _, early_ns, late_ns, share) in &scenes {
        assert!(
            *early_ns < 20_000 && *late_ns < 20_000 && *share > 0.1,
            "{scenes:?}"
        );
    }
    let nested: Vec<(String, u64, u64)> = tables[1].rows();
    assert!(
        matches!(nested[..], [(_, 80, heavy), (_, 80, light)] if heavy > 2 * light),
        "{nested:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn own_timestamps_that_come_late_and_wrap_give_their_scripted_times() -> Result<()> {
    let trace = Trace::new();
    output(&mut trace.run(rust_example("timer", "", trace.folder.path())?, &[]))?;
    let nested: Vec<(String, u64, u64)> = query_clean(&trace.path, &[NESTED])?[0].rows();
    assert!(matches!(nested[..], [(_, 20, _), (_, 20, _)]), "{nested:?}");
    let report = trace.json("report --format json")?;
    for (name, microseconds, exclusive) in [
        ("scene", 700, 400),
        ("pass 1", 100, 100),
        ("pass 2", 200, 200),
    ] {
        let scope = named(&report["scopes"], name);
        let mean = |figure| (number(&scope[figure]) / 20e3).round() as u64;
        assert_eq!(
            (mean("total_ns"), mean("exclusive_ns")),
            (microseconds, exclusive)
        );
        assert_eq!(scope["kind"], "gpu.scope");
    }
    Ok(())
}
