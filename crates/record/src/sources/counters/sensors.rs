//! Each GPU's sensors, PMU and OA unit, on a thread of its own that nothing waits long for.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use gputrace_counters::SampleType;
use gputrace_counters::oa::report::Statistics;
use gputrace_trace::{Item, Loss, LossClass, Nanos, Owner, Time, lock};

use crate::kernel::{Unavailable, clock, run_queue};
use crate::pipeline::{Feed, wake_gently};
use crate::process::nice;
use crate::sensors::Sampler;
use crate::sources::{Probe, Probed, Role, Running, Source, Start};

pub const SOURCE: Source = Source {
    name: "sensors",
    summary: "GPU load, clocks, power, memory and more, as --counters chooses",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

/// How long the end of a recording waits for a sensor.
const PATIENCE: Duration = Duration::from_millis(500);
/// The OA stream is emptied at least this often, whatever the interval.
const LONGEST_STREAM_WAIT: Nanos = Nanos::secs(10);
/// From this interval on, a tenth of a busy CPU is ample. With any less, the thread could be kept
/// waiting for long while it holds a lock of the driver's.
const RELAXED_INTERVAL: Nanos = Nanos::millis(50);
const NICER_BY: i32 = 10;

struct Sensors {
    unstarted: Vec<Sampler>,
    interval_ns: Nanos,
    pollers: Vec<Handle>,
}

struct Handle {
    card: String,
    /// The first message begins the polling, and closing the channel ends it.
    control: Option<Sender<()>>,
    /// Closed by the thread's end.
    ended: Receiver<()>,
    stuck: bool,
    notes: Arc<Mutex<Vec<String>>>,
}

fn probe(probe: &mut Probe) -> Probed {
    let interval_ns = probe.settings.counters.interval_ns();
    let read_here = probe
        .counters
        .iter()
        .filter(|s| s.has(SampleType::Polled) || s.has(SampleType::Streamed));
    let unstarted: Vec<_> = read_here
        .filter_map(|s| Sampler::new(s.clone(), interval_ns))
        .collect();
    if unstarted.is_empty() {
        return Err(Unavailable::absent(
            "no GPU here has a sensor among the chosen counters",
            "`gputrace counters list` shows what there is",
        ));
    }
    Ok(Box::new(Sensors {
        unstarted,
        interval_ns,
        pollers: Vec::new(),
    }))
}

impl Running for Sensors {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        for mut sampler in self.unstarted.drain(..) {
            sampler.gives_way = true;
            let ((control, commands), (alive, ended)) = (mpsc::channel(), mpsc::channel());
            let handle = Handle {
                card: sampler.device.card.clone(),
                control: Some(control),
                ended,
                stuck: false,
                notes: Arc::default(),
            };
            let poller = Poller {
                owner: Owner::Device(Arc::new((&sampler.device).into())),
                sampler,
                feed: start.feed.clone(),
                reported: Statistics::default(),
                previous_ns: Time::ZERO,
                notes: handle.notes.clone(),
            };
            let interval_ns = self.interval_ns;
            std::thread::Builder::new()
                .name("sensors".into())
                .spawn(move || {
                    let _alive = alive;
                    wake_gently();
                    if interval_ns >= RELAXED_INTERVAL {
                        nice(NICER_BY);
                    }
                    poller.run(&commands, interval_ns);
                })?;
            self.pollers.push(handle);
        }
        Ok(())
    }

    fn begin(&mut self) {
        for control in self.pollers.iter().flat_map(|poller| &poller.control) {
            let _ = control.send(());
        }
    }

    fn stop(&mut self) {
        self.pollers
            .iter_mut()
            .for_each(|poller| poller.control = None);
        let deadline = Instant::now() + PATIENCE;
        for poller in &mut self.pollers {
            let left = deadline.saturating_duration_since(Instant::now());
            poller.stuck = poller.ended.recv_timeout(left) == Err(RecvTimeoutError::Timeout);
        }
    }

    fn stats(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for poller in &self.pollers {
            let mut notes = lock(&poller.notes).clone();
            notes.extend(
                poller
                    .stuck
                    .then(|| "a sensor does not answer, so its GPU's counters stop early".into()),
            );
            lines.extend(notes.iter().map(|note| format!("{}: {note}", poller.card)));
        }
        lines
    }
}

struct Poller {
    sampler: Sampler,
    owner: Owner,
    feed: Feed,
    reported: Statistics,
    previous_ns: Time,
    notes: Arc<Mutex<Vec<String>>>,
}

impl Poller {
    fn run(mut self, commands: &Receiver<()>, mut interval_ns: Nanos) {
        if commands.recv().is_err() {
            return;
        }
        if self.sampler.evaluator.selection.has(SampleType::Streamed) {
            interval_ns = interval_ns.min(LONGEST_STREAM_WAIT);
        }
        let start = clock::now();
        loop {
            self.poll(false);
            // Readings that a slow sensor has made us miss are skipped.
            let wait = interval_ns - (clock::now() - start) % interval_ns;
            if commands.recv_timeout(wait.into()) != Err(RecvTimeoutError::Timeout) {
                return self.poll(true);
            }
            run_queue::give_way(clock::now() + interval_ns / 2, None);
        }
    }

    /// The last poll comes after the end, so it keeps only what describes the time before.
    fn poll(&mut self, last: bool) {
        let now = clock::now();
        let mut readings = self.sampler.sample(now);
        readings.retain(|reading| !last || reading.time_ns < now);
        let mut items: Vec<_> = self
            .sampler
            .evaluator
            .items(&self.owner, readings)
            .collect();

        let statistics = self.sampler.oa_statistics;
        for (class, count) in [
            (
                LossClass::OaReports,
                statistics.reports_lost - self.reported.reports_lost,
            ),
            (LossClass::OaBuffers, statistics.gaps - self.reported.gaps),
        ] {
            if count > 0 {
                items.push(Item::Loss(Loss::new(class, count, self.previous_ns..now)));
            }
        }
        (self.reported, self.previous_ns) = (statistics, now);
        self.feed.send_items(LossClass::CounterValues, items);

        let problems = self
            .sampler
            .problems
            .iter()
            .map(|(problem, &count)| match count {
                1 => problem.clone(),
                _ => format!("{problem} ({count} times)"),
            });
        *lock(&self.notes) = problems.collect();
    }
}
