//! When each frame was shown, against the presentation feedback of sway and Weston.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gputrace_tests::{Gpu, Guest, Kernel, Outcome, compile, gputrace, query, quote};

/// Each frame's present, and the refresh that showed it: -1 if it was dropped, -2 if that is unknown.
const FRAMES: &str = "
    with flip as materialized (
        select ts + dur as end, extract_arg(arg_set_id, 'debug.sequence') as sequence
        from slice where name = 'flip')
    select ts + dur, iif(extract_arg(arg_set_id, 'debug.dropped'), -1, ifnull(sequence, -2))
    from slice left join flip on flip.end = extract_arg(arg_set_id, 'debug.displayed_ns')
    where category = 'frame' order by 1";
const SKIPPED: &str = "select ifnull(sum(extract_arg(arg_set_id, 'debug.count')), 0) from slice
    where category = 'loss' and extract_arg(arg_set_id, 'debug.class') = 'skipped hooks'";
/// The first frames may have been on their way before the recording, and the last still are.
const EDGE_NS: i64 = 500_000_000;
const DROPPED: i64 = -1;
const UNKNOWN: i64 = -2;

type Fates = BTreeMap<i64, i64>;

/// Ours by the time of the present, and the compositor's by that of the commit. The number is of
/// the frames whose fate is unknown and may be so, as the kernel skipped as many hooks.
fn fates(outcome: &Outcome, run: &str) -> Result<(Fates, Fates, usize)> {
    let trace = outcome.path(&format!("{run}.pftrace"));
    let tables = query(trace, &[FRAMES, SKIPPED])?;
    let mut ours = Fates::from_iter(tables[0].rows::<(i64, i64)>());
    let (first, last) = (
        *ours.keys().next().unwrap(),
        *ours.keys().next_back().unwrap(),
    );
    ours.retain(|&time, _| (first + EDGE_NS..last - EDGE_NS).contains(&time));
    let parse = |line: &str| {
        let (time, sequence) = line.split_once(' ')?;
        Some((time.parse().ok()?, sequence.parse().ok()?))
    };
    let feedback = outcome.read(&format!("{run}.feedback"))?;
    let unknown = ours.values().filter(|&&fate| fate == UNKNOWN).count();
    let excused = unknown.min(tables[1].row::<(usize,)>().0);
    Ok((ours, feedback.lines().filter_map(parse).collect(), excused))
}

#[test]
#[ignore = "boots a guest"]
fn frames_are_shown_or_dropped_as_the_compositor_says() -> Result<()> {
    let flags = ["-shared", "-fPIC", "-lwayland-client"];
    let shim = quote(compile("feedback.so", &["frames/feedback.c"], &flags));
    gputrace();
    let guest = Guest::new(Kernel::V7).gpu(Gpu::MockAmdgpu).gpu(Gpu::Virtio);
    let outcome = guest.run(format!("SHIM={shim}; . tests/tests/guest/screen.sh"))?;

    let mut scores = Vec::new();
    for run in [
        "sway-interval-1",
        "sway-interval-0",
        "sway-vulkan",
        "sway-mailbox",
        "weston-interval-1",
        "weston-interval-0",
    ] {
        let (ours, theirs, excused) = fates(&outcome, run)?;
        // A present call makes its commit before it returns.
        let agrees = |&(time, fate): &(&i64, &i64)| theirs.range(time..).next().unwrap().1 == fate;
        scores.push((run, ours.iter().filter(agrees).count(), excused, ours.len()));
        let drops = ours.values().filter(|&&fate| fate == DROPPED).count();
        assert!(!run.ends_with('0') || drops > 10, "{run} dropped {drops}");
    }

    // Xwayland does not tell which picture a commit holds, but only which refreshes showed a new one.
    let (ours, theirs, excused) = fates(&outcome, "weston-x11")?;
    let ours = BTreeSet::from_iter(ours.into_values().filter(|&fate| fate >= 0));
    let during = *ours.first().unwrap()..=*ours.last().unwrap();
    let theirs = BTreeSet::from_iter(theirs.into_values().filter(|fate| during.contains(fate)));
    scores.push((
        "weston-x11",
        (&ours & &theirs).len(),
        excused,
        (&ours | &theirs).len(),
    ));

    println!("agreed, excused, all: {scores:?}");
    let holds = |&(_, agreed, excused, all): &(&str, usize, usize, usize)| {
        all >= 50 && (agreed + excused) * 100 >= all * 98
    };
    assert!(scores.iter().all(holds), "{scores:?}");
    Ok(())
}
