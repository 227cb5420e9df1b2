//! `counters sample`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use gputrace_counters::SampleType;
use gputrace_record::devices::power::Power;
use gputrace_record::kernel::clock;
use gputrace_record::sensors::{Catalogue, Sampler, parse_interval};
use gputrace_trace::{Nanos, Time};
use serde_json::json;

use super::Output;
use crate::cli::say;

/// The OA unit closes an interval at its next report, and the kernel hands that over a little later.
const STREAM_DELAY: Nanos = Nanos::millis(150);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Names or globs
    #[arg(value_name = "NAME", value_delimiter = ',', default_value = "default")]
    names: Vec<String>,
    /// Time between samples, and the span of a rate
    #[arg(short, long, default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// How many samples to take; 0 goes on until interrupted
    #[arg(short = 'n', long, default_value_t = 1)]
    count: u64,
}

impl Args {
    pub(super) fn run(&self, catalogue: &Catalogue, output: &mut Output) -> Result<()> {
        let interval_ns = Nanos::from(self.interval);
        let selections = catalogue.select(&self.names, SampleType::without_tracing)?;
        let spans = selections
            .iter()
            .flat_map(|s| s.entries())
            .any(|entry| entry.spans_interval);
        let streamed = selections
            .iter()
            .any(|selection| selection.has(SampleType::Streamed));
        let samplers = selections
            .into_iter()
            .filter_map(|s| Sampler::new(s, interval_ns));
        let mut samplers: Vec<_> = samplers.collect();
        ensure!(!samplers.is_empty(), "no GPU here has a counter to sample");

        let start_ns = clock::now();
        let mut due_ns = start_ns;
        if spans {
            for sampler in &mut samplers {
                sampler.sample(clock::now());
            }
            due_ns = clock::now() + interval_ns + if streamed { STREAM_DELAY } else { Nanos::ZERO };
        }
        let mut reported = BTreeSet::new();
        let mut any_value = false;
        for _ in (0..).take_while(|&taken| self.count == 0 || taken < self.count) {
            std::thread::sleep((due_ns - clock::now()).into());
            due_ns = due_ns.max(clock::now() - interval_ns / 2) + interval_ns;
            for sampler in &mut samplers {
                let time_ns = clock::now();
                sampler.sample(time_ns);
                any_value |= sampler.evaluator.latest().any(|(_, value)| value.is_some());
                print(sampler, time_ns, start_ns, output)?;
                for problem in sampler.problems.keys() {
                    let message = format!("{}: {problem}", sampler.device.card);
                    if reported.insert(message.clone()) {
                        say(message);
                    }
                }
            }
            output.writer.flush()?;
        }
        ensure!(any_value || reported.is_empty(), "no counter could be read");
        Ok(())
    }
}

fn print(sampler: &Sampler, time_ns: Time, start_ns: Time, output: &mut Output) -> Result<()> {
    let card = &sampler.device.card;
    if output.json {
        let values = sampler
            .evaluator
            .latest()
            .map(|(counter, value)| (&counter.name, value));
        return output.object(&json!({
            "time_ns": time_ns,
            "device": card,
            "bus_id": sampler.device.bus_id,
            "power": sampler.power,
            "counters": values.collect::<BTreeMap<_, _>>(),
        }));
    }
    let seconds = (time_ns - start_ns).as_secs();
    for (counter, value) in sampler.evaluator.latest() {
        let value = match (value, sampler.power) {
            (Some(value), _) => value.to_string(),
            (None, Power::Asleep) => "asleep".to_owned(),
            (None, Power::Resting) => "idle".to_owned(),
            (None, Power::Awake) => "-".to_owned(),
        };
        let (name, unit) = (&counter.name, &counter.unit);
        output.line(&format!(
            "{seconds:8.3}  {card}  {value:>14} {unit:7}  {name}"
        ))?;
    }
    Ok(())
}
