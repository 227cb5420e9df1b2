//! Frame figures for people: the report's tables, `top`'s line and the page's tiles.

use gputrace_trace::units::count;

use super::table::{Table, p50, p99};
use crate::summary::Snapshot;
use crate::summary::snapshot::Frames;

/// A limit with a smaller share of the frames is not named.
const LEAST_PERCENT: f64 = 10.0;

fn rate(fps: Option<f64>) -> String {
    fps.map_or("-".into(), |fps| format!("{fps:.1}"))
}

/// The limits, the commonest first. One that holds for nearly all frames stands alone.
pub(super) fn limits(frames: &Frames) -> String {
    let mut shares = Vec::from_iter(
        frames
            .bound_percent
            .iter()
            .flatten()
            .filter(|(_, percent)| **percent >= LEAST_PERCENT),
    );
    shares.sort_by(|a, b| b.1.total_cmp(a.1));
    match shares[..] {
        [] => "-".into(),
        [(bound, &percent)] if percent >= 100.0 - LEAST_PERCENT => bound.label().into(),
        _ => Vec::from_iter(
            shares
                .iter()
                .map(|(bound, percent)| format!("{} {percent:.0} %", bound.label())),
        )
        .join(", "),
    }
}

/// The known figures, each with its name.
pub fn tiles(frames: &Frames) -> Vec<(String, &'static str)> {
    let tiles = [
        (rate(frames.fps), "fps"),
        (rate(frames.low_1_percent_fps), "1 % low"),
        (p50(frames.time), "p50"),
        (p99(frames.time), "p99"),
        (p50(frames.cpu_time), "CPU"),
        (p50(frames.gpu_time), "GPU"),
        (p50(frames.latency), "to the screen"),
        (p50(frames.display_interval), "on the screen"),
        (count(frames.dropped), "dropped"),
        (limits(frames), "limit"),
    ];
    tiles
        .into_iter()
        .filter(|(value, _)| value != "-")
        .collect()
}

pub fn line(frames: &Frames) -> String {
    let words = tiles(frames).into_iter().map(|(value, name)| match name {
        "limit" => value,
        "fps" | "dropped" | "to the screen" | "on the screen" => format!("{value} {name}"),
        _ => format!("{name} {value}"),
    });
    let line = Vec::from_iter(words).join(", ");
    if line.is_empty() {
        "none ended".into()
    } else {
        line
    }
}

pub(super) fn tables(snapshot: &Snapshot, rows: usize) -> [Table; 2] {
    let table = |title, is_shown: fn(&Frames) -> bool| {
        let windows = snapshot.processes.iter().flat_map(|process| {
            let shown = process.surfaces().filter(move |frames| is_shown(frames));
            shown.map(move |frames| (process, frames))
        });
        Table::of(title, rows, windows)
            .column("process", |(process, _)| super::label(process))
            .column(">surface", |(process, frames)| {
                count((process.surfaces().count() > 1).then_some(u64::from(frames.surface)))
            })
    };
    let rates = table("Frames (`gputrace why` explains the late ones)", |_| true)
        .column(">frames", |(_, frames)| frames.count.to_string())
        .column(">fps", |(_, frames)| rate(frames.fps))
        .column(">1 % low", |(_, frames)| rate(frames.low_1_percent_fps))
        .column(">p99 fps", |(_, frames)| rate(frames.p99_fps))
        .spread(">p50", |(_, frames)| frames.time)
        .column(">flips", |(_, frames)| count(frames.flips))
        .last_column("limit", |(_, frames)| limits(frames));
    let has_stages = |frames: &Frames| {
        frames.cpu_time.or(frames.gpu_time).is_some() || frames.displayed.is_some()
    };
    let stages = table("A frame's way to the screen", has_stages)
        .spread(">CPU p50", |(_, frames)| frames.cpu_time)
        .spread(">GPU p50", |(_, frames)| frames.gpu_time)
        .column(">shown", |(_, frames)| count(frames.displayed))
        .column(">dropped", |(_, frames)| count(frames.dropped))
        .spread(">to screen p50", |(_, frames)| frames.latency)
        .column(">on screen p50", |(_, frames)| p50(frames.display_interval))
        .last_column(">p99", |(_, frames)| p99(frames.display_interval));
    [rates, stages]
}
