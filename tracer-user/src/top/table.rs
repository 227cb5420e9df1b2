//! The process table and the sensor line as plain text, for the screen and for `--batch`.

use std::cmp::Ordering;

use gputrace_record::devices::power::Power;
use gputrace_trace::Nanos;
use gputrace_trace::text::shorten;
use gputrace_trace::units::{compact, short};
use unicode_truncate::{Alignment, UnicodeTruncateStr};

use super::view::{Gpu, Process};

const UNKNOWN: &str = "-";
const NOT_MEASURABLE: &str = "not measurable (KFD queues)";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Column {
    Pid,
    Name,
    Cpu,
    /// What the table is sorted by at first.
    #[default]
    Gpu,
    Fps,
    Latency,
    Dropped,
    Jobs,
    Queue,
    Run,
    Wait,
    Engines,
    Vram,
    Gtt,
}

impl Column {
    pub fn title(self) -> &'static str {
        match self {
            Self::Pid => "PID",
            Self::Name => "PROCESS",
            Self::Cpu => "CPU%",
            Self::Gpu => "GPU%",
            Self::Fps => "FPS",
            Self::Latency => "LAT",
            Self::Dropped => "DROP%",
            Self::Jobs => "JOB/s",
            Self::Queue => "QUEUE   p99",
            Self::Run => "RUN   p99",
            Self::Wait => "WAIT%",
            Self::Engines => "ENGINES",
            Self::Vram => "VRAM",
            Self::Gtt => "GTT",
        }
    }

    pub fn text(self, process: &Process) -> String {
        let pair = |[p50, p99]: [Nanos; 2]| format!("{} {:>5}", time(p50), time(p99));
        let text = match self {
            Self::Pid => Some(process.pid.to_string()),
            Self::Name => Some(process.name.clone()),
            Self::Cpu => process.cpu.map(number),
            Self::Gpu => process.gpu.map(number),
            Self::Fps => process.fps.map(number),
            Self::Latency => process.latency.map(time),
            Self::Dropped => process.dropped.map(number),
            Self::Jobs => process.jobs.map(number),
            Self::Queue => return process.queue.map_or("-     -".into(), pair),
            Self::Run => return process.run.map_or("-     -".into(), pair),
            Self::Wait => process.wait.map(number),
            Self::Engines => Some(engines(process)),
            Self::Vram => process.vram.map(size),
            Self::Gtt => process.gtt.map(size),
        };
        text.unwrap_or_else(|| UNKNOWN.into())
    }

    /// Names and ids ascend. Figures descend, and unknown ones come last.
    pub fn compare(self, left: &Process, right: &Process) -> Ordering {
        let figure = |column, process: &Process| {
            let figure = match column {
                Self::Pid | Self::Name => None,
                Self::Cpu => process.cpu,
                Self::Gpu | Self::Engines => process.gpu,
                Self::Fps => process.fps,
                Self::Latency => process.latency.map(|ns| ns.as_f64()),
                Self::Dropped => process.dropped,
                Self::Jobs => process.jobs,
                Self::Queue => process.queue.map(|[p50, _]| p50.as_f64()),
                Self::Run => process.run.map(|[p50, _]| p50.as_f64()),
                Self::Wait => process.wait,
                Self::Vram => process.vram.map(|bytes| bytes as f64),
                Self::Gtt => process.gtt.map(|bytes| bytes as f64),
            };
            figure.unwrap_or(-1.0)
        };
        let by = |column| figure(column, right).total_cmp(&figure(column, left));
        let order = match self {
            Self::Pid => Ordering::Equal,
            Self::Name => left.name.to_lowercase().cmp(&right.name.to_lowercase()),
            _ => (by(self).then(right.uses_gpu.cmp(&left.uses_gpu)))
                .then_with(|| by(Self::Vram))
                .then_with(|| by(Self::Cpu)),
        };
        order.then(left.pid.cmp(&right.pid))
    }

    fn is_about_jobs(self) -> bool {
        use Column::*;
        matches!(self, Gpu | Jobs | Queue | Run | Wait | Engines)
    }

    fn alignment(self) -> Alignment {
        match self {
            Self::Name | Self::Engines => Alignment::Left,
            _ => Alignment::Right,
        }
    }
}

/// The columns that fit, each with its width. Every cell includes the gap before it.
pub struct Table {
    columns: Vec<(Column, usize)>,
    gap: usize,
}

impl Table {
    pub fn new(width: usize, traced: bool, frame_columns: &[Column]) -> Self {
        use Column::*;
        let gap = 1 + usize::from(width >= 96) + usize::from(width >= 150);
        let name = (width / 7).clamp(12, 32);
        let mut columns = vec![(Pid, 7), (Name, name), (Cpu, 4), (Gpu, 4)];
        if traced {
            columns.extend([(Jobs, 5), (Queue, 11), (Run, 11), (Wait, 5)]);
        }
        columns.extend(frame_columns.iter().map(|&column| (column, 5)));
        columns.extend([(Engines, 18), (Vram, 5), (Gtt, 5)]);
        let used = |columns: &[(Column, usize)]| -> usize {
            columns.iter().map(|(_, width)| gap + width).sum()
        };
        for dispensable in [
            Engines, Gtt, Run, Jobs, Dropped, Wait, Queue, Latency, Vram, Fps,
        ] {
            if used(&columns) > width {
                columns.retain(|&(column, _)| column != dispensable);
            }
        }
        let spare = width.saturating_sub(used(&columns));
        let elastic = columns.iter().position(|&(column, _)| column == Engines);
        columns[elastic.unwrap_or(1)].1 += spare;
        Self { columns, gap }
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.columns.iter().map(|&(column, _)| column)
    }

    pub fn header(&self) -> Vec<(Column, String)> {
        let cell = |&(column, width): &(Column, usize)| self.cell(column, column.title(), width);
        self.columns.iter().map(cell).collect()
    }

    pub fn row(&self, process: &Process) -> Vec<(Column, String)> {
        let merged = |column: Column| process.not_measurable && column.is_about_jobs();
        let groups = self.columns.chunk_by(|a, b| merged(a.0) && merged(b.0));
        let cell = |group: &[(Column, usize)]| match group[0] {
            (column, _) if merged(column) => {
                let width: usize = group.iter().map(|(_, width)| self.gap + width).sum();
                self.cell(Column::Engines, NOT_MEASURABLE, width - self.gap)
            }
            (column, width) => self.cell(column, &column.text(process), width),
        };
        groups.map(cell).collect()
    }

    fn cell(&self, column: Column, text: &str, width: usize) -> (Column, String) {
        let text = fit(text, width, column.alignment());
        (column, " ".repeat(self.gap) + &text)
    }
}

/// Pads or shortens text to exactly `width` terminal cells.
pub fn fit(text: &str, width: usize, alignment: Alignment) -> String {
    shorten(text, width)
        .unicode_pad(width, alignment, true)
        .into()
}

/// The engines that the process used, the busiest first.
pub fn engines(process: &Process) -> String {
    let mut used: Vec<_> = process.engines.iter().filter(|e| e.1 > 0.0).collect();
    used.sort_by(|a, b| b.1.total_cmp(&a.1));
    let words = |(name, share): &(String, f64)| format!("{name} {}%", number(*share));
    used.into_iter().map(words).collect::<Vec<_>>().join("  ")
}

/// What the sensors say, or why they are not read.
pub fn sensors(gpu: &Gpu) -> Vec<String> {
    let whole = |name| gpu.counter(name).map(|value| format!("{value:.0}"));
    let limit = whole("gpu.power.limit").filter(|limit| limit != "0");
    let power = whole("gpu.power").map(|power| match limit {
        Some(limit) => format!("{power}/{limit} W"),
        None => format!("{power} W"),
    });
    let parts = [
        whole("gpu.clock").map(|clock| format!("{clock} MHz")),
        whole("gpu.memory.clock").map(|clock| format!("mem {clock} MHz")),
        power,
        whole("gpu.temperature").map(|degrees| format!("{degrees} °C")),
        (gpu.counter("gpu.throttled") > Some(0.0)).then(|| "throttled".into()),
    ];
    match gpu.power {
        Power::Awake => parts.into_iter().flatten().collect(),
        Power::Resting => vec!["idle".into()],
        Power::Asleep => vec!["asleep".into()],
    }
}

/// The memory in use: its kind, its share where the total is known, and the amount in words.
pub fn memory(gpu: &Gpu) -> Vec<(&'static str, Option<f64>, String)> {
    let pool = |label, used, total| {
        let used = gpu.counter(used)?;
        Some(match gpu.counter(total).filter(|&total| total > 0.0) {
            Some(total) => {
                let words = format!("{}/{}", size(used as u64), size(total as u64));
                (label, Some(100.0 * used / total), words)
            }
            None => (label, None, size(used as u64)),
        })
    };
    let vram = pool("VRAM", "gpu.memory.used", "gpu.memory.total");
    let gtt = pool("GTT", "gpu.gtt.used", "gpu.gtt.total");
    vram.into_iter().chain(gtt).collect()
}

/// At most four cells wide.
pub fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        ..9999.5 => short(value),
        _ => format!("{:.0}k", value / 1e3),
    }
}

/// At most five cells wide.
pub fn time(ns: Nanos) -> String {
    compact(ns.0, 1000.0, &["ns", "µs", "ms", "s"])
}

/// At most four cells wide, in powers of 1024.
pub fn size(bytes: u64) -> String {
    compact(bytes, 1024.0, &["B", "K", "M", "G", "T", "P", "E"])
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;
    use unicode_width::UnicodeWidthStr;

    use super::*;

    #[test]
    fn figures_keep_their_width_where_they_round_up() {
        let times = [0, 850_000, 999_600, 9_960_000, 1_200_000_000];
        assert_eq!(
            times.map(Nanos).map(time),
            ["0", "850µs", "1.0ms", "10ms", "1.2s"]
        );
        let sizes = [512, 1023 << 10, 557_494_272, 24 << 30];
        assert_eq!(sizes.map(size), ["512B", "1.0M", "532M", "24G"]);
        let numbers = [0.0, 0.01, 9.96, 9999.6];
        assert_eq!(numbers.map(number), ["0", "<0.1", "10", "10k"]);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn rows_line_up_whatever_the_name(
            name in "[a-z游戏é🎮]{0,40}", width in 40..250usize, traced: bool, not_measurable: bool
        ) {
            let process = Process { name, not_measurable, ..Process::default() };
            let table = Table::new(width, traced, &[Column::Fps, Column::Latency][..width % 3]);
            for cells in [table.header(), table.row(&process)] {
                prop_assert_eq!(cells.iter().map(|cell| cell.1.width()).sum::<usize>(), width);
            }
        }
    }
}
