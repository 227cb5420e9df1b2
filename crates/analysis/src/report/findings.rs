//! The few sentences that a report leads with. They hold names that a traced process chose.

use gputrace_trace::Nanos;
use gputrace_trace::labels;
use gputrace_trace::units::percent;

use crate::summary::Snapshot;
use crate::summary::snapshot::Process;
use crate::why::Tally;

const MAX_FUNCTION_WIDTH: usize = 60;

pub fn findings(snapshot: &Snapshot, late: &Tally) -> Vec<String> {
    let before = [super::compute::verdict(&snapshot.ranks), rate(snapshot)];
    let after = [gpu(snapshot), cpu(snapshot)];
    let all = before.into_iter().flatten().chain(late.sentences());
    all.chain(after.into_iter().flatten()).collect()
}

/// The process with the most of something, if any has some.
fn most<T: Ord + Default>(
    snapshot: &Snapshot,
    amount: fn(&Process) -> Option<T>,
) -> Option<(&Process, T)> {
    let processes = snapshot.processes.iter().rev();
    let amounts = processes.filter_map(|process| Some((process, amount(process)?)));
    amounts
        .max_by(|a, b| a.1.cmp(&b.1))
        .filter(|found| found.1 > T::default())
}

fn name(process: &Process) -> String {
    format!("{} (pid {})", process.name, process.pid)
}

fn rate(snapshot: &Snapshot) -> Option<String> {
    let (process, _) = most(snapshot, |process| Some(process.frames.as_ref()?.count))?;
    let frames = process.frames.as_ref()?;
    let limit = match super::frames::limits(frames) {
        unknown if unknown == "-" => String::new(),
        limits => format!(" ({limits})"),
    };
    Some(format!(
        "{} ran at {:.1} fps{limit}; its slowest 1 % of frames ran at {:.1}.",
        name(process),
        frames.fps?,
        frames.low_1_percent_fps?
    ))
}

fn gpu(snapshot: &Snapshot) -> Option<String> {
    let device = (snapshot.devices.iter().rev()).max_by_key(|device| device.busy_ns)?;
    let busy = percent(snapshot.percent(device.busy_ns.filter(|&ns| ns > Nanos::ZERO)?));
    if snapshot.devices.len() > 1 {
        return Some(format!(
            "The busiest GPU, {}, had work {busy} of the time.",
            device.bus_id
        ));
    }
    let user = most(snapshot, |process| process.gpu_ns).filter(|_| snapshot.processes.len() > 1);
    let user = user.map_or(String::new(), |(process, _)| {
        format!("; its biggest user was {}", name(process))
    });
    Some(format!("The GPU had work {busy} of the time{user}."))
}

fn cpu(snapshot: &Snapshot) -> Option<String> {
    let (process, samples) = most(snapshot, |process| process.samples)?;
    let hottest = (process.functions.iter().rev()).max_by_key(|function| function.self_samples)?;
    let load = (process.cpu_ns).map_or(String::new(), |ns| {
        format!("used {} of a CPU, and ", percent(snapshot.percent(ns)))
    });
    Some(format!(
        "{} {load}had {} of its samples in {}.",
        name(process),
        percent(100.0 * hottest.self_samples as f64 / samples as f64),
        labels::functions(&[&hottest.name], MAX_FUNCTION_WIDTH).concat()
    ))
}
