//! Benchmarks on this machine. Both tracers follow only the command that they start.

use std::ffi::OsStr;

use anyhow::{Result, ensure};

use super::Bench;
use super::figures::{Row, Series, digits};
use super::timed::{Timed, numbers_after, timed};
use crate::workloads::compile;

/// With `$1` gputrace, `$2` its trace and `$3` perf's file.
pub const GPUTRACE: &str = r#""$1" record --sched target -o "$2" --"#;
pub const PERF: &str = r#"perf record -o "$3""#;
/// A run must record at least this share of what its peer does.
const AS_MUCH: f64 = 0.9;

impl Bench {
    pub(super) fn shell(&self, command: &str, program: &dyn AsRef<OsStr>) -> Result<Timed> {
        timed(
            command,
            &[
                &self.gputrace(),
                &self.file("trace"),
                &self.file("perf"),
                program,
            ],
        )
    }

    /// The size of a file, which is then removed so that the next run need not rename it.
    fn take_mb(&self, name: &str) -> Result<f64> {
        let bytes = self.file(name).metadata()?.len();
        std::fs::remove_file(self.file(name))?;
        Ok(bytes as f64 / 1e6)
    }

    /// The rows for the file sizes and added CPU time of `[untraced, perf, gputrace]` rounds.
    fn cost_rows(&self, work: &str, rounds: &[Round]) -> [Row; 2] {
        let added = |index: usize| {
            Series::of(rounds, |round| {
                round.runs[index].cpu_s - round.runs[0].cpu_s
            })
        };
        let size = |index: usize| Series::of(rounds, |round| round.sizes_mb[index]);
        [
            Row::versus(
                &format!("{work}: added CPU time"),
                "s",
                added(2),
                "perf",
                added(1),
            ),
            Row::versus(
                &format!("{work}: file size"),
                "MB",
                size(1),
                "perf",
                size(0),
            ),
        ]
    }

    /// `counted` is what both tracers count in their summaries, as gputrace names it.
    fn round(
        &self,
        commands: &[String; 3],
        program: &dyn AsRef<OsStr>,
        counted: &str,
    ) -> Result<Round> {
        let [plain, perf, ours] = commands
            .each_ref()
            .map(|command| self.shell(command, program));
        let runs = [plain?, perf?, ours?];
        let theirs = runs[1].text.replace('(', "( ");
        let (theirs, ours) = (
            numbers_after(&theirs, "/perf (")?[0],
            self.recorded(&runs[2].text, counted)?,
        );
        ensure!(
            self.once || ours >= AS_MUCH * theirs,
            "gputrace has {ours} {counted}, and perf {theirs}"
        );
        Ok(Round {
            runs,
            sizes_mb: [self.take_mb("perf")?, self.take_mb("trace")?],
        })
    }
}

struct Round {
    runs: [Timed; 3],
    sizes_mb: [f64; 2],
}

pub fn switches(bench: &Bench) -> Result<Vec<Row>> {
    let operations = bench.scaled(200_000);
    let work = format!("taskset -c 1 perf bench sched pipe -l {operations}");
    let commands = [
        work.clone(),
        format!("{PERF} -e sched:sched_switch -e sched:sched_waking -- {work}"),
        format!("{GPUTRACE} {work}"),
    ];
    let rounds = bench.rounds(|| bench.round(&commands, &"", "scheduling events"))?;
    let each_us = |run: &Timed| Ok(run.number_after("Total time:")? * 1e6 / operations as f64);
    let times = rounds
        .iter()
        .map(|round| round.runs.iter().map(each_us).collect());
    let times: Vec<Vec<f64>> = times.collect::<Result<_>>()?;
    let added = |index: usize| Series::of(&times, |times| times[index] - times[0]);
    let untraced = digits(Series::of(&times, |times| times[0]).median());
    let figure = format!("switches: time added to an operation of {untraced} µs");
    let mut rows = vec![Row::versus(&figure, "µs", added(2), "perf", added(1))];
    rows.extend(bench.cost_rows("switches", &rounds));
    Ok(rows)
}

pub fn stacks(bench: &Bench) -> Result<Vec<Row>> {
    let program = compile("compute", &["compute.c"], &["-fomit-frame-pointer"]);
    let work = format!(r#""$4" {}"#, bench.scaled(3000));
    let commands = [
        work.clone(),
        format!(r#"{PERF} -F 999 --call-graph dwarf -- {work}; perf script -i "$3" >/dev/null"#),
        format!("{GPUTRACE} {work}"),
    ];
    let rounds = bench.rounds(|| bench.round(&commands, &program, "samples"))?;
    Ok(bench.cost_rows("stacks", &rounds).into())
}

pub fn start(bench: &Bench) -> Result<Vec<Row>> {
    let rounds = bench.rounds(|| {
        let perf = bench.shell(&format!("{PERF} -- true"), &"")?;
        let ours = bench.shell(&format!("{GPUTRACE} true"), &"")?;
        bench.recorded(&ours.text, "samples")?;
        Ok([perf.wall_s, ours.wall_s])
    })?;
    let wall = |index: usize| Series::of(&rounds, |round| round[index]);
    Ok(vec![Row::versus(
        "`record -- true`: wall time",
        "s",
        wall(1),
        "perf",
        wall(0),
    )])
}

/// One long recording of both workloads at once, with a look at its memory every 100 ms.
pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let program = compile("compute", &["compute.c"], &["-fomit-frame-pointer"]);
    let work = format!(
        r#"sh -c '"$0" {} & until [ -z "$(ls /proc/$!/exe)" ]; do perf bench sched pipe -l 20000; done' "$4""#,
        bench.scaled(40_000)
    );
    let watch = "while grep RssAnon /proc/$!/status; do sleep 0.1; done; wait $!";
    let run = bench.shell(&format!("{GPUTRACE} {work} & {watch}"), &program)?;
    let events = bench.recorded(&run.text, "scheduling events")?;
    let looks = run
        .text
        .lines()
        .filter_map(|line| numbers_after(line, "RssAnon:").ok());
    let looks: Vec<f64> = looks.map(|kib| kib[0] * 1024.0 / 1e6).collect();
    let (first, second) = looks.split_at(looks.len() / 2);
    let most = |half: &[f64]| digits(half.iter().copied().fold(0.0, f64::max));
    let figure = format!(
        "anonymous memory over {:.0} s and {} million events",
        run.wall_s,
        digits(events / 1e6)
    );
    let shown = format!(
        "at most {} MB in the first half, {} MB in the second",
        most(first),
        most(second)
    );
    Ok(vec![Row::alone(&figure, shown)])
}
