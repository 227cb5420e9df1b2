//! What a recording takes from a program that draws frames.

use std::path::PathBuf;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use super::figures::{Row, Series};
use super::host::{GPUTRACE, PERF};
use super::timed::numbers_after;
use crate::command::{Process, output, quote, tied_to_us};
use crate::workloads::compile;
use crate::x_server::XServer;

const FLIGHT: &str = "--sched target --keep 10s";
/// Each copy of glmark2 has so many turns while one of them is traced.
const TURNS: u64 = 80;
const TURNS_A_SECOND: f64 = 40.0;
const ROUNDS_PER_REPEAT: u64 = 4;
const GLANCE: Duration = Duration::from_millis(50);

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
            *figures = numbers_after(&run.text, "gaps ")?[..2].try_into()?;
        }
        Ok(round)
    })?;
    Ok(loop_rows("a busy loop at 60 fps", &rounds))
}

/// The loop has a session of its own, as a game has, and shares its only CPU with the tracer. Another
/// target fills the window from the other CPU.
pub fn dump(bench: &Bench) -> Result<Vec<Row>> {
    let (program, ms) = (gaps_program(), bench.scaled(6000));
    let naps = quote(compile("blocks", &["blocks.c"], &["-pthread"]));
    let (runs, wait_s) = (bench.scaled(6), ms as f64 * 0.00075);
    let work = format!(
        r#"sh -c 'for _ in $(seq {runs}); do taskset -c 0 "$1" short; done &
            setsid -w "$0" {ms}; wait' "$4" {naps}"#
    );
    let commands = [
        format!("taskset -c 1 {work}"),
        format!(
            r#"taskset -c 1 "$1" record {FLIGHT} -o "$2" -- {work} &
            until pgrep -P $! >/dev/null; do sleep 0.1; done
            sleep {wait_s}; kill -USR1 $!; wait $!"#
        ),
    ];
    let rounds = bench.rounds(|| {
        let most = |command: &String| {
            let run = bench.shell(command, &program)?;
            anyhow::Ok(numbers_after(&run.text, "gaps ")?[2])
        };
        Ok([most(&commands[0])?, most(&commands[1])?])
    })?;
    Ok(vec![Row::versus(
        "a dump on the loop's only CPU: the most time taken from a frame",
        "ms",
        Series::of(&rounds, |round| round[1]),
        "no tracer",
        Series::of(&rounds, |round| round[0]),
    )])
}

/// Two copies of glmark2 have the machine in turns, and the flight recorder follows now one, now
/// the other. `turns.c` says why.
pub fn glmark2(bench: &Bench) -> Result<Vec<Row>> {
    // On one screen, the window below would be cheaper to show.
    let servers = [XServer::start("800x600x24")?, XServer::start("800x600x24")?];
    let turns = compile("turns", &["frames/turns.c"], &[]);
    let counter = compile("count.so", &["frames/count.c"], &["-shared", "-fPIC"]);
    let logs = ["frames-0", "frames-1"].map(|name| bench.file(name));
    let start = |copy: usize| {
        let mut command = tied_to_us("glmark2-es2");
        command.args(["-b", "shading:duration=100000"]);
        command
            .env("DISPLAY", &servers[copy].display)
            .env("LD_PRELOAD", &counter);
        Process::spawn(command.env("FRAMES", &logs[copy]).stdout(Stdio::null()))
    };
    let mut copies = [start(0)?, start(1)?];
    let frames = || (logs.each_ref()).map(|log| log.metadata().map_or(0, |log| log.len()) as f64);
    while frames().contains(&0.0) {
        for copy in &mut copies {
            ensure!(copy.0.try_wait()?.is_none(), "glmark2 ended");
        }
        sleep(GLANCE);
    }

    let count = bench.scaled(TURNS);
    let follow = |traced: usize| {
        let [own, other] = [traced, 1 - traced].map(|copy| copies[copy].0.id().to_string());
        let messages = bench.file("messages");
        let mut command = tied_to_us(bench.gputrace());
        command.arg("record").args(FLIGHT.split(' '));
        command.args(["-p", &own, "-o"]).arg(bench.file("trace"));
        let mut tracer = Process::spawn(command.stderr(std::fs::File::create(&messages)?))?;
        let (pid, said) = (tracer.0.id().to_string(), || {
            std::fs::read_to_string(&messages)
        });
        while !said()?.contains("keeping the last") {
            ensure!(tracer.0.try_wait()?.is_none(), "{}", said()?);
            sleep(GLANCE);
        }
        let take_turns =
            |count: u64| output(tied_to_us(&turns).args([&own, &other, &pid, &count.to_string()]));
        // Symbol files are read only once.
        take_turns(count / 4)?;
        let before = frames();
        take_turns(count)?;
        let after = frames();
        output(tied_to_us("kill").arg(pid))?;
        tracer.0.wait()?;
        bench.recorded(&said()?, "samples")?;
        anyhow::Ok([traced, 1 - traced].map(|copy| after[copy] - before[copy]))
    };
    // One copy may be the quicker by a few per cent, so each is traced in each round.
    let round = |_| Ok([follow(0)?, follow(1)?]);
    let rounds = 0..bench.scaled(u64::from(bench.repeats) * ROUNDS_PER_REPEAT);
    let rounds: Vec<_> = rounds.map(round).collect::<Result<_>>()?;
    let lost = Series::of(&rounds, |[first, second]| {
        100.0 * (1.0 - (first[0] / first[1] * second[0] / second[1]).sqrt())
    });
    let (mean, margin) = lost.mean_and_margin();
    let untraced =
        Series::of(&rounds, |round| round[0][1] * TURNS_A_SECOND / count as f64).median();
    Ok(vec![Row::alone(
        &format!("glmark2 on llvmpipe at {untraced:.0} fps, `--keep`: frame rate lost"),
        format!("{mean:.1} % ± {margin:.1} (95 % confidence)"),
    )])
}
