//! Prometheus's text format, and the server for it. Labels name GPUs, engines and classes of loss:
//! nothing that a process chooses, so their number is bounded.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use gputrace_analysis::summary;
use gputrace_trace::{Job, Nanos, lock};
use tokio::net::TcpListener;

use super::Watch;
use super::interval::Interval;

/// Some drivers name an engine after each queue. A GPU's further engines count as `other`.
const MAX_ENGINES: usize = 64;
/// The histograms' upper bounds.
const BUCKETS_US: [u64; 14] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
    5_000_000,
];

/// A counter, its metric, the factor to the base unit, and the help text.
#[rustfmt::skip]
const SENSORS: &[(&str, &str, f64, &str)] = &[
    ("gpu.asleep", "gpu_asleep", 1.0, "1 while the GPU is suspended, when its sensors are not read."),
    ("gpu.busy", "gpu_busy_ratio", 0.01, "The GPU's load, from 0 to 1."),
    ("gpu.clock", "gpu_clock_hertz", 1e6, "The shader clock."),
    ("gpu.memory.clock", "gpu_memory_clock_hertz", 1e6, "The memory clock."),
    ("gpu.power", "gpu_power_watts", 1.0, "The power drawn."),
    ("gpu.power.limit", "gpu_power_limit_watts", 1.0, "The power limit."),
    ("gpu.temperature", "gpu_temperature_celsius", 1.0, "The GPU's temperature."),
    ("gpu.throttled", "gpu_throttled", 1.0, "1 while a limit holds the clock down."),
    ("gpu.memory.used", "gpu_memory_used_bytes", 1.0, "VRAM in use."),
    ("gpu.memory.total", "gpu_memory_size_bytes", 1.0, "VRAM in all."),
    ("gpu.gtt.used", "gpu_gtt_used_bytes", 1.0, "System memory in use by the GPU."),
];

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Totals>>);

#[derive(Default)]
struct Totals {
    latest: Interval,
    /// By device, then by name.
    engines: BTreeMap<String, BTreeMap<String, Engine>>,
}

#[derive(Default)]
struct Engine {
    busy_ns: Nanos,
    /// `None` without tracing.
    jobs: Option<u64>,
    failed_jobs: Option<u64>,
    /// Queue times, and run times.
    times: [Histogram; 2],
}

#[derive(Default)]
struct Histogram {
    counts: [u64; BUCKETS_US.len() + 1],
    seconds: f64,
}

/// Serves until the watch ends. Requests wait for the first interval, rather than see nothing.
pub async fn serve(listener: TcpListener, metrics: Metrics, watch: &mut Watch) -> Result<()> {
    let shared = metrics.clone();
    let page = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], shared.text());
    let routes = axum::Router::new()
        .route("/metrics", get(page))
        .route("/", get("gputrace serves its metrics at /metrics\n"));
    let mut server = Some(axum::serve(listener, routes));
    while let Some(interval) = watch.next().await? {
        metrics.add(interval);
        server.take().map(|s| tokio::spawn(s.into_future()));
    }
    Ok(())
}

impl Metrics {
    pub fn observe(&self, job: &Job) {
        let mut totals = self.totals();
        let engine = totals.engine(&job.engine.device.bus_id, &job.engine.name);
        for (histogram, ns) in engine.times.iter_mut().zip(summary::queue_and_run_ns(job)) {
            let Some(ns) = ns else { continue };
            histogram.counts[BUCKETS_US.partition_point(|&us| Nanos::micros(us) < ns)] += 1;
            histogram.seconds += ns.as_secs();
        }
    }

    fn add(&self, interval: Interval) {
        let mut totals = self.totals();
        for part in &interval.summary.engines {
            let engine = totals.engine(&part.device, &part.name);
            let add = |sum: Option<u64>, n: Option<u64>| n.map(|n| n + sum.unwrap_or(0)).or(sum);
            engine.busy_ns += part.busy_ns.unwrap_or(Nanos::ZERO);
            engine.jobs = add(engine.jobs, part.jobs);
            engine.failed_jobs = add(engine.failed_jobs, part.failed_jobs);
        }
        totals.latest = interval;
    }

    fn text(&self) -> String {
        let (totals, mut page) = (self.totals(), Page::default());
        totals.write_devices(&mut page);
        totals.write_engines(&mut page);
        let latest = &totals.latest;
        page.family(
            "tracing",
            "gauge",
            "1 if jobs are traced, 0 if only fdinfo is read.",
        );
        page.sample("", &[], u8::from(latest.traced));
        page.family(
            "hidden_processes",
            "gauge",
            "Processes whose fdinfo is closed to gputrace.",
        );
        page.sample("", &[], latest.hidden_processes);
        page.family("lost_events_total", "counter", "Events that tracing lost.");
        // A series that begins above zero would hide its first rise.
        let mut lost = BTreeMap::from_iter(latest.traced.then_some(("jobs", 0)));
        lost.extend(latest.lost_so_far.iter().map(|(class, &n)| (&**class, n)));
        for (class, count) in lost {
            page.sample("", &[("class", class)], count);
        }
        page.text
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        lock(&self.0)
    }
}

impl Totals {
    fn engine(&mut self, device: &str, name: &str) -> &mut Engine {
        let engines = self.engines.entry(device.into()).or_default();
        let fits = engines.len() < MAX_ENGINES || engines.contains_key(name);
        let name = if fits { name } else { "other" };
        engines.entry(name.into()).or_default()
    }

    fn write_devices(&self, page: &mut Page) {
        let devices = &self.latest.summary.devices;
        page.family(
            "gpu_info",
            "gauge",
            "Always 1; the labels describe the GPU.",
        );
        for gpu in devices {
            let labels = [
                ("device", &gpu.bus_id),
                ("name", &gpu.name),
                ("driver", &gpu.driver),
            ];
            page.sample("", &labels.map(|(label, value)| (label, &**value)), 1);
        }
        for &(counter, metric, factor, help) in SENSORS {
            page.family(metric, "gauge", help);
            for gpu in devices {
                if let Some(value) = gpu.counters.get(counter).filter(|v| v.is_finite()) {
                    page.sample("", &[("device", &gpu.bus_id)], value * factor);
                }
            }
        }
    }

    fn write_engines(&self, page: &mut Page) {
        let engines: Vec<_> = (self.engines.iter())
            .flat_map(|(device, engines)| engines.iter().map(move |engine| (device, engine)))
            .map(|(device, (name, engine))| ([("device", &**device), ("engine", &**name)], engine))
            .collect();
        let mut counter = |name, help, value: fn(&Engine) -> Option<f64>| {
            page.family(name, "counter", help);
            for (labels, engine) in &engines {
                if let Some(value) = value(engine) {
                    page.sample("", labels, value);
                }
            }
        };
        counter(
            "engine_busy_seconds_total",
            "Time in which the engine ran a job.",
            |engine| Some(engine.busy_ns.as_secs()),
        );
        counter("jobs_total", "Jobs that ended.", |engine| {
            Some(engine.jobs? as f64)
        });
        counter(
            "failed_jobs_total",
            "Jobs that ended in an error.",
            |engine| Some(engine.failed_jobs? as f64),
        );
        let histograms = [
            (
                "job_queue_seconds",
                "From a job's submission to its estimated start.",
            ),
            (
                "job_run_seconds",
                "From a job's estimated start to its finish.",
            ),
        ];
        for (index, (name, help)) in histograms.into_iter().enumerate() {
            page.family(name, "histogram", help);
            for (labels, engine) in engines.iter().filter(|(_, e)| e.jobs.is_some()) {
                engine.times[index].write(labels, page);
            }
        }
    }
}

impl Histogram {
    fn write(&self, labels: &[(&str, &str)], page: &mut Page) {
        let bounds = BUCKETS_US.iter().map(|&us| (us as f64 / 1e6).to_string());
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(self.counts) {
            total += count;
            page.sample("_bucket", &[labels, &[("le", &bound)]].concat(), total);
        }
        page.sample("_sum", labels, self.seconds);
        page.sample("_count", labels, total);
    }
}

#[derive(Default)]
struct Page {
    text: String,
    name: &'static str,
    /// Held back until the family has a sample.
    heading: String,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.name = name;
        self.heading = format!("# HELP gputrace_{name} {help}\n# TYPE gputrace_{name} {kind}\n");
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let label = |(name, value): &(&str, &str)| {
            let value = gputrace_trace::text::printable(value).replace('\\', r"\\");
            format!(r#"{name}="{}""#, value.replace('"', r#"\""#))
        };
        let labels = match Vec::from_iter(labels.iter().map(label)).join(",") {
            none if none.is_empty() => none,
            labels => format!("{{{labels}}}"),
        };
        let (heading, name) = (std::mem::take(&mut self.heading), self.name);
        let _ = writeln!(
            self.text,
            "{heading}gputrace_{name}{suffix}{labels} {value}"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn engines_past_the_limit_share_one_label_and_no_time_is_lost() {
        let metrics = Metrics::default();
        for queue in 0..1000 {
            let mut interval = Interval::default();
            interval.summary.engines.push(summary::snapshot::Engine {
                name: format!("queue{queue}"),
                busy_ns: Some(Nanos::secs(1)),
                ..Default::default()
            });
            metrics.add(interval);
        }
        let text = metrics.text();
        assert_eq!(text.matches("engine=").count(), 65);
        assert!(text.contains("engine=\"other\"} 936\n"), "{text}");
    }
}
