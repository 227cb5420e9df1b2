//! The tracer's own counters, summed from a GPU's jobs and waits.

use gputrace_trace::Nanos;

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
    pub running_ns: Nanos,
    pub queued_ns: Nanos,
    pub wait_ns: Nanos,
    pub jobs: u64,
}

impl Sums {
    pub fn values(&self, interval_ns: Nanos) -> Values {
        let values = [
            (TIME, Value::Int(self.running_ns.0)),
            (JOBS, Value::Int(self.jobs)),
            (
                QUEUE_DEPTH,
                Value::Float(self.queued_ns.as_f64() / interval_ns.as_f64()),
            ),
            (WAIT_TIME, Value::Int(self.wait_ns.0)),
        ];
        Values::from_iter(values.map(|(name, value)| (name.to_owned(), value)))
    }
}
