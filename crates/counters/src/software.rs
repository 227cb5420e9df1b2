//! The tracer's own counters, summed from a GPU's jobs and waits.

use super::{Counter, Origin, Value, Values};

const TIME: &str = "gpu.time";
const JOBS: &str = "gpu.jobs";
const QUEUE_DEPTH: &str = "gpu.queue_depth";
const WAIT_TIME: &str = "gpu.wait_time";

pub fn counters() -> Vec<Counter> {
    let counter = |name, unit, description| Counter::new(name, unit, description, Origin::Software);
    vec![
        counter(
            TIME,
            "ns",
            "Time that jobs ran in the interval, summed over engines",
        ),
        counter(JOBS, "", "Jobs that finished in the interval"),
        counter(
            QUEUE_DEPTH,
            "",
            "Mean number of jobs submitted and not yet started",
        )
        .float_if(true),
        counter(
            WAIT_TIME,
            "ns",
            "Length of the waits for its jobs that ended in the interval",
        ),
    ]
}

/// What one GPU did in one interval.
#[derive(Default)]
pub struct Sums {
    pub running_ns: u64,
    pub queued_ns: u64,
    pub wait_ns: u64,
    pub jobs: u64,
}

impl Sums {
    pub fn values(&self, interval_ns: u64) -> Values {
        let values = [
            (TIME, Value::Int(self.running_ns)),
            (JOBS, Value::Int(self.jobs)),
            (
                QUEUE_DEPTH,
                Value::Float(self.queued_ns as f64 / interval_ns as f64),
            ),
            (WAIT_TIME, Value::Int(self.wait_ns)),
        ];
        Values::from_iter(values.map(|(name, value)| (name.to_owned(), value)))
    }
}
