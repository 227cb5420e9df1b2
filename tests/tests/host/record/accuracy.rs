//! The figures in a trace, against what the workload and the kernel counted.

use anyhow::Result;
use gputrace_tests::{assert_near, compile, query_clean, quote, with_stolen_ns};

use super::{Place, succeeded, text};

fn samples_in(function: &str) -> String {
    format!(
        "with recursive inside(id) as (
            select site.id from stack_profile_callsite site
            join stack_profile_frame frame on frame.id = frame_id where frame.name = '{function}'
            union select site.id from stack_profile_callsite site join inside on parent_id = inside.id)
        select 100.0 * sum(callsite_id in inside) / count(*) from perf_sample"
    )
}

const RUNNING_NS: &str = "select sum(dur) from sched join thread using (utid) where tid != 0";

#[test]
#[ignore = "needs root and set-up"]
fn a_known_split_shows_by_name_and_running_time_matches_the_cpu_clock() -> Result<()> {
    for (mode, flag) in [
        ("dwarf", "-fomit-frame-pointer"),
        ("fp", "-fno-omit-frame-pointer"),
    ] {
        let (place, program) = (Place::new(), compile("split", &["split.c"], &[flag]));
        let mut record = place.record(&["--call-graph", mode, "--"]);
        let (output, stolen) = with_stolen_ns(|| record.arg(program).output());
        let output = succeeded(output?);
        let queries = [
            &*samples_in("heavy_part"),
            &samples_in("light_part"),
            &samples_in("main"),
            RUNNING_NS,
        ];
        let figures: Vec<f64> = query_clean(&place.trace, &queries)?
            .iter()
            .map(|table| table.scalar())
            .collect();
        let clock: f64 = text(&output.stdout).trim().parse()?;
        let running = figures[3] / clock;
        println!(
            "{mode}: {:.1} % and {:.1} %; running time is {running:.4} of the CPU clock",
            figures[0], figures[1]
        );
        assert_near("heavy_part", figures[0], 70.0, 3.0);
        assert_near("light_part", figures[1], 30.0, 3.0);
        assert_near("main", figures[2], 100.0, 3.0);
        let allowed = 0.95..=1.05 + stolen / clock;
        assert!(
            allowed.contains(&running),
            "{running} is not in {allowed:?}"
        );
    }
    Ok(())
}

fn stat(name: &str) -> String {
    format!("select int_value from metadata where name = 'cr-gputrace_stat.{name}'")
}

/// Returns the kernel's own count of the workload's switches, and the closing summary.
/// `before` is a shell command that runs first.
fn storm(place: &Place, ring: &str, before: &str) -> Result<(f64, String)> {
    let program = quote(compile("ping-pong", &["ping-pong.c"], &[]));
    let script = format!("{before} exec {program} 20000");
    let output = succeeded(
        place
            .record(&["--ring-size", ring, "--", "sh", "-c", &script])
            .output()?,
    );
    Ok((
        text(&output.stdout).trim().parse()?,
        text(&output.stderr).into(),
    ))
}

#[test]
#[ignore = "needs root and set-up"]
fn with_a_tiny_ring_under_a_storm_sent_is_received_plus_lost() -> Result<()> {
    let (roomy, tiny) = (Place::new(), Place::new());
    let (switches, summary) = storm(&roomy, "16M", "")?;
    assert!(!summary.contains("lost sched"), "{summary}");
    let slices = "select count(*) from sched join thread using (utid) where tid != 0";
    let tables = query_clean(&roomy.trace, &[slices, &stat("sent.sched")])?;
    assert_near("slices", tables[0].scalar(), switches, 20.0);
    let sent_per_switch = tables[1].scalar::<f64>() / switches;

    // On an idle machine the tracer nearly keeps up even with this ring, so it is also held up.
    let stall = "(sleep 0.02; kill -STOP $PPID; sleep 0.1; kill -CONT $PPID) &";
    let (switches, summary) = storm(&tiny, "4K", stall)?;
    let marked = "select sum(extract_arg(arg_set_id, 'debug.count')) from slice
        where category = 'loss' and extract_arg(arg_set_id, 'debug.class') = 'sched'";
    let wakeups = "select count(*) from ftrace_event where name = 'sched_waking'";
    let tables = query_clean(
        &tiny.trace,
        &[
            &stat("sent.sched"),
            &stat("received.sched"),
            marked,
            wakeups,
        ],
    )?;
    let [sent, received, lost, wakeups] = [0, 1, 2, 3].map(|index| tables[index].scalar::<u64>());
    println!("{sent} sent = {received} received + {lost} lost");
    assert!(
        lost > 1000 && wakeups > 0 && wakeups < received,
        "{lost} lost; {wakeups} wake-ups"
    );
    assert_eq!(sent, received + lost);
    // Wake-ups are not one to a switch, so this holds the count only roughly to the kernel's.
    assert_near(
        "records a switch",
        sent as f64 / switches,
        sent_per_switch,
        0.5,
    );
    let line = format!("lost sched: {sent} sent = {received} received + {lost} lost");
    assert!(summary.replace(',', "").contains(&line), "{summary}");
    Ok(())
}
