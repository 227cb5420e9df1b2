//! Recordings of two machines that have different clocks and the same pids.

use std::process::Command;

use anyhow::Result;
use gputrace_tests::{Guest, Kernel, Outcome, gputrace, query_clean};
use xtask::command::output;

/// The time of day is set to noon just before the recording, whatever the uptime.
fn record(host: &str, program: &str, delay: u32) -> Result<Outcome> {
    Guest::new(Kernel::V6_12).name(&format!("merge-{host}")).run(format!(
        "hostname {host}; sleep {delay}; cp /bin/bash /tmp/{program}; date -s 12:00 >/dev/null
        echo 4999 >/proc/sys/kernel/ns_last_pid
        /tmp/{program} -c 'until [ -s /out/trace ]; do sleep 0.5; done; date +%s%N >/out/ended; exit' &
        gputrace record -F 99 --call-graph fp -o /out/trace -p 5000"
    ))
}

/// What each machine's trace holds, with the sums of its times less its own start.
fn contents(machine: &str, start: &str) -> String {
    let start = format!("(select int_value from metadata where name = 'cr-{start}')");
    let threads = format!("utid in (select utid from thread where {machine})");
    format!(
        "select count(*) || ' ' || sum(ts - {start}) || ' ' || sum(dur) from sched where {threads} and dur >= 0
        union all select count(*) || ' ' || sum(ts - {start}) from perf_sample where {threads}
        union all select count(*) || ' ' || sum(ts - {start}) || ' ' || sum(dur)
            from slice join thread_track on thread_track.id = track_id where {threads}
        union all select group_concat(name) from process where pid = 5000 and {machine}"
    )
}

#[test]
#[ignore = "boots a guest"]
fn two_guests_merge_with_nothing_lost_or_mixed() -> Result<()> {
    let guests = [record("alpha", "first", 0)?, record("beta", "second", 1)?];
    let merged = guests[0].path("merged");
    let traces = guests.each_ref().map(|guest| guest.path("trace"));
    output(
        Command::new(gputrace())
            .arg("merge")
            .args(&traces)
            .arg("-o")
            .arg(&merged),
    )?;

    let on = |machine: usize| {
        contents(
            &format!("ifnull(machine_id, 0) = {machine}"),
            &format!("machine{machine}.gputrace_start"),
        )
    };
    let dates =
        "select min(start.ts), max(start.ts + start.dur) from sched start join thread using (utid)
        where thread.name = 'date' group by machine_id order by machine_id";
    let boot =
        "select (select int_value from metadata where name = 'cr-machine0.gputrace_realtime')
        - (select int_value from metadata where name = 'cr-machine0.gputrace_start')";
    let tables = query_clean(&merged, &[&on(0), &on(1), dates, boot])?;
    for (machine, program) in ["first", "second"].into_iter().enumerate() {
        let alone = query_clean(&traces[machine], &[&contents("1", "gputrace_start")])?;
        let expected: Vec<(String,)> = alone[0].rows();
        assert_eq!(expected[3].0, program);
        assert_eq!(tables[machine].rows::<(String,)>(), expected);

        // What `date` printed falls within its run on the one merged clock.
        let (from, to): (i64, i64) = tables[2].rows()[machine];
        let printed: i64 = guests[machine].read("ended")?.trim().parse()?;
        let printed = printed - tables[3].scalar::<i64>();
        assert!(
            (from..to).contains(&printed),
            "{printed} is not in {from}..{to}"
        );
    }
    Ok(())
}
