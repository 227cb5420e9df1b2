//! The lists of frames, against MangoHud's log of the same run and against a file of PresentMon's.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use gputrace_tests::shared_data;
use xtask::command::output;

use super::{Screen, ask, record, trace};

type Row = BTreeMap<String, f64>;

/// The numbers in each row, by their columns. The header is the first line that has `column`.
fn rows(table: &str, column: &str) -> Vec<Row> {
    let mut lines = table.lines().skip_while(|line| !line.contains(column));
    let names = Vec::from_iter(lines.next().unwrap().split(','));
    let row = |line: &str| {
        let cells = names.iter().zip(line.split(','));
        (cells.filter_map(|(name, cell)| Some((name.to_string(), cell.parse().ok()?)))).collect()
    };
    lines.map(row).collect()
}

#[test]
#[ignore = "needs root and set-up"]
fn frame_times_are_those_of_mangohuds_log() -> Result<()> {
    let (screen, (folder, trace)) = (Screen::start()?, trace()?);
    let mut command = record(&trace);
    command.current_dir(&folder).env("LP_NUM_THREADS", "1").env(
        "MANGOHUD_CONFIG",
        "no_display,gl_size_query=viewport,autostart_log=1,log_duration=3,log_interval=0,output_folder=.",
    );
    // Godot, with a hitch of 40 ms in every 700.
    let game = xtask::paths::workspace().join("tests/workloads/stutters/godot");
    let script = "cp \"$0\"/* .; STUTTERS=700,40,sleep \
        timeout 7 mangohud godot3-runner --audio-driver Dummy --path . -s game.gd; true";
    output(screen.show(command.args(["--", "sh", "-c", script]).arg(game)))?;
    let files = folder
        .path()
        .read_dir()?
        .flatten()
        .map(|entry| entry.path());
    let mut logs = files.filter(|path| path.extension() == Some("csv".as_ref()));
    let log = logs.find(|path| !path.to_string_lossy().ends_with("summary.csv"));
    let times =
        |table: &str| Vec::from_iter(rows(table, "frametime").iter().map(|row| row["frametime"]));
    // This version's log is in microseconds.
    let theirs = Vec::from_iter(
        times(&fs::read_to_string(log.unwrap())?)
            .iter()
            .map(|us| us / 1e3),
    );
    let ours = times(&ask(&trace, "report --format mangohud")?);
    // Its log begins a second later than ours.
    let errors =
        |ours: &[f64]| Vec::from_iter(ours.iter().zip(&theirs).map(|(a, b)| (a - b).abs()));
    let sum = |errors: &Vec<f64>| errors.iter().sum::<f64>();
    let errors = ours
        .windows(theirs.len())
        .map(errors)
        .min_by(|a, b| sum(a).total_cmp(&sum(b)));
    let errors = errors.unwrap();
    let close = errors.iter().filter(|&&ms| ms < 1.0).count();
    println!("{close} of {} within 1 ms", errors.len());
    // A thread can lose its CPU between MangoHud's clock and the call that it passes on.
    assert!(
        errors.len() > 40 && close * 10 >= errors.len() * 8,
        "{errors:.2?}"
    );
    Ok(())
}

/// How many of one swap chain's rows were checked against each relation between the columns.
fn check_relations(rows: &[Row]) -> [usize; 8] {
    let mut checked = [0; 8];
    for pair in rows.windows(2) {
        let (before, row) = (
            |name| pair[0].get(name).copied(),
            |name| pair[1].get(name).copied(),
        );
        let sum = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
        let since = |name| Some((row("TimeInQPC")? - name?) / 1e4);
        let relations = [
            (
                row("MsBetweenAppStart"),
                sum(row("MsCPUBusy"), row("MsCPUWait")),
            ),
            (row("MsCPUWait"), row("MsInPresentAPI")),
            (row("MsBetweenPresents"), since(before("TimeInQPC"))),
            (row("MsCPUBusy"), since(row("CPUStartQPC"))),
            (
                row("MsBetweenPresents"),
                sum(before("MsCPUWait"), row("MsCPUBusy")),
            ),
            (row("MsGPUTime"), sum(row("MsGPUBusy"), row("MsGPUWait"))),
            (
                sum(row("MsCPUBusy"), row("MsRenderPresentLatency")),
                // A latency of 0 stands for any below that.
                sum(row("MsGPULatency").filter(|&ms| ms > 0.0), row("MsGPUTime")),
            ),
            (
                sum(before("MsUntilDisplayed"), row("MsBetweenDisplayChange")),
                sum(row("MsBetweenPresents"), row("MsUntilDisplayed")),
            ),
        ];
        for (count, relation) in checked.iter_mut().zip(relations) {
            if let (Some(a), Some(b)) = relation {
                assert!((a - b).abs() < 0.002, "{a} is not {b} in {pair:#?}");
                *count += 1;
            }
        }
    }
    checked
}

#[test]
#[ignore = "needs root and set-up"]
fn the_columns_keep_the_relations_of_presentmons_own() -> Result<()> {
    let Some(file) = shared_data("presentmon/test_case_2.csv") else {
        return Ok(());
    };
    let theirs = fs::read_to_string(file)?;
    let one_chain = (theirs.lines())
        .filter(|line| line.contains("Application,ProcessID") || line.starts_with("dwm.exe"));
    let theirs = rows(&Vec::from_iter(one_chain).join("\n"), "TimeInQPC");

    let (screen, (_folder, trace)) = (Screen::start()?, trace()?);
    let program = "-- glmark2 -s 64x64 -b build:nframes=60".split(' ');
    output(screen.show(record(&trace).args(program)))?;
    let ours = rows(&ask(&trace, "report --list frames")?, "TimeInQPC");
    // With no GPU and no display, only the CPU's columns are filled.
    assert!(check_relations(&ours)[..5].iter().all(|&count| count >= 20));
    let stored = xtask::paths::workspace().join("tests/released/format-1-frames.pftrace");
    let stored = rows(&ask(&stored, "report --list frames")?, "TimeInQPC");
    for rows in [theirs, stored] {
        assert!(check_relations(&rows).iter().all(|&count| count >= 20));
    }
    Ok(())
}
