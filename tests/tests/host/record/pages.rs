//! `report --format html` and `top --web`, clicked through in Chromium.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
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

/// What the page showed. Its pictures and captures are in the folder.
fn visit(kind: &str, address: &str) -> Result<(Value, PathBuf)> {
    let folder = xtask::paths::target().join("pages").join(kind);
    xtask::cache::recreate(&folder)?;
    let mut browser = xtask::perfetto::node("tests/perfetto/pages.cjs")?;
    let seen: Value = serde_json::from_str(&output(browser.args([kind, address]).arg(&folder))?)?;
    assert_eq!((&seen["errors"], &seen["scripts"]), (&json!([]), &json!(2)));
    assert!(has(&seen["cells"], NAME), "{seen}");
    Ok((seen, folder))
}

fn has(texts: &Value, part: &str) -> bool {
    let mut texts = texts.as_array().into_iter().flatten();
    texts.any(|text| text.as_str().is_some_and(|text| text.contains(part)))
}

/// From "Frame 12 took 41.2 ms".
fn milliseconds(sentence: &Value) -> f64 {
    let word = sentence.as_str().and_then(|text| text.split(' ').nth(3));
    word.and_then(|word| word.parse().ok()).expect("a sentence")
}

#[test]
#[ignore = "needs root and set-up"]
fn the_report_explains_the_frame_that_is_clicked_and_needs_no_network() -> Result<()> {
    let place = Place::new();
    let mut record = place.record(&["--"]);
    let run = succeeded(
        record
            .arg(spiky())
            .args(["2", "40", "600", NAME])
            .output()?,
    );
    let lengths = text(&run.stdout).split_whitespace().skip(1).step_by(2);
    let longest_ms = lengths.flat_map(str::parse).fold(0.0, f64::max) / 1e6;
    let page = place.folder.path().join("report.html");
    output(
        Command::new(gputrace())
            .arg("report")
            .arg(&place.trace)
            .arg("-o")
            .arg(&page),
    )?;

    let address = format!("file://{}", page.display());
    let (seen, _) = visit("report", &address)?;
    assert_eq!(seen["requests"], json!([address]));
    assert_near("worst", milliseconds(&seen["worst"]), longest_ms, 50.0);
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
    let mut top = Command::new(gputrace());
    let mut top = Guarded::spawn(
        top.args(["top", "--web", "0", "-p", &pids])
            .stdout(Stdio::piped()),
    );
    let mut lines = BufReader::new(top.child().stdout.take().context("no pipe")?).lines();
    let address = lines.next().context("no address")??;

    let (server, path) = address["http://".len()..]
        .split_once('/')
        .context("no token")?;
    assert!(server.starts_with("127.0.0.1:"), "{address}");
    assert_eq!(status(server, path, server)?, "200");
    assert_eq!(status(server, path, "rebound.example")?, "403");
    for guess in ["", "view", "0/view"] {
        assert_eq!(status(server, guess, server)?, "404");
    }

    let (seen, folder) = visit("live", &address)?;
    assert_near("spike", milliseconds(&seen["sentence"]), 350.0, 100.0);
    assert_eq!(seen["held"], true);
    let frames = format!(
        "select count(*) from slice join process_track on track_id = process_track.id
        join process using (upid) where category = 'frame' and dur > 0 and pid = {}",
        game.pid()
    );
    let captured: u64 = query_clean(folder.join("frozen.pftrace"), &[&frames])?[0].scalar();
    let shown = seen["frozen"]
        .as_str()
        .and_then(|tile| tile.split(' ').next_back());
    let shown: u64 = shown.context("no count")?.parse()?;
    // The page leaves out the frames that the view's edges cut.
    assert!(
        (shown..=shown + 2).contains(&captured),
        "{shown} of {captured}"
    );

    let silence = "select max(iif(name = 'tick', ts, null)) - max(iif(name = 'mix', ts, trace_start())) from slice";
    let silence_ns =
        |name| anyhow::Ok(query_clean(folder.join(name), &[silence])?[0].scalar::<i64>());
    assert!(silence_ns("frozen.pftrace")? < 500_000_000);
    assert!(silence_ns("switched.pftrace")? > 1_000_000_000);
    top.signal(libc::SIGINT);
    succeeded(top.finish());
    Ok(())
}
