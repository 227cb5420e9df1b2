//! The same scripted game in C, C++ and Rust. It spins on its thread's CPU clock, so CPU times are
//! known on a busy machine too; for the rest, Perfetto's reading of the trace is the reference.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{median, query_clean, with_stolen_ns};
use serde_json::json;
use xtask::command::output;

use super::{Trace, example, named, number, rust_example};

const FRAMES: f64 = 40.0;
const MS: f64 = 1e6;
const NESTING: &str = "
    select own.name || ' < ' || ifnull(parent.name, thread.name), count(*)
    from slice own left join slice parent on parent.id = own.parent_id
    join thread_track track on track.id = own.track_id join thread using (utid)
    where own.category in ('scope', 'trigger') group by 1 order by 1";
const STEPS: &str = "
    select sum(step.dur) from slice frame join slice step on step.ts between frame.ts and frame.ts + frame.dur
    where frame.category = 'frame' and step.name = 'step' group by frame.id order by frame.ts";
const TOTALS: &str = "select name, sum(dur) from slice where category = 'scope' group by 1";
const REST: &str = "
    select sum(min(slice.ts + slice.dur, state.ts + state.dur) - max(slice.ts, state.ts))
    from slice join thread_track track on track.id = track_id join thread_state state using (utid)
    where slice.name = 'rest' and state = 'S'
      and state.ts < slice.ts + slice.dur and slice.ts < state.ts + state.dur";

fn check_game(trace: &Trace, program: &Path) -> Result<()> {
    let (printed, stolen) = with_stolen_ns(|| output(&mut trace.run(program, &[])));
    let printed = printed?;
    let tables = query_clean(&trace.path, &[NESTING, STEPS, TOTALS, REST])?;
    let main = program.file_name().unwrap().to_str().unwrap();
    let expected = [
        ("autosave < MAIN", 1),
        ("debug overlay < update", 40),
        ("draw < MAIN", 40),
        ("pass 0 < draw", 40),
        ("pass 1 < draw", 40),
        ("read < background asset loader", 1),
        ("rest < MAIN", 40),
        ("slow autosave < MAIN", 1),
        ("step < update", 120),
        ("update < MAIN", 40),
    ];
    let expected = expected.map(|(pair, count)| (pair.replace("MAIN", main), count));
    assert_eq!(tables[0].rows::<(String, u64)>(), expected);

    let report = trace.json("report --format json")?;
    let scope = |name| named(&report["scopes"], name);
    let totals = std::collections::BTreeMap::from_iter(tables[2].rows::<(String, f64)>());
    let own = totals["update"] - totals["debug overlay"];
    assert_eq!(number(&scope("update")["total_ns"]), own);
    assert_eq!(
        number(&scope("update")["exclusive_ns"]),
        own - totals["step"]
    );
    assert_eq!(number(&scope("level 1")["total_ns"]), totals["level 1"]);
    assert!(totals["level 1"] > totals["read"] && totals["read"] >= 30.0 * MS);
    for (name, ms) in [
        ("update", 4.0),
        ("step", 3.0),
        ("draw", 1.0),
        ("pass 1", 0.5),
    ] {
        let (shown, spun) = (number(&scope(name)["cpu_ns"]), FRAMES * ms * MS);
        let allowed = 0.9 * spun..1.4 * spun + stolen;
        assert!(
            allowed.contains(&shown),
            "{name}: {shown} is not in {allowed:?}"
        );
        let parts = ["cpu_ns", "runnable_ns", "blocked_ns"].map(|part| number(&scope(name)[part]));
        assert_eq!(parts.iter().sum::<f64>(), number(&scope(name)["total_ns"]));
    }
    assert_eq!(
        number(&scope("rest")["blocked_ns"]),
        tables[3].scalar::<f64>()
    );

    let (step, steps) = (
        scope("step"),
        Vec::from_iter(tables[1].rows::<(u64,)>().iter().map(|row| row.0)),
    );
    let each = |figure: &str| step["per_frame"][figure].as_u64();
    assert_eq!(
        [
            each("frames"),
            each("average_ns"),
            each("min_ns"),
            each("max_ns")
        ],
        [
            Some(40),
            Some(steps.iter().sum::<u64>() / 40),
            steps.iter().copied().min(),
            steps.iter().copied().max()
        ]
    );
    assert_eq!(
        json!([
            step["group"],
            step["category"],
            step["color"],
            step["counts"],
            step["per_frame"]["calls"]
        ]),
        json!(["physics", "simulation", "#3070e0", {"bodies": 1200}, 3.0])
    );
    assert_eq!(scope("update")["color"], "#e0a030");
    assert_eq!(
        scope("autosave")["per_frame"]["spike_percent"],
        100.0 * FRAMES
    );

    // Each line is about the frame before. The first request only starts the adding up.
    let read_back = Vec::from_iter(printed.lines().map(|line| line.parse::<f64>().unwrap()));
    assert_eq!(read_back[..2], [-1.0; 2]);
    let errors =
        (read_back[2..].iter().zip(&steps[1..])).map(|(read, &ns)| (read / ns as f64 - 1.0).abs());
    assert!(median(errors) < 0.01, "{read_back:?}, {steps:?}");

    let counter = |name| named(&report["counters"], name);
    let textures = counter("memory/textures");
    assert_eq!(
        json!([
            textures["last"],
            textures["limit"],
            textures["unit"],
            counter("world/enemies")["last"],
            counter("world/time")["last"]
        ]),
        json!([
            f64::from(40 << 20),
            f64::from(64 << 20),
            "bytes",
            80.0,
            10.0
        ])
    );
    let history = textures["history"].as_array().unwrap().iter();
    let history = Vec::from_iter(history.map(|point| number(&point[1])));
    assert!((1..=40).all(|frame| history.contains(&f64::from(frame << 20))));

    let late = trace.json("why --json --frame 35")?;
    assert_eq!(
        late["frames"][0]["scopes"][0]["name"], "autosave",
        "{late:#}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_game_in_c() -> Result<()> {
    let trace = Trace::new();
    check_game(&trace, &example("game.c", &["-std=gnu99", "-Wshadow"]))?;
    let last = trace.json("report --format json --frames 5")?;
    assert_eq!(named(&last["scopes"], "step")["calls"], 15);
    assert!(!last["scopes"].to_string().contains("autosave"));
    for (arguments, part) in [
        ("report", "per frame over 40 frames"),
        ("report", "64.0 MiB  62.5 %"),
        (
            "report --format csv --list scopes",
            ",scope,simulation,physics,step,120,0,",
        ),
        (
            "report --format csv --list groups",
            ",scope,,render,,120,0,",
        ),
        ("why", "Scopes that grew: autosave took "),
    ] {
        let text = trace.text(arguments)?;
        assert!(text.contains(part), "{text}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_game_in_cpp() -> Result<()> {
    check_game(&Trace::new(), &example("game.cpp", &["-std=c++17"]))
}

#[test]
#[ignore = "needs root and set-up"]
fn the_game_in_rust() -> Result<()> {
    let trace = Trace::new();
    check_game(&trace, &rust_example("game", "", trace.folder.path())?)
}

#[test]
#[ignore = "needs root and set-up"]
fn compiled_out_no_symbol_remains() -> Result<()> {
    let traces_of_sdk = |program: &Path| -> Result<Vec<String>> {
        let symbols = output(Command::new("nm").arg(program))?;
        let bytes = std::fs::read(program)?;
        let is_ours = |line: &&str| line.contains("gputrace") || line.contains(" gt_");
        let mut found = Vec::from_iter(symbols.lines().filter(is_ours).map(str::to_owned));
        let name = "debug overlay";
        let has_name = bytes
            .windows(name.len())
            .any(|part| part == name.as_bytes());
        found.extend(has_name.then(|| name.to_owned()));
        Ok(found)
    };
    assert!(traces_of_sdk(&example("game.c", &["-std=gnu99", "-Wshadow"]))?.len() > 10);
    let folder = tempfile::tempdir()?;
    let off = ["-O0", "-DGPUTRACE_DISABLE", "-lEGL", "-lGLESv2", "-lvulkan"];
    let programs = ["game.c", "game.cpp", "opengl.c", "vulkan.c"].map(|file| example(file, &off));
    let rust = ["game", "timer"].map(|name| rust_example(name, "disabled", folder.path()).unwrap());
    for program in programs.iter().chain(&rust) {
        assert_eq!(traces_of_sdk(program)?, [""; 0], "{}", program.display());
    }
    Ok(())
}
