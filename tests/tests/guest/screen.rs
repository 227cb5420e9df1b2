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
/// The first frames may have been on their way before the recording, and the last still are.
const EDGE_NS: i64 = 500_000_000;
const DROPPED: i64 = -1;

type Fates = BTreeMap<i64, i64>;

/// Ours by the time of the present, and the compositor's by that of the commit.
fn fates(outcome: &Outcome, run: &str) -> Result<(Fates, Fates)> {
    let trace = outcome.path(&format!("{run}.pftrace"));
    let mut ours = Fates::from_iter(query(trace, &[FRAMES])?[0].rows::<(i64, i64)>());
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
    Ok((ours, feedback.lines().filter_map(parse).collect()))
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
        "weston-interval-1",
        "weston-interval-0",
    ] {
        let (ours, theirs) = fates(&outcome, run)?;
        // A present call makes its commit before it returns.
        let agrees = |&(time, fate): &(&i64, &i64)| theirs.range(time..).next().unwrap().1 == fate;
        scores.push((run, ours.iter().filter(agrees).count(), ours.len()));
        let drops = ours.values().filter(|&&fate| fate == DROPPED).count();
        assert!(!run.ends_with('0') || drops > 10, "{run} dropped {drops}");
    }

    // Xwayland does not tell which picture a commit holds, but only which refreshes showed a new one.
    let (ours, theirs) = fates(&outcome, "weston-x11")?;
    let ours = BTreeSet::from_iter(ours.into_values().filter(|&fate| fate >= 0));
    let during = *ours.first().unwrap()..=*ours.last().unwrap();
    let theirs = BTreeSet::from_iter(theirs.into_values().filter(|fate| during.contains(fate)));
    scores.push((
        "weston-x11",
        (&ours & &theirs).len(),
        (&ours | &theirs).len(),
    ));

    println!("{scores:?}");
    // One frame is more than 2 % of the shortest runs.
    let holds =
        |&(_, agreed, all): &(&str, usize, usize)| all >= 30 && all - agreed <= (all / 50).max(1);
    assert!(scores.iter().all(holds), "{scores:?}");
    Ok(())
}
