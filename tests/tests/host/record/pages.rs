//! `report --format html` and `top --web`, clicked through in Chromium.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::thread::{JoinHandle, spawn};
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_tests::pages::{assert_captured, has, visit};
use gputrace_tests::{assert_near, compile, gputrace, query_clean};
use serde_json::{Value, json};
use xtask::command::output;

use super::{Guarded, Place, succeeded, text};

const NAME: &str = "<script>";

fn spiky() -> PathBuf {
    compile(
        "spiky",
        &["frames/spiky.c", "frames/swap.c"],
        &["-rdynamic"],
    )
}

/// From "Frame 12 took 41.2 ms".
fn milliseconds(sentence: &Value) -> f64 {
    let word = sentence.as_str().and_then(|text| text.split(' ').nth(3));
    word.and_then(|word| word.parse().ok()).expect("a sentence")
}

/// A report of two processes, and what is known of them.
struct Report {
    address: String,
    trace: PathBuf,
    /// By the program's own record.
    longest_ms: f64,
}

static REPORT: LazyLock<Report> = LazyLock::new(|| report().unwrap());

fn report() -> Result<Report> {
    let (place, folder) = (Place::new(), xtask::paths::target().join("pages/recorded"));
    xtask::cache::recreate(&folder)?;
    let both = r#""$0" 1 90 150 busy > /dev/null & "$0" 2 40 600 "$1"; wait"#;
    let mut record = place.record(&["sh", "-c", both]);
    let run = succeeded(record.arg(spiky()).arg(NAME).output()?);
    let lengths = text(&run.stdout).split_whitespace().skip(1).step_by(2);
    let (trace, page) = (folder.join("trace"), folder.join("report.html"));
    std::fs::copy(&place.trace, &trace)?;
    let mut report = Command::new(gputrace());
    output(
        report
            .args(["report", "--rows=2", "-o"])
            .args([&page, &trace]),
    )?;
    Ok(Report {
        address: format!("file://{}", page.display()),
        trace,
        longest_ms: lengths.flat_map(str::parse).fold(0.0, f64::max) / 1e6,
    })
}

fn on_report(scenario: &str) -> Result<Value> {
    Ok(visit(scenario, &REPORT.address, "")?.0)
}

#[test]
#[ignore = "needs root and set-up"]
fn a_frames_timeline_zooms_and_pans() -> Result<()> {
    on_report("timeline").map(drop)
}

#[test]
#[ignore = "needs root and set-up"]
fn a_reload_and_a_shared_address_show_the_same_view() -> Result<()> {
    on_report("address").map(drop)
}

#[test]
#[ignore = "needs root and set-up"]
fn switching_the_process_while_zoomed_shows_its_frames() -> Result<()> {
    // It presents 135 times, and the first has no start.
    assert_eq!(on_report("switching")?["all"], 134);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_keyboard_and_touch_reach_the_controls_and_the_details() -> Result<()> {
    on_report("keyboard").and(on_report("touch")).map(drop)
}

#[test]
#[ignore = "needs root and set-up"]
fn a_report_opens_on_the_worst_frame_of_all_and_counts_as_why_does() -> Result<()> {
    let seen = on_report("worst")?;
    let said = |key: &str| seen[key].as_str().unwrap_or_default();
    assert!(
        said("first").starts_with("busy") && said("chosen").starts_with(NAME),
        "{seen}"
    );
    assert_near(
        "worst",
        milliseconds(&seen["sentence"]),
        REPORT.longest_ms,
        50.0,
    );
    assert_eq!(seen["stack"][0], "load_level");
    assert!(has(&seen["chain"], NAME), "{seen}");
    assert!(
        said("grown").ends_with("in this frame, usually 0 µs"),
        "{seen}"
    );
    assert!(
        has(&seen["usual"], "main") && !has(&seen["usual"], "load_level"),
        "{seen}"
    );

    let why = |arguments: &[&str]| {
        output(
            Command::new(gputrace())
                .arg("why")
                .arg(&REPORT.trace)
                .args(arguments),
        )
    };
    let all = why(&[])?;
    assert!(
        has(&seen["findings"], all.lines().next().context("no line")?),
        "{all}{seen}"
    );
    let pid = said("chosen").split(['(', ')']).nth(1).context("no pid")?;
    assert!(why(&["-p", pid])?.starts_with(said("late")), "{seen}");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_report_explains_the_frame_that_is_clicked_and_needs_no_network() -> Result<()> {
    let (
        seen,
        Report {
            address,
            longest_ms,
            ..
        },
    ) = (on_report("report")?, &*REPORT);
    assert!(has(&seen["cells"], NAME), "{seen}");
    assert_eq!(seen["requests"], json!([address]));
    assert_near("worst", milliseconds(&seen["worst"]), *longest_ms, 50.0);
    assert!(
        has(&seen["stack"], "load_level") && has(&seen["blocked"], "load_level"),
        "{seen}"
    );
    assert!(
        seen["other"] != seen["worst"] && seen["timeline"] == true,
        "{seen}"
    );
    assert!(seen["zoomed"].as_f64() > Some(0.99), "{seen}");
    // The clicks cross both spikes, and the light frames between them.
    let mut spikes = Vec::from_iter(seen["sweep"].as_array().context("no clicks")?);
    spikes.retain(|sentence| milliseconds(sentence) >= 550.0);
    spikes.dedup();
    assert!(
        spikes.len() == 2 && has(&seen["sweep"], "It was not late"),
        "{seen}"
    );
    Ok(())
}

/// `top --web`, and its address.
fn serve(pids: &str) -> Result<(Guarded, String)> {
    let mut top = Command::new(gputrace());
    top.args(["top", "--web", "0", "-p", pids]);
    let mut top = Guarded::spawn(top.stdout(Stdio::piped()));
    let mut lines = BufReader::new(top.child().stdout.take().context("no pipe")?).lines();
    Ok((top, lines.next().context("no address")??))
}

/// These scenarios mostly wait, so they run side by side, once.
fn on_live(scenario: &str) -> Result<(Value, PathBuf)> {
    type Running = JoinHandle<Result<(Value, PathBuf)>>;
    static RUNS: LazyLock<Mutex<BTreeMap<&str, Running>>> = LazyLock::new(|| {
        let runs = ["stop", "stall", "second"].map(|name| (name, spawn(move || run_live(name))));
        // None may outlast the test that started it.
        while !runs.iter().all(|(_, run)| run.is_finished()) {
            std::thread::sleep(Duration::from_millis(100));
        }
        Mutex::new(runs.into())
    });
    let run = RUNS.lock().unwrap().remove(scenario);
    (run.context("no such scenario")?.join()).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs a scenario on the live page of a program with 50 frames a second.
fn run_live(scenario: &str) -> Result<(Value, PathBuf)> {
    let mut game = Command::new(spiky());
    let mut game = Guarded::spawn(game.args(["0", "1000000", "0"]).stdout(Stdio::null()));
    let (_top, address) = serve(&game.pid())?;
    visit(scenario, &address, &game.pid())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_program_that_was_stopped_for_longer_than_the_view_has_one_very_long_frame() -> Result<()> {
    let (seen, _) = on_live("stop")?;
    let stopped = seen["milliseconds"].as_f64().context("no time")?;
    assert_near("frame", milliseconds(&seen["sentence"]), stopped, 500.0);
    assert!(seen["fps"].as_f64() < Some(25.0), "{seen}");
    assert!(seen["meanwhile"].to_string().contains("freeze"), "{seen}");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_stalled_page_says_that_it_is_stale_and_then_resumes_with_its_focus() -> Result<()> {
    on_live("stall").map(drop)
}

#[test]
#[ignore = "needs root and set-up"]
fn a_frozen_view_can_be_reloaded_and_captured_beside_a_second_page() -> Result<()> {
    let (seen, folder) = on_live("second")?;
    assert_captured(folder.join("frozen.pftrace"), &seen["late"], "true")
}

fn status(server: &str, path: &str, host: &str) -> Result<String> {
    let mut stream = TcpStream::connect(server)?;
    write!(stream, "GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n")?;
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start)?;
    Ok(text(&start[9..]).into())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_live_page_freezes_captures_and_switches_groups() -> Result<()> {
    let quietly = |command: &mut Command| Guarded::spawn(command.stdout(Stdio::null()));
    let mut game = quietly(Command::new(spiky()).args(["0", "20", "300", NAME]));
    let scoped = compile("lifecycle", &["sdk/lifecycle.c"], &[]);
    let mut scoped = quietly(Command::new(scoped).arg("forever"));
    let pids = format!("{},{}", game.pid(), scoped.pid());
    let (mut top, address) = serve(&pids)?;

    let (server, path) = address["http://".len()..]
        .split_once('/')
        .context("no token")?;
    assert!(server.starts_with("127.0.0.1:"), "{address}");
    assert_eq!(status(server, path, server)?, "200");
    assert_eq!(status(server, path, "rebound.example")?, "403");
    for guess in ["", "view", "0/view"] {
        assert_eq!(status(server, guess, server)?, "404");
    }

    let (seen, folder) = visit("live", &address, "")?;
    assert!(has(&seen["cells"], NAME), "{seen}");
    assert_near("spike", milliseconds(&seen["sentence"]), 350.0, 100.0);
    assert_eq!(seen["held"], true);
    let of_game = format!("pid = {}", game.pid());
    assert_captured(folder.join("frozen.pftrace"), &seen["frozen"], &of_game)?;

    let silence = "select max(iif(name = 'tick', ts, null)) - max(iif(name = 'mix', ts, trace_start())) from slice";
    let silence_ns =
        |name| anyhow::Ok(query_clean(folder.join(name), &[silence])?[0].scalar::<i64>());
    assert!(silence_ns("frozen.pftrace")? < 500_000_000);
    assert!(silence_ns("switched.pftrace")? > 1_000_000_000);
    top.signal(libc::SIGINT);
    succeeded(top.finish());
    Ok(())
}
