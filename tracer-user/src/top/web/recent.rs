//! The last seconds, of the trace and of the sensors, and the page's view of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use gputrace_analysis::flight::{Excerpt, Window};
use gputrace_analysis::report::html::{self, Collector, Model, Plot};
use gputrace_analysis::summary::profile::Weight;
use gputrace_analysis::summary::{Options, Summary};
use gputrace_record::sensors::Catalogue;
use gputrace_trace::{Item, Nanos, Sink, Time, lock, units};

use super::stalls::{REACH, Stalls};
use crate::top::interval::Interval;

const SHOWN: Nanos = Nanos::secs(10);
const MAX_BYTES: usize = 32 << 20;
const ROWS: usize = 20;

#[derive(Clone, Default)]
pub struct Recent(Arc<Mutex<State>>);

struct State {
    trace: Window,
    /// Only with `-p`: among all processes, some window is always idle.
    stalls: Option<Stalls>,
    /// By counter.
    units: BTreeMap<String, String>,
    /// Each interval's time, and its readings by GPU and counter.
    readings: VecDeque<(Range<Time>, Readings)>,
    latest: Option<Interval>,
}

type Readings = Vec<((String, String), f64)>;

impl Default for State {
    fn default() -> Self {
        Self {
            trace: Window::new(SHOWN, MAX_BYTES),
            stalls: None,
            units: BTreeMap::new(),
            readings: VecDeque::new(),
            latest: None,
        }
    }
}

impl Recent {
    pub(in crate::top) fn restart(&self, catalogue: &Catalogue, is_narrowed: bool) {
        let units = (catalogue.counters()).map(|own| (own.name.clone(), own.unit.clone()));
        *self.state() = State {
            units: units.collect(),
            stalls: is_narrowed.then(Stalls::default),
            ..State::default()
        };
    }

    pub(in crate::top) fn trace<T>(&self, action: impl FnOnce(&mut Window) -> T) -> T {
        action(&mut self.state().trace)
    }

    pub(in crate::top) fn item(&self, item: Item) -> Result<()> {
        let mut state = self.state();
        state.stalls.iter_mut().for_each(|stalls| stalls.add(&item));
        if let Item::Complete(_) = item {
            state.trace.needed_from = Some(state.shown().start);
        }
        state.trace.item(item)
    }

    pub(super) fn add(&self, interval: Interval) {
        let end = interval.boottime_ns;
        let readings = interval.summary.devices.iter().flat_map(|device| {
            let counters = device.counters.iter();
            counters.map(|(name, &value)| ((device.bus_id.clone(), name.clone()), value))
        });
        let time = end - interval.summary.duration_ns..end;
        let mut state = self.state();
        state.readings.push_back((time, readings.collect()));
        let kept_ns = if interval.traced { REACH } else { SHOWN };
        state.readings.retain(|(time, _)| time.end + kept_ns > end);
        state.latest = Some(interval);
    }

    /// `None` before the first interval. The excerpt is the trace that the model shows, if any.
    pub(super) fn view(&self) -> Result<Option<(Model, Option<Excerpt>)>> {
        let mut state = self.state();
        let Some(latest) = &state.latest else {
            return Ok(None);
        };
        if !latest.traced {
            let origin = state
                .readings
                .front()
                .map_or(Time::ZERO, |(time, _)| time.start);
            let mut model = Model::new(&latest.summary, html::ROWS);
            model.rows = ROWS;
            (model.from, model.to) = (0, (latest.boottime_ns - origin).as_micros());
            model.counters = state.plots(origin);
            model
                .notes
                .push("The tables are of the last interval.".into());
            return Ok(Some((model, None)));
        }
        let probe_notes = latest.probe_notes.clone();
        let time = state.shown();
        let excerpt = state.trace.excerpt(time)?;
        let stalls = state
            .stalls
            .iter()
            .flat_map(|stalls| stalls.within(excerpt.time.clone()));
        let cut_off = stalls.filter(|(_, time)| time.start < excerpt.time.start);
        let warnings = Vec::from_iter(cut_off.map(|(pid, time)| {
            let length = units::duration(time.end - time.start);
            format!("process {pid} presented nothing for {length}, from before this view; the frame figures leave that out")
        }));
        // The recording goes on while the excerpt is read.
        drop(state);
        let (mut model, origin) = draw(&excerpt)?;
        model.warnings.extend(warnings);
        model.notes.extend(probe_notes);
        model.counters.splice(..0, self.state().plots(origin));
        Ok(Some((model, Some(excerpt))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn shown(&self) -> Range<Time> {
        let end = self.trace.end().unwrap_or(self.trace.complete_until());
        let start = end - SHOWN;
        (self.stalls.as_ref()).map_or(start, |stalls| stalls.start_of(start..end))..end
    }

    fn plots(&self, origin: Time) -> Vec<Plot> {
        let mut plots: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (time, readings) in self.readings.iter().filter(|(time, _)| time.end > origin) {
            for (counter, value) in readings {
                let point = ((time.start - origin).as_micros(), *value);
                plots.entry(counter).or_default().push(point);
            }
        }
        let plots = plots.into_iter().map(|((device, name), points)| {
            Plot::new(
                name,
                device,
                self.units.get(name).map_or("", |unit| unit),
                points,
            )
        });
        plots.collect()
    }
}

/// As `report` would draw the excerpt's file. The model's times count from the second value.
fn draw(excerpt: &Excerpt) -> Result<(Model, Time)> {
    let options = Options {
        rows: html::ROWS,
        profiles: Weight::ALL.into(),
        ..Options::default()
    };
    let (mut page, mut summary) = (Collector::new(&options), Summary::new(options));
    excerpt.replay(|item| {
        page.add(&item);
        summary.add(&item);
        Ok(())
    })?;
    let origin = summary.session().start;
    let (snapshot, profiles) = summary.finish_with_profiles();
    let mut model = page.finish(&snapshot, &profiles);
    model.rows = ROWS;
    Ok((model, origin))
}
