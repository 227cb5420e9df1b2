//! Frame figures for people: the report's tables, `top`'s line and the page's tiles.

use gputrace_trace::units::{count, duration};

use super::table::Table;
use crate::summary::Snapshot;
use crate::summary::snapshot::{Frames, Percentiles};

/// A limit with a smaller share of the frames is not named.
const LEAST_PERCENT: f64 = 10.0;

fn rate(fps: Option<f64>) -> String {
    fps.map_or("-".into(), |fps| format!("{fps:.1}"))
}

fn spread(times: Option<Percentiles>) -> [String; 2] {
    [
        times.map(|times| times.p50_ns),
        times.map(|times| times.p99_ns),
    ]
    .map(duration)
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
    let ([p50, p99], median) = (spread(frames.time), |times| spread(times)[0].clone());
    let tiles = [
        (rate(frames.fps), "fps"),
        (rate(frames.low_1_percent_fps), "1 % low"),
        (p50, "p50"),
        (p99, "p99"),
        (median(frames.cpu_time), "CPU"),
        (median(frames.gpu_time), "GPU"),
        (median(frames.latency), "to the screen"),
        (median(frames.display_interval), "on the screen"),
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
    let series = || {
        snapshot.processes.iter().flat_map(|process| {
            let main = process.frames.iter();
            let is_alone = main.clone().all(|main| main.other_surfaces.is_empty());
            let all = main.flat_map(|main| std::iter::once(main).chain(&main.other_surfaces));
            all.map(move |frames| {
                let surface = count((!is_alone).then_some(u64::from(frames.surface)));
                (
                    format!("{} ({})", process.name, process.pid),
                    surface,
                    frames,
                )
            })
        })
    };
    let rates = series().map(|(process, surface, frames)| {
        let [p50, p99] = spread(frames.time);
        let [fps, low, p99_fps] = [frames.fps, frames.low_1_percent_fps, frames.p99_fps].map(rate);
        [
            process,
            surface,
            frames.count.to_string(),
            fps,
            low,
            p99_fps,
            p50,
            p99,
            count(frames.flips),
            limits(frames),
        ]
    });
    let has_stages = |frames: &Frames| {
        frames.cpu_time.or(frames.gpu_time).is_some() || frames.displayed.is_some()
    };
    let stages =
        series()
            .filter(|(_, _, frames)| has_stages(frames))
            .map(|(process, surface, frames)| {
                let [
                    [cpu, cpu_p99],
                    [gpu, gpu_p99],
                    [latency, latency_p99],
                    [interval, interval_p99],
                ] = [
                    frames.cpu_time,
                    frames.gpu_time,
                    frames.latency,
                    frames.display_interval,
                ]
                .map(spread);
                let (shown, dropped) = (count(frames.displayed), count(frames.dropped));
                [
                    process,
                    surface,
                    cpu,
                    cpu_p99,
                    gpu,
                    gpu_p99,
                    shown,
                    dropped,
                    latency,
                    latency_p99,
                    interval,
                    interval_p99,
                ]
            });
    let rate_headings = [
        "process", ">surface", ">frames", ">fps", ">1 % low", ">p99 fps", ">p50", ">p99", ">flips",
        "limit",
    ];
    let stage_headings = [
        "process",
        ">surface",
        ">CPU p50",
        ">p99",
        ">GPU p50",
        ">p99",
        ">shown",
        ">dropped",
        ">to screen p50",
        ">p99",
        ">on screen p50",
        ">p99",
    ];
    [
        Table::new(
            "Frames (`gputrace why` explains the late ones)",
            &rate_headings,
        )
        .rows(rows, rates),
        Table::new("A frame's way to the screen", &stage_headings).rows(rows, stages),
    ]
}
