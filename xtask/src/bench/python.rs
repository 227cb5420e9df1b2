//! What Python frames add to the cost of a sample.

use anyhow::Result;

use super::Bench;
use super::figures::{Row, Series};
use super::timed::timed;

/// Spins 30 frames deep, each third of them called from C as in a model's layers. It reads the clock
/// all the while, so it can tell what interrupts took from it, whatever the machine's speed.
const PROGRAM: &str = r#"
import sys, time
def spin():
    taken, last = 0, time.perf_counter_ns()
    end = last + int(sys.argv[1]) * 1_000_000
    while last < end:
        now = time.perf_counter_ns()
        if 3_000 < now - last < 200_000:
            taken += now - last
        last = now
    return taken
class Layer:
    def __call__(self, depth): return self.call(depth)
    def call(self, depth): return self.forward(depth)
    def forward(self, depth): return self(depth - 1) if depth else spin()
print("taken", Layer()(9) / 1e9, "\nown", time.process_time())
"#;

pub fn sample(bench: &Bench) -> Result<Vec<Row>> {
    // The CPU time of the tracer and of the interrupts, and the samples.
    let cost = |options: &str| -> Result<(f64, f64)> {
        let command = format!(
            r#""$1" record --sched target {options} -o "$2" -- /usr/bin/python3 -c "$3" {}"#,
            bench.scaled(3000)
        );
        let run = timed(
            &command,
            &[&bench.gputrace(), &bench.file("trace"), &PROGRAM],
        )?;
        let seconds = run.cpu_s - run.number_after("\nown")? + run.number_after("taken")?;
        Ok((seconds, bench.recorded(&run.text, "samples")?))
    };
    // The difference between two rates leaves out the start and the end.
    let each_us = |options: &str| -> Result<f64> {
        let (few, many) = (
            cost(&format!("-F 99 {options}"))?,
            cost(&format!("-F 4999 {options}"))?,
        );
        Ok(1e6 * (many.0 - few.0) / (many.1 - few.1))
    };
    let rounds = bench.rounds(|| Ok([each_us("")?, each_us("-e python:off")?]))?;
    let each = |index: usize| Series::of(&rounds, |round| round[index]);
    let figure = "a sample with 32 Python frames: CPU time";
    Ok(vec![Row::versus(
        figure,
        "µs",
        each(0),
        "without them",
        each(1),
    )])
}
