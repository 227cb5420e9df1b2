//! Holds what `why` says against the record of what was planted.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::programs::Program;

/// A late frame, as `why --json` gives it.
#[derive(serde::Deserialize)]
pub struct Late {
    start_ns: u64,
    duration_ns: u64,
    excess_ns: u64,
    cause: String,
    activity: Option<String>,
    explanation: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    pub hitches: usize,
    /// Planted, but no frame was held up for as long, as when a hog takes the other CPU.
    pub harmless: usize,
    pub right_cause: usize,
    pub named: usize,
    /// The sentence does not name what was planted, and gives another cause or another function.
    pub innocent: usize,
    pub steady: usize,
    pub steady_late: usize,
    /// Late frames, planted or not, whose sentence names the tracer.
    pub by_tracer: usize,
}

impl Late {
    fn meets(&self, time: &Range<u64>) -> bool {
        self.start_ns < time.end && time.start < self.start_ns + self.duration_ns
    }

    fn mentions(&self, names: &[&str]) -> bool {
        (names.iter())
            .any(|name| self.explanation.contains(name) || self.activity.as_deref() == Some(name))
    }
}

impl Score {
    /// `planted` is `plant.sh`'s record, and `presents` the end of each frame. A hitch and its
    /// effects have the first half of their period. Prints what was said of each.
    pub fn add(
        &mut self,
        program: &Program,
        planted: &str,
        [period_ns, hitch_ns]: [u64; 2],
        late: &[Late],
        presents: &[u64],
    ) -> Result<()> {
        for late in late.iter().filter(|late| late.mentions(&["gputrace (pid"])) {
            self.by_tracer += 1;
            println!("{:9}{}: {}", "TRACER", program.name, late.explanation);
        }
        for line in planted.lines() {
            let (start, kind) = line.split_once(' ').context("a bad line in `hitches`")?;
            let hitch = (program.hitches.iter().find(|hitch| hitch.kind == kind))
                .context("an unknown kind in `hitches`")?;
            let start: u64 = start.parse()?;
            let (during, after) = (
                start..start + period_ns / 2,
                start + period_ns / 2..start + period_ns,
            );
            let said = late
                .iter()
                .filter(|late| late.meets(&(start..start + 2 * hitch_ns)));
            let said = said.max_by_key(|late| late.excess_ns);
            let reaches = |pair: &&[u64]| pair[1] > start && pair[0] < during.end;
            let gaps = presents
                .windows(2)
                .filter(reaches)
                .map(|pair| pair[1] - pair[0]);
            let longest = gaps.max().unwrap_or(u64::MAX);
            ensure!(
                longest < 3 * period_ns,
                "{} has no frames around {kind}, so it cannot be scored; its `output` may show a crash",
                program.name
            );
            if said.is_none() && longest < hitch_ns {
                self.harmless += 1;
                println!(
                    "{:9}{} {kind}: no frame took over {:.1} ms",
                    "harmless",
                    program.name,
                    longest as f64 / 1e6
                );
                continue;
            }
            let has_cause = said.is_some_and(|said| hitch.causes.contains(&&*said.cause));
            let is_named = said.is_some_and(|said| said.mentions(hitch.names));
            let blames = |said: &Late| {
                let mut others = program.hitches.iter().map(|other| other.names);
                (!has_cause && said.cause != "unknown")
                    || said.mentions(program.steady)
                    || others.any(|names| said.mentions(names))
            };
            let is_innocent = !is_named && said.is_some_and(blames);
            self.hitches += 1;
            self.right_cause += usize::from(has_cause);
            self.named += usize::from(is_named);
            self.innocent += usize::from(is_innocent);
            let mark = match (has_cause, is_named) {
                _ if is_innocent => "INNOCENT",
                (true, true) => "right",
                (true, false) => "UNNAMED",
                (false, _) => "WRONG",
            };
            let said = said.map(|said| format!("[{}] {}", said.cause, said.explanation));
            let said = said.unwrap_or(format!(
                "no frame was called late, though one took {:.1} ms",
                longest as f64 / 1e6
            ));
            println!("{mark:9}{} {kind}: {said}", program.name);

            // The next hitch may begin a little before the time on record.
            let after = after.start..after.end - period_ns / 20;
            let ends_after = |late: &&Late| {
                after.contains(&(late.start_ns + late.duration_ns)) && !late.meets(&during)
            };
            self.steady += presents.iter().filter(|end| after.contains(end)).count();
            for late in late.iter().filter(ends_after) {
                self.steady_late += 1;
                println!("{:9}{}: {}", "STEADY", program.name, late.explanation);
            }
        }
        Ok(())
    }
}

impl fmt::Display for Score {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let rows = [
            (
                "hitches with the right cause",
                self.right_cause,
                self.hitches,
            ),
            ("hitches whose source is named", self.named, self.hitches),
            (
                "hitches blamed on something innocent",
                self.innocent,
                self.hitches,
            ),
            ("steady frames called late", self.steady_late, self.steady),
        ];
        rows.into_iter().try_for_each(|(what, count, all)| {
            let percent = 100.0 * count as f64 / all.max(1) as f64;
            writeln!(formatter, "{percent:5.1} %  {count} of {all} {what}")
        })?;
        writeln!(
            formatter,
            "{} late frames put down to gputrace\n{} more hitches held up no frame, and are left out",
            self.by_tracer, self.harmless
        )
    }
}
