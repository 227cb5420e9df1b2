//! A row for each frame, as PresentMon and MangoHud write them. `docs/frames.md` defines the columns.

use std::collections::BTreeMap;
use std::io::{self, Write};

use gputrace_trace::text::printable;
use gputrace_trace::{Device, FrameApi, Item, Nanos, Owner, Presented, ProcessKey, Tasks, Time};
use serde_json::{Value, json};

use super::csv::write_rows;
use crate::summary::{Options, Snapshot, name_or_unknown};

const PRESENTMON_COLUMNS: &str = "Application ProcessID SwapChainAddress PresentRuntime TimeInQPC \
    MsBetweenPresents MsBetweenDisplayChange MsInPresentAPI MsRenderPresentLatency MsUntilDisplayed \
    CPUStartQPC MsBetweenAppStart MsCPUBusy MsCPUWait MsGPULatency MsGPUTime MsGPUBusy MsGPUWait \
    MsAnimationError Frame Dropped DisplayTiming";
/// Windows's performance counter usually runs at 10 MHz.
const QPC: Nanos = Nanos(100);

const MANGOHUD_COLUMNS: &str = "fps,frametime,cpu_load,cpu_power,gpu_load,cpu_temp,gpu_temp,gpu_core_clock,\
    gpu_mem_clock,gpu_vram_used,gpu_power,ram_used,swap_used,process_rss,cpu_mhz,elapsed";
const SENSORS: [&str; 6] = [
    "gpu.busy",
    "gpu.temperature",
    "gpu.clock",
    "gpu.memory.clock",
    "gpu.memory.used",
    "gpu.power",
];

/// A GPU's readings of each of [`SENSORS`], by time.
type Readings = [BTreeMap<Time, f64>; 6];

/// Holds every chosen frame, since late ones come out of order and the main window shows only at the end.
#[derive(Default)]
pub struct FrameLog {
    options: Options,
    origin: Time,
    tasks: Tasks,
    names: BTreeMap<ProcessKey, String>,
    frames: Vec<(ProcessKey, Presented)>,
    readings: BTreeMap<Device, Readings>,
}

impl FrameLog {
    pub fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn add(&mut self, item: &Item) {
        self.tasks.add(item);
        if let Item::Session(session) = item {
            self.origin = session.start;
        } else if let Item::Span(span) = item
            && let Some(frame) = Presented::of(span)
            && frame.api != FrameApi::Timer
            && self.options.wants_frame(&frame, self.origin)
        {
            let key = self.tasks.key(frame.thread.pid, frame.end);
            (self.names.entry(key)).or_insert_with(|| name_or_unknown(self.tasks.name_of(key)));
            self.frames.push((key, frame));
        } else if let Item::Counter(counter) = item
            && let Owner::Device(device) = &counter.track.owner
            && let Some(sensor) = SENSORS
                .iter()
                .position(|name| *name == &*counter.track.name)
        {
            self.readings.entry((**device).clone()).or_default()[sensor]
                .insert(counter.time, counter.value);
        }
    }

    pub fn write_presentmon(mut self, output: &mut dyn Write) -> io::Result<()> {
        self.frames.sort_by_key(|(_, frame)| frame.end);
        // When the program began the last frame of each window that was shown.
        let mut last_shown = BTreeMap::new();
        let rows = self.frames.iter().map(|(key, frame)| {
            let previous = (frame.displayed())
                .and_then(|_| last_shown.insert((*key, frame.surface), frame.work_start())?);
            presentmon_row(&self.names[key], frame, previous)
        });
        write_rows(PRESENTMON_COLUMNS, rows, output)
    }

    /// The log holds one window, so it is the one with the most frames. Its readers take numbers
    /// only, and MangoHud itself writes 0 for what it does not know.
    pub fn write_mangohud(mut self, snapshot: &Snapshot, output: &mut dyn Write) -> io::Result<()> {
        self.frames
            .sort_by_key(|(key, frame)| (*key, frame.surface, frame.end));
        let windows = self
            .frames
            .chunk_by(|a, b| (a.0, a.1.surface) == (b.0, b.1.surface));
        let frames = windows
            .max_by_key(|frames| frames.len())
            .unwrap_or_default();
        let gpu = snapshot.devices.iter().max_by_key(|device| device.busy_ns);
        let readings = (self.readings.iter())
            .find(|(device, _)| Some(&device.bus_id) == gpu.map(|gpu| &gpu.bus_id));
        // Its readers split at commas and know no quotes.
        let plain = |text: &str| {
            printable(text)
                .replace([',', '"'], " ")
                .trim_start_matches(['=', '+', '-', '@', ' '])
                .to_owned()
        };
        let [name, driver] = gpu
            .map_or(["", ""], |gpu| [&gpu.name, &gpu.driver])
            .map(plain);
        writeln!(output, "os,cpu,gpu,ram,kernel,driver,cpuscheduler")?;
        writeln!(
            output,
            "Linux,,{name},0,{},{driver},",
            plain(&snapshot.kernel)
        )?;
        writeln!(output, "{MANGOHUD_COLUMNS}")?;
        let start = frames.first().map_or(Time::ZERO, |(_, frame)| frame.start);
        for (_, frame) in frames
            .iter()
            .filter(|(_, frame)| frame.duration() > Nanos::ZERO)
        {
            let latest =
                |values: &BTreeMap<Time, f64>| Some(*values.range(..=frame.end).next_back()?.1);
            let sensors = readings.map_or([0.0; 6], |(_, all)| {
                all.each_ref().map(|values| latest(values).unwrap_or(0.0))
            });
            let [load, temperature, clock, memory_clock, bytes, power] = sensors;
            let (ms, gibibytes) = (frame.duration().as_ms(), bytes / f64::from(1 << 30));
            writeln!(
                output,
                "{:.3},{ms:.4},0,0,{load:.0},0,{temperature:.0},{clock:.0},{memory_clock:.0},{gibibytes:.3},{power:.0},0,0,0,0,{}",
                1e3 / ms,
                frame.end - start
            )?;
        }
        Ok(())
    }
}

/// `previous_start` is when work began on the last frame that was shown before it.
fn presentmon_row(process: &str, frame: &Presented, previous_start: Option<Time>) -> Value {
    let known = |value: Option<Value>| value.unwrap_or("NA".into());
    let ms = |ns: Option<i128>| known(ns.map(|ns| ((ns as f64 / 100.0).round() / 1e4).into()));
    let time = |ns: Option<Nanos>| ms(ns.map(|ns| ns.0.into()));
    let between = |from: Time, to: Time| i128::from(to.0) - i128::from(from.0);
    let (start, gpu) = (frame.work_start(), frame.gpu);
    let animation_error =
        || Some(between(previous_start?, start?) - i128::from(frame.display_interval_ns()?.0));
    json!({
        "Application": process,
        "ProcessID": frame.thread.pid,
        "SwapChainAddress": format!("{:#x}", frame.surface),
        "PresentRuntime": frame.api.name(),
        "TimeInQPC": frame.end.0 / QPC.0,
        "MsBetweenPresents": time((!frame.cut).then(|| frame.duration())),
        "MsBetweenDisplayChange": time(frame.display_interval_ns()),
        "MsInPresentAPI": time(frame.present_ns()),
        "MsRenderPresentLatency": ms(gpu.map(|gpu| between(frame.end, gpu.end))),
        "MsUntilDisplayed": time(frame.latency_ns()),
        "CPUStartQPC": known(start.map(|start| (start.0 / QPC.0).into())),
        "MsBetweenAppStart": time(frame.cpu_ns().zip(frame.present_ns()).map(|(busy, wait)| busy + wait)),
        "MsCPUBusy": time(frame.cpu_ns()),
        "MsCPUWait": time(frame.present_ns()),
        "MsGPULatency": time(gpu.zip(start).map(|(gpu, start)| gpu.start - start)),
        "MsGPUTime": time(gpu.map(|gpu| gpu.end - gpu.start)),
        "MsGPUBusy": time(gpu.map(|gpu| gpu.busy_ns)),
        "MsGPUWait": time(gpu.map(|gpu| (gpu.end - gpu.start) - gpu.busy_ns)),
        "MsAnimationError": ms(animation_error()),
        "Frame": frame.index,
        "Dropped": known(frame.fate.map(|_| u8::from(frame.is_dropped()).into())),
        "DisplayTiming": known(frame.fate.map(|fate| fate.timing().into())),
    })
}
