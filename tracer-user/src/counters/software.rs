//! The tracer's own counters, summed from a GPU's jobs and waits.

use super::{Counter, Origin};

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
            "Time that threads waited for jobs in the interval, summed",
        ),
    ]
}
