//! Tables of scopes, their groups and programs' own counters, for `report` and `top`.

use gputrace_trace::units::{duration, percent};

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
            tables.push(times(
                &format!("{title} by exclusive time"),
                scopes.into_iter(),
                rows,
            ));
            continue;
        }
        tables.push(times(&title, scopes.iter(), rows));
        tables.push(states(&title, scopes, rows));
        if groups.len() > 1 {
            tables.push(times(
                &format!("{title} by group"),
                groups.into_iter(),
                rows,
            ));
        }
    }
    let counters = Vec::from_iter(
        snapshot
            .counters
            .iter()
            .filter(|counter| is_programs(counter)),
    );
    let processes = super::processes(snapshot);
    for counters in counters.chunk_by(|a, b| a.pid == b.pid) {
        let pid = counters[0].pid.unwrap_or(0);
        let title = format!(
            "Counters of {} ({pid})",
            processes
                .get(&pid)
                .map_or("[unknown]", |process| &process.name)
        );
        tables.push(counter_tree(title, counters, rows));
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

fn times<'a>(title: &str, scopes: impl Iterator<Item = &'a Scope> + Clone, rows: usize) -> Table {
    let framed = scopes.clone().find_map(|scope| scope.per_frame);
    let title = match framed {
        Some(PerFrame { frames: 1, .. }) => format!("{title}, in 1 frame"),
        Some(PerFrame { frames, .. }) => format!("{title}, per frame over {frames} frames"),
        None => title.into(),
    };
    let headings = [
        ">average",
        ">min",
        ">max",
        ">spike",
        ">exclusive",
        ">calls",
        ">per call",
        ">p99",
        ">longest",
        ">total",
        "name",
    ];
    let row = |scope: &Scope| {
        let each = scope.per_frame;
        let spike = each.and_then(|each| each.spike_percent);
        [
            duration(each.map(|each| each.average_ns)),
            duration(each.map(|each| each.min_ns)),
            duration(each.map(|each| each.max_ns)),
            spike.map_or("-".into(), |spike| format!("{spike:.0} %")),
            duration(each.map(|each| each.exclusive_ns).or(scope.exclusive_ns)),
            match (each, framed) {
                (Some(each), _) => format!("{:.2}", each.calls),
                (None, Some(_)) => "-".into(),
                (None, None) => scope.calls.to_string(),
            },
            duration(scope.per_call_ns),
            duration(scope.p99_ns),
            duration(scope.max_ns),
            duration(scope.total_ns),
            label(scope),
        ]
    };
    Table::new(title, &headings).rows(rows, scopes.map(row))
}

fn states(title: &str, scopes: &[Scope], rows: usize) -> Table {
    let headings = [
        ">on a CPU",
        ">runnable",
        ">blocked",
        ">GPU jobs",
        "counts",
        "name",
    ];
    let is_known =
        |scope: &&Scope| scope.cpu_ns.or(scope.gpu_ns).is_some() || !scope.counts.is_empty();
    let row = |scope: &Scope| {
        let counts = scope
            .counts
            .iter()
            .map(|(name, sum)| format!("{sum} {name}"));
        [
            duration(scope.cpu_ns),
            duration(scope.runnable_ns),
            duration(scope.blocked_ns),
            duration(scope.gpu_ns),
            Vec::from_iter(counts).join(", "),
            label(scope),
        ]
    };
    Table::new(format!("{title}, in all"), &headings)
        .rows(rows, scopes.iter().filter(is_known).map(row))
}

/// `a/b/c` is indented under `a` and `b`.
fn counter_tree(title: String, counters: &[&Counter], rows: usize) -> Table {
    let mut sorted = counters.to_vec();
    sorted.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    let (mut lines, mut shown) = (Vec::new(), Vec::new());
    for counter in sorted {
        let path = Vec::from_iter(counter.name.splitn(8, '/'));
        let shared = path.iter().zip(&shown).take_while(|(a, b)| a == b).count();
        for (depth, part) in path.iter().enumerate().skip(shared.min(path.len() - 1)) {
            let mut line: [String; 8] = Default::default();
            if depth + 1 == path.len() {
                line = counter_row(counter);
            }
            line[0] = format!("{}{part}", "  ".repeat(depth));
            lines.push(line);
        }
        shown = path;
    }
    let headings = [
        "name", ">last", ">mean", ">min", ">max", ">limit", ">used", "history",
    ];
    Table::new(title, &headings).rows(rows.saturating_mul(2), lines)
}

fn counter_row(counter: &Counter) -> [String; 8] {
    let (low, high) = (counter.min.min(0.0), counter.max);
    let spark = |points: &[(u64, f64)]| {
        let peak = points.iter().map(|point| point.1).fold(low, f64::max);
        SPARKS[(((peak - low) / (high - low) * 8.0) as usize).min(7)]
    };
    let step = counter.history.len().div_ceil(SPARK_WIDTH);
    [
        String::new(),
        reading(counter, counter.last),
        reading(counter, counter.mean),
        reading(counter, counter.min),
        reading(counter, counter.max),
        (counter.limit).map_or("-".into(), |limit| reading(counter, limit)),
        percent(counter.limit.map(|limit| 100.0 * counter.last / limit)),
        counter.history.chunks(step).map(spark).collect(),
    ]
}
