//! Tables of scopes, their groups and programs' own counters, for `report` and `top`.

use gputrace_trace::units::{duration, percent};
use gputrace_trace::{Nanos, Pid};

use super::table::Table;
use super::text::reading;
use crate::summary::Snapshot;
use crate::summary::snapshot::{Counter, PerFrame, Scope};

const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_WIDTH: usize = 24;

/// `rows` limits each table.
pub fn tables(snapshot: &Snapshot, rows: usize) -> Vec<Table> {
    let mut tables = Vec::new();
    for scopes in (snapshot.scopes).chunk_by(|a, b| (a.pid, &a.kind) == (b.pid, &b.kind)) {
        let first = &scopes[0];
        let is_python =
            (scopes.iter()).all(|scope| scope.group.as_deref() == Some(crate::import::PYTHON));
        let noun = match &*first.kind {
            "function" if is_python => "Python functions",
            "function" => "Probed functions",
            "api" => "API calls",
            "gpu.scope" => "GPU scopes",
            "span" => "Spans",
            _ => "Scopes",
        };
        let title = format!("{noun} of {} ({})", first.process, first.pid);
        let groups = snapshot.groups.iter();
        let groups =
            Vec::from_iter(groups.filter(|g| (g.pid, &g.kind) == (first.pid, &first.kind)));
        if is_python {
            // Their totals would list only the functions around the main loop.
            let mut scopes = Vec::from_iter(scopes);
            scopes.sort_by_key(|scope| std::cmp::Reverse(scope.exclusive_ns));
            tables.push(times(&format!("{title} by exclusive time"), scopes, rows));
            continue;
        }
        tables.push(times(&title, scopes.iter().collect(), rows));
        tables.push(states(&title, scopes, rows));
        if groups.len() > 1 {
            tables.push(times(&format!("{title} by group"), groups, rows));
        }
    }
    let counters = Vec::from_iter(snapshot.counters.iter().filter(|own| is_programs(own)));
    for counters in counters.chunk_by(|a, b| a.key() == b.key()) {
        let (pid, process) = (counters[0].pid.unwrap_or(Pid::NONE), &counters[0].process);
        let name = process.as_ref().and_then(|(_, name)| name.as_deref());
        let title = format!("Counters of {} ({pid})", name.unwrap_or("[unknown]"));
        tables.push(counter_tree(&title, counters, rows));
    }
    tables
}

/// Whether a program set it, through the SDK or a marker.
pub fn is_programs(counter: &Counter) -> bool {
    !counter.history.is_empty()
}

fn label(scope: &Scope) -> String {
    let parts = match scope.name {
        Some(_) => [&scope.group, &scope.name],
        None => [&scope.category, &scope.group],
    };
    let name = Vec::from_iter(parts.into_iter().flatten().cloned()).join(": ");
    match scope.cut_calls {
        0 => name,
        cut => format!("{name} ({cut} cut)"),
    }
}

fn times(title: &str, scopes: Vec<&Scope>, rows: usize) -> Table {
    let framed = scopes.iter().find_map(|scope| scope.per_frame);
    let title = match framed {
        Some(PerFrame { frames: 1, .. }) => format!("{title}, in 1 frame"),
        Some(PerFrame { frames, .. }) => format!("{title}, per frame over {frames} frames"),
        None => title.into(),
    };
    let per_frame =
        |ns: fn(PerFrame) -> Nanos| move |scope: &Scope| duration(scope.per_frame.map(ns));
    Table::of(&title, rows, scopes)
        .column(">average", per_frame(|each| each.average_ns))
        .column(">min", per_frame(|each| each.min_ns))
        .column(">max", per_frame(|each| each.max_ns))
        .column(">spike", |scope| {
            let spike = scope.per_frame.and_then(|each| each.spike_percent);
            spike.map_or("-".into(), |spike| format!("{spike:.0} %"))
        })
        .column(">exclusive", |scope| {
            duration((scope.per_frame.map(|each| each.exclusive_ns)).or(scope.exclusive_ns))
        })
        .column(">calls", |scope| match (scope.per_frame, framed) {
            (Some(each), _) => format!("{:.2}", each.calls),
            (None, Some(_)) => "-".into(),
            (None, None) => scope.calls.to_string(),
        })
        .column(">per call", |scope| duration(scope.per_call_ns))
        .column(">p99", |scope| duration(scope.p99_ns))
        .column(">longest", |scope| duration(scope.max_ns))
        .column(">total", |scope| duration(scope.total_ns))
        .last_column("name", label)
}

fn states(title: &str, scopes: &[Scope], rows: usize) -> Table {
    let known = (scopes.iter())
        .filter(|scope| scope.cpu_ns.or(scope.gpu_ns).is_some() || !scope.counts.is_empty());
    Table::of(&format!("{title}, in all"), rows, known)
        .column(">on a CPU", |scope| duration(scope.cpu_ns))
        .column(">runnable", |scope| duration(scope.runnable_ns))
        .column(">blocked", |scope| duration(scope.blocked_ns))
        .column(">GPU jobs", |scope| duration(scope.gpu_ns))
        .column("counts", |scope| {
            let counts = scope.counts.iter();
            Vec::from_iter(counts.map(|(name, sum)| format!("{sum} {name}"))).join(", ")
        })
        .last_column("name", label)
}

/// `a/b/c` is indented under `a` and `b`.
fn counter_tree(title: &str, counters: &[&Counter], rows: usize) -> Table {
    let mut sorted = counters.to_vec();
    sorted.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    let (mut lines, mut shown) = (Vec::new(), Vec::new());
    for counter in sorted {
        let path = Vec::from_iter(counter.name.splitn(8, '/'));
        let shared = path.iter().zip(&shown).take_while(|(a, b)| a == b).count();
        for (depth, part) in path.iter().enumerate().skip(shared.min(path.len() - 1)) {
            lines.push((depth, *part, (depth + 1 == path.len()).then_some(counter)));
        }
        shown = path;
    }
    let leaf = |cell: fn(&Counter) -> String| {
        move |(.., counter): (_, _, Option<_>)| counter.map_or(String::new(), cell)
    };
    Table::of(title, rows.saturating_mul(2), lines)
        .column("name", |(depth, part, _)| "  ".repeat(depth) + part)
        .column(">last", leaf(|counter| reading(counter, counter.last)))
        .column(">mean", leaf(|counter| reading(counter, counter.mean)))
        .column(">min", leaf(|counter| reading(counter, counter.min)))
        .column(">max", leaf(|counter| reading(counter, counter.max)))
        .column(">limit", leaf(limit))
        .column(">used", leaf(used))
        .last_column("history", leaf(history))
}

fn limit(counter: &Counter) -> String {
    (counter.limit).map_or("-".into(), |limit| reading(counter, limit))
}

fn used(counter: &Counter) -> String {
    percent(counter.limit.map(|limit| 100.0 * counter.last / limit))
}

fn history(counter: &Counter) -> String {
    let (low, high) = (counter.min.min(0.0), counter.max);
    let spark = |points: &[(Nanos, f64)]| {
        let peak = points.iter().map(|point| point.1).fold(low, f64::max);
        SPARKS[(((peak - low) / (high - low) * 8.0) as usize).min(7)]
    };
    let step = counter.history.len().div_ceil(SPARK_WIDTH);
    counter.history.chunks(step).map(spark).collect()
}
