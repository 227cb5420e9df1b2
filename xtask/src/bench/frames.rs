//! What a recording takes from a program that draws frames.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::figures::{Row, Series};
use super::host::{GPUTRACE, PERF};
use super::timed::numbers_after;
use crate::command::{Process, output, tied_to_us};
use crate::workloads::compile;
use crate::x_server::XServer;

const FLIGHT: &str = "--sched target --keep 10s";
/// glmark2's rate drifts by several per cent within seconds, so it takes many short rounds.
const SCENE_MS: u64 = 400;
const ROUNDS_PER_REPEAT: u32 = 12;

pub fn gaps_program() -> PathBuf {
    compile("gaps", &["frames/gaps.c", "frames/swap.c"], &["-rdynamic"])
}

/// Each round has what `gaps.c` printed untraced, under perf, under `record` and with `--keep`.
pub fn loop_rows(work: &str, rounds: &[[[f64; 2]; 4]]) -> Vec<Row> {
    let taken = |index: usize| Series::of(rounds, |round| round[index][0] - round[0][0]);
    let own = |index: usize| Series::of(rounds, |round| round[index][1]).show("% of a core");
    vec![
        Row::alone(&format!("{work}, `--keep`: time taken"), taken(3).show("%")),
        Row::alone(&format!("{work}, `--keep`: the tracer's CPU"), own(3)),
        Row::versus(
            &format!("{work}: time taken"),
            "%",
            taken(2),
            "perf",
            taken(1),
        ),
        Row::alone(&format!("{work}: the tracer's CPU"), own(2)),
    ]
}

pub fn busy_loop(bench: &Bench) -> Result<Vec<Row>> {
    let (program, ms) = (gaps_program(), bench.scaled(3000));
    let tracers = [
        String::new(),
        format!("{PERF} -F 999 --"),
        GPUTRACE.into(),
        format!(r#""$1" record {FLIGHT} -o "$2" --"#),
    ];
    let rounds = bench.rounds(|| {
        let mut round = [[0.0; 2]; 4];
        for (tracer, figures) in tracers.iter().zip(&mut round) {
            let run = bench.shell(&format!(r#"{tracer} "$4" {ms}"#), &program)?;
            if tracer.contains("--sched") {
                bench.recorded(&run.text, "samples")?;
            }
            *figures = numbers_after(&run.text, "gaps ")?[..].try_into()?;
        }
        Ok(round)
    })?;
    Ok(loop_rows("a busy loop at 60 fps", &rounds))
}

/// One glmark2 plays a scene over and over, while the flight recorder comes and goes.
pub fn glmark2(bench: &Bench) -> Result<Vec<Row>> {
    let server = XServer::start("800x600x24")?;
    let mut command = tied_to_us("stdbuf");
    command.args(["-oL", "glmark2-es2", "--run-forever", "-b"]);
    command.arg(format!("shading:duration={}", SCENE_MS as f64 / 1e3));
    command
        .env("DISPLAY", &server.display)
        .stdout(Stdio::piped());
    let mut glmark2 = Process::spawn(&mut command)?;
    let mut lines = BufReader::new(glmark2.0.stdout.take().context("no pipe")?).lines();
    let mut scene = || loop {
        let line = lines.next().context("glmark2 ended")??;
        if let Ok(ms) = numbers_after(&line, "FrameTime:") {
            return anyhow::Ok(1e3 / ms[0]);
        }
    };
    // The scene in which the tracer starts or ends does not count.
    let mut rate = |is_settled: &mut dyn FnMut() -> Result<bool>| {
        while !is_settled()? {
            scene()?;
        }
        scene()?;
        anyhow::Ok((scene()? + scene()?) / 2.0)
    };

    let (mut before, mut rounds) = (rate(&mut || Ok(true))?, Vec::new());
    let count = if bench.once {
        1
    } else {
        bench.repeats * ROUNDS_PER_REPEAT
    };
    for _ in 0..count {
        let messages = bench.file("messages");
        let mut command = tied_to_us(bench.gputrace());
        command.arg("record").args(FLIGHT.split(' '));
        command
            .args(["-p", &glmark2.0.id().to_string(), "-o"])
            .arg(bench.file("trace"));
        let mut tracer = Process::spawn(command.stderr(std::fs::File::create(&messages)?))?;
        let said = || std::fs::read_to_string(&messages);
        let traced = rate(&mut || {
            ensure!(tracer.0.try_wait()?.is_none(), "{}", said()?);
            Ok(said()?.contains("keeping the last"))
        })?;
        output(tied_to_us("kill").arg(tracer.0.id().to_string()))?;
        let after = rate(&mut || Ok(tracer.0.try_wait()?.is_some()))?;
        bench.recorded(&said()?, "samples")?;
        rounds.push([
            traced,
            (std::mem::replace(&mut before, after) + after) / 2.0,
        ]);
    }
    let lost = Series::of(&rounds, |round| 100.0 * (1.0 - round[0] / round[1]));
    let (mean, margin) = lost.mean_and_margin();
    let untraced = Series::of(&rounds, |round| round[1]).median();
    Ok(vec![Row::alone(
        &format!("glmark2 on llvmpipe at {untraced:.0} fps, `--keep`: frame rate lost"),
        format!("{mean:.1} % ± {margin:.1} (95 % confidence)"),
    )])
}
