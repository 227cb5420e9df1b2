//! Recording the whole machine or a cgroup, and recording as an ordinary user.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use gputrace_tests::{Guest, Kernel, Outcome, compile, gputrace, query_clean, quote};
use serde_json::Value;

static OUTCOME: LazyLock<Outcome> = LazyLock::new(|| {
    let (gputrace, ping_pong) = (
        quote(gputrace()),
        quote(compile("ping-pong", &["ping-pong.c"], &[])),
    );
    let script = format!(
        "GPUTRACE={gputrace} PING_PONG={ping_pong} bash tests/tests/guest/record/scenarios.sh"
    );
    Guest::new(Kernel::V6_12)
        .name("record")
        .run(script)
        .unwrap()
});

/// From `comm-tid [cpu] flags time: sched_waking: comm=.. pid=N ..`: the time in µs, the woken
/// thread, the thread on the CPU, and whether an interrupt was running on top of it.
fn ftrace_wakeup(line: &str) -> Option<(i64, u32, u32, bool)> {
    let (head, fields) = line.split_once(": sched_wak")?;
    let mut words = head.split_whitespace().rev();
    let time = words.next()?.replace('.', "").parse().ok()?;
    let interrupt = words.next()?.as_bytes()[2] != b'.';
    let current = words.nth(1)?.rsplit('-').next()?.parse().ok()?;
    let woken = fields
        .split_once(" pid=")?
        .1
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    Some((time, woken, current, interrupt))
}

#[test]
#[ignore = "boots a guest"]
fn wakers_agree_with_ftrace_and_an_interrupted_task_is_never_blamed() -> Result<()> {
    let wakeups =
        "select state.ts / 1000, thread.tid, waker.tid, ifnull(irq_context, waker.tid = 0) from thread_state state
        join thread using (utid) join thread waker on waker.utid = waker_utid";
    let traced: Vec<(i64, u32, u32, u8)> =
        query_clean(OUTCOME.path("all.pftrace"), &[wakeups])?[0].rows();
    let ftrace: Vec<_> = OUTCOME
        .read("ftrace.txt")?
        .lines()
        .filter_map(ftrace_wakeup)
        .collect();
    let (mut by_thread, mut over_a_task) = (0, 0);
    for (time, woken, waker, irq) in traced {
        // Both run in one tracepoint. Where a thread is woken twice in that span, skip it.
        let near: Vec<_> = ftrace
            .iter()
            .filter(|event| event.1 == woken && (event.0 - time).abs() < 20_000)
            .collect();
        let verdicts: BTreeSet<_> = near
            .iter()
            .map(|&&(_, _, current, interrupt)| if interrupt { (0, 1) } else { (current, 0) })
            .collect();
        let inside = ftrace[0].0 + 20_000 < time && time + 20_000 < ftrace[ftrace.len() - 1].0;
        if inside && verdicts.len() == 1 {
            assert!(
                verdicts.contains(&(waker, irq)),
                "{woken} at {time}: {waker}, {irq}; ftrace has {near:?}"
            );
            by_thread += usize::from(irq == 0);
            over_a_task += usize::from(irq == 1 && near[0].2 != 0);
        }
    }
    assert!(
        by_thread >= 50 && over_a_task >= 5,
        "only {by_thread} and {over_a_task} were compared"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_system_wide_trace_names_every_thread_that_ran() -> Result<()> {
    // A task that was past its exit hook at the start has only its last switches to show.
    let unnamed = "select tid from sched join thread using (utid) left join process using (upid)
        where tid != 0 and (ifnull(thread.name, '') = '' or process.name is null)
        group by utid having not (max(end_state in ('Z', 'X')) and max(ts) < trace_start() + 3e8)";
    let sampled = "select count(*) from perf_sample join thread using (utid) where name = 'bash'";
    let tables = query_clean(OUTCOME.path("all.pftrace"), &[unnamed, sampled])?;
    assert_eq!(tables[0].rows::<(u32,)>(), []);
    assert!(tables[1].scalar::<u64>() > 10);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_cgroup_takes_in_its_members_and_newcomers_and_no_one_else() -> Result<()> {
    let ran = "select distinct tid from sched join thread using (utid)
        union select tid from perf_sample join thread using (utid)";
    let ran: Vec<u32> = query_clean(OUTCOME.path("cgroup.pftrace"), &[ran])?[0].column("tid");
    for (name, expected) in [("member", true), ("newcomer", true), ("outsider", false)] {
        let pid = OUTCOME.read(&format!("{name}.pid"))?.trim().parse()?;
        assert_eq!(ran.contains(&pid), expected, "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_command_keeps_its_user_environment_and_status_and_the_trace_is_the_users() -> Result<()> {
    let untraced = OUTCOME.read("untraced.txt")?;
    assert!(
        untraced.starts_with("tester") && untraced.ends_with("/opt/mesa mine\nstatus 7\n"),
        "{untraced}"
    );
    for way in ["env", "sudo"] {
        assert_eq!(OUTCOME.read(&format!("{way}.txt"))?, untraced, "{way}");
        assert_eq!(
            OUTCOME.read(&format!("{way}-file.txt"))?,
            "tester 600\n",
            "{way}"
        );
        let traced = "select count(*) from process where name = 'id' and cmdline like '%-%n'";
        assert_eq!(
            query_clean(OUTCOME.path(&format!("{way}.pftrace")), &[traced])?[0].scalar::<u64>(),
            2,
            "{way}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn without_privileges_record_and_doctor_name_the_fix() -> Result<()> {
    assert_eq!(
        OUTCOME.read("unprivileged.txt")?,
        "gputrace: tracing needs root, or CAP_BPF and CAP_PERFMON; run it with sudo\nstatus 1\n"
    );
    let doctor: Value = serde_json::from_str(&OUTCOME.read("unprivileged-doctor.json")?)?;
    assert_eq!(
        (
            &doctor["sources"][0]["available"],
            &doctor["sources"][0]["fix"]
        ),
        (&false.into(), &"run it with sudo".into())
    );
    Ok(())
}
