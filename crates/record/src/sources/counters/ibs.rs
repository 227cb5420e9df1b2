//! AMD's instruction-based sampling, from a perf ring for each unit and CPU.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_counters::ibs::{Sample, Unit};
use gputrace_trace::{Loss, LossClass, Nanos, Time};
use nix::time::ClockId;
use perf_event_open_sys::bindings as sys;

use crate::event::Event;
use crate::kernel::{Unavailable, clock, perf};
use crate::pipeline::{PerfRings, Worker};
use crate::sensors::perf::Pmu;
use crate::sources::{Probe, Probed, Role, Running, Source, Start};

/// What [`Sample::parse`] expects in a record.
const SAMPLE_FIELDS: u64 = (sys::PERF_SAMPLE_IP
    | sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_ID
    | sys::PERF_SAMPLE_CPU
    | sys::PERF_SAMPLE_RAW) as u64;

pub const SOURCE: Source = Source {
    name: "ibs",
    summary: "AMD instruction samples: ibs:op[:PERIOD] and ibs:fetch[:PERIOD]",
    role: Role::OnRequest,
    max_arguments: 2,
    probe,
};

const DEFAULT_PERIOD: u64 = 1_000_000;
const PERIODS: std::ops::RangeInclusive<u64> = 4096..=1 << 40;
/// The hardware has no room for a period's low four bits.
const PERIOD_STEP: u64 = 16;
const RING_PAGES: usize = 128;
const TICK: Duration = Duration::from_millis(50);

struct Request {
    unit: Unit,
    pmu_type: u32,
    period: u64,
}

/// Of all processes on the machine.
#[derive(Clone, Copy, Default)]
struct Statistics {
    valid: u64,
    invalid: u64,
    lost: u64,
    throttled: u64,
}

struct Ibs {
    requests: Vec<Request>,
    recording: Arc<AtomicBool>,
    /// By request and CPU.
    rings: Option<Sender<((usize, u32), perf::Ring)>>,
    worker: Option<Worker<Vec<Statistics>>>,
    statistics: Vec<Statistics>,
}

fn probe(probe: &mut Probe) -> Probed {
    // Each unit has an `-e` of its own.
    let asked = probe
        .settings
        .requests
        .iter()
        .filter(|r| r.name == SOURCE.name && !r.is_off());
    let mut requests: Vec<Request> = Vec::new();
    for arguments in asked
        .map(|asked| &asked.arguments[..])
        .chain([probe.arguments])
    {
        let request = Request::parse(arguments)?;
        requests.retain(|earlier| earlier.unit != request.unit);
        requests.push(request);
    }
    Ok(Box::new(Ibs {
        requests,
        recording: Arc::default(),
        rings: None,
        worker: None,
        statistics: Vec::new(),
    }))
}

impl Request {
    fn parse(arguments: &[String]) -> Result<Self, Unavailable> {
        let name = arguments.first().map_or("op", String::as_str);
        let unit = Unit::ALL.into_iter().find(|unit| unit.name() == name);
        let unit = unit.ok_or_else(|| {
            Unavailable::new(format!("{name} is not a unit"), "use ibs:op or ibs:fetch")
        })?;
        let period = arguments
            .get(1)
            .map_or(Some(DEFAULT_PERIOD), |text| text.parse().ok());
        let period = period
            .filter(|period| PERIODS.contains(period))
            .ok_or_else(|| {
                let fix = format!(
                    "give a whole number from {} on, such as ibs:{name}:{DEFAULT_PERIOD}",
                    PERIODS.start()
                );
                Unavailable::new("the period is not usable", fix)
            })?;
        let pmu = Pmu::of_ibs(Path::new("/sys"), unit).ok_or_else(|| {
            Unavailable::absent(
                "this machine has no IBS",
                "it needs an AMD CPU, outside a virtual machine",
            )
        })?;
        Ok(Self {
            unit,
            pmu_type: pmu.pmu_type,
            period: period - period % PERIOD_STEP,
        })
    }

    /// IBS cannot follow one process or leave the kernel out, so samples are filtered later.
    fn open(&self, cpu: u32) -> std::io::Result<perf::Ring> {
        let mut attributes = sys::perf_event_attr {
            type_: self.pmu_type,
            sample_type: SAMPLE_FIELDS,
            // Samples come in an NMI, where the kernel cannot read CLOCK_BOOTTIME.
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.sample_period = self.period;
        attributes.set_use_clockid(1);
        perf::Ring::new(perf::open_on_cpu(attributes, cpu)?, RING_PAGES)
    }
}

impl Running for Ibs {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        let (sender, mut rings) = PerfRings::new();
        self.rings = Some(sender);
        for cpu in perf::online_cpus()? {
            self.cpu_online(start, cpu)?;
        }
        let units: Vec<_> = self.requests.iter().map(|request| request.unit).collect();
        let mut statistics = vec![Statistics::default(); self.requests.len()];
        let (producer, recording) = (start.feed.producer(), self.recording.clone());
        self.worker = Some(Worker::spawn("ibs", move |waiter| {
            let mut previous = clock::now();
            loop {
                let rings = rings.current(waiter)?;
                let running = waiter.wait(TICK);
                let (now, mut events) = (clock::now(), Vec::new());
                for (&(index, _), ring) in rings {
                    let (unit, statistics) = (units[index], &mut statistics[index]);
                    let records = ring.drain().filter(|_| recording.load(Relaxed));
                    events
                        .extend(records.filter_map(|r| statistics.decode(unit, &r, previous..now)));
                }
                let suspended_ns = suspended_ns();
                for event in &mut events {
                    if let Event::Instruction(sample) = event {
                        sample.time_ns += suspended_ns;
                    }
                }
                producer.send_or_lose(LossClass::IbsSamples, events, now);
                previous = now;
                if !running {
                    return Ok(statistics);
                }
            }
        })?);
        Ok(())
    }

    fn cpu_online(&mut self, _: &mut Start, cpu: u32) -> Result<()> {
        let rings = self.rings.as_ref().context("IBS has not started")?;
        for (index, request) in self.requests.iter().enumerate() {
            let failed = || format!("cannot open IBS on CPU {cpu}");
            rings.send(((index, cpu), request.open(cpu).with_context(failed)?))?;
        }
        Ok(())
    }

    fn begin(&mut self) {
        self.recording.store(true, Relaxed);
    }

    fn stop(&mut self) {
        let statistics = self.worker.take().map(|mut worker| worker.finish());
        self.statistics = statistics.and_then(Result::ok).unwrap_or_default();
    }

    fn stats(&self) -> Vec<String> {
        let line = |(request, counts): (&Request, &Statistics)| {
            format!(
                "{} every {}: {} samples on the whole machine, {} invalid, {} lost, throttled {} times",
                request.unit.name(),
                request.period,
                counts.valid + counts.invalid,
                counts.invalid,
                counts.lost,
                counts.throttled
            )
        };
        self.requests
            .iter()
            .zip(&self.statistics)
            .map(line)
            .collect()
    }
}

impl Statistics {
    fn decode(&mut self, unit: Unit, record: &perf::Record, span: Range<Time>) -> Option<Event> {
        match record.kind {
            sys::PERF_RECORD_SAMPLE => {
                let sample = Sample::parse(unit, record.body).ok();
                let sample = sample.filter(|sample| sample.registers.address().is_some());
                self.valid += u64::from(sample.is_some());
                self.invalid += u64::from(sample.is_none());
                sample.map(|sample| Event::Instruction(Box::new(sample)))
            }
            sys::PERF_RECORD_LOST => {
                let count = u64::from_ne_bytes(*record.body.last_chunk()?);
                self.lost += count;
                Some(Event::Loss(Loss::new(
                    LossClass::IbsSamples,
                    count,
                    span.start..span.end,
                )))
            }
            kind => {
                self.throttled += u64::from(kind == sys::PERF_RECORD_THROTTLE);
                None
            }
        }
    }
}

/// How far CLOCK_BOOTTIME is ahead of CLOCK_MONOTONIC. Being preempted between the two readings
/// can only add to the difference.
fn suspended_ns() -> Nanos {
    let difference = || {
        let monotonic = clock::read(ClockId::CLOCK_MONOTONIC);
        clock::now() - monotonic
    };
    difference().min(difference()).min(difference())
}
