//! Counters over time, thinned so that their peaks and dips stay.

use std::sync::Arc;

use gputrace_trace::{Counter, CounterTrack, Owner, Pid, Time};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{microseconds, plain};

const MAX_PLOTS: usize = 96;
const MAX_POINTS: usize = 2000;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Plot {
    name: String,
    owner: String,
    unit: String,
    points: Vec<(u64, f64)>,
}

impl Plot {
    pub fn new(name: &str, owner: &str, unit: &str, points: Vec<(u64, f64)>) -> Self {
        Self {
            name: plain(name),
            owner: plain(owner),
            unit: plain(unit),
            points,
        }
    }

    /// Keeps the lowest and the highest value in each of some equal stretches of time.
    fn thin(&mut self) {
        let points = &mut self.points;
        points.sort_by_key(|point| point.0);
        let (first, last) = (points[0].0, points[points.len() - 1].0);
        let step = (last - first) / (MAX_POINTS as u64 / 4) + 1;
        let stretches = points.chunk_by(|a, b| (a.0 - first) / step == (b.0 - first) / step);
        let extremes = stretches.flat_map(|stretch| {
            let order = |a: &&(u64, f64), b: &&(u64, f64)| a.1.total_cmp(&b.1);
            [stretch.iter().min_by(order), stretch.iter().max_by(order)]
        });
        *points = extremes.flatten().copied().collect();
    }
}

#[derive(Default)]
pub struct Counters {
    plots: FxHashMap<Arc<CounterTrack>, Plot>,
    has_more: bool,
}

impl Counters {
    /// A thread's counters are left to their table.
    pub fn add(&mut self, counter: &Counter, origin: Time, pids: &[Pid]) {
        let track = &counter.track;
        if !self.plots.contains_key(track) {
            let owner = match &track.owner {
                Owner::System => String::new(),
                Owner::Device(device) => device.bus_id.clone(),
                Owner::Process(pid) if pids.is_empty() || pids.contains(pid) => {
                    format!("pid {pid}")
                }
                _ => return,
            };
            if self.plots.len() == MAX_PLOTS {
                self.has_more = true;
                return;
            }
            let plot = Plot::new(&track.name, &owner, &track.unit, Vec::new());
            self.plots.insert(track.clone(), plot);
        }
        if let Some(plot) = (self.plots.get_mut(track)).filter(|_| counter.value.is_finite()) {
            (plot.points).push((microseconds(counter.time, origin), counter.value));
            if plot.points.len() > MAX_POINTS {
                plot.thin();
            }
        }
    }

    pub fn finish(self, notes: &mut Vec<String>) -> Vec<Plot> {
        if self.has_more {
            notes.push(format!("Only the first {MAX_PLOTS} counters are plotted."));
        }
        let mut plots: Vec<_> = self.plots.into_values().collect();
        plots.retain(|plot| !plot.points.is_empty());
        plots.sort_by(|a, b| (&a.owner, &a.name).cmp(&(&b.owner, &b.name)));
        for plot in &mut plots {
            plot.points.sort_by_key(|point| point.0);
        }
        plots
    }
}
