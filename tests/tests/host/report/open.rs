//! `open`, with the real UI and with requests that it must refuse. Every server is the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use gputrace_tests::gputrace;
use xtask::perfetto::{node, ui_dir};

use super::scene::game;

const UI: &str = "http://127.0.0.1:1";
const NOBODY: u32 = 65534;

/// A child that prints lines, and ends with the test.
struct Running(Child, BufReader<std::process::ChildStdout>);

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().unwrap());
        Ok(Self(child, output))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.1.read_line(&mut line)?;
        Ok(line.trim_end().into())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn open(program: &Path, trace: &Path, ui: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .arg("open")
        .arg(trace)
        .args(["--port", "0", "--ui", ui]);
    command
}

/// The host and the path at which a link says that the trace is.
fn offered(link: &str) -> (&str, &str) {
    let url = link.split_once("url=http://").unwrap().1;
    url.split_at(url.find('/').unwrap())
}

fn request(method: &str, path: &str, host: &str, origin: &str) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\nHost: {host}\r\nOrigin: {origin}\r\nConnection: close\r\n\r\n"
    )
}

fn send(address: &str, request: &str) -> Result<Vec<u8>> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, Vec::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_end(&mut response)?;
    Ok(response)
}

#[test]
#[ignore = "needs set-up"]
fn the_real_ui_loads_the_trace() -> Result<()> {
    let trace = game("game").file();
    let jobs = "select count(*) id from slice where category = 'gpu.job'";
    let mut browser = Running::start(node("tests/perfetto/open.cjs")?.arg(ui_dir()?).arg(jobs))?;
    let mut server = Running::start(&mut open(gputrace(), trace.path(), &browser.line()?))?;
    writeln!(browser.0.stdin.take().unwrap(), "{}", server.line()?)?;
    assert_eq!(browser.line()?, "3");
    assert!(browser.0.wait()?.success() && server.0.wait()?.success());
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn the_real_ui_pins_frames_engines_and_the_display_and_goes_to_the_frame() -> Result<()> {
    let trace = xtask::paths::workspace().join("tests/released/format-1.pftrace");
    let frame = |columns| format!("select {columns} from slice where category = 'frame'");
    let worst = frame("id") + " and name like 'late%' order by dur desc limit 1";
    let mut browser = Running::start(node("tests/perfetto/open.cjs")?.arg(ui_dir()?).arg(worst))?;
    let mut server = Running::start(&mut open(gputrace(), &trace, &browser.line()?))?;
    writeln!(browser.0.stdin.take().unwrap(), "{}", server.line()?)?;
    let id: u64 = browser.line()?.parse()?;
    let shown: serde_json::Value = serde_json::from_str(&browser.line()?)?;
    assert_eq!(
        shown["pinned"],
        serde_json::json!(["frame", "control", "display.flip"])
    );
    assert_eq!(shown["selected"], id);
    // The trace is 12 s long.
    assert!(shown["visible_ns"].as_f64() < Some(1e9), "{shown}");

    let chosen = frame("'?ts=' || ts || '&dur=' || dur || '&'")
        + " and extract_arg(arg_set_id, 'debug.index') = 20";
    let place: String = gputrace_tests::query(&trace, &[&chosen])?[0].scalar();
    let link = Running::start(open(gputrace(), &trace, UI).args(["--frame", "20"]))?.line()?;
    assert!(link.contains(&place), "{place} in {link}");
    let refused = open(gputrace(), &trace, UI)
        .args(["--frame", "99999"])
        .output()?;
    assert!(String::from_utf8(refused.stderr)?.contains("it has no frame 99999"));
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn only_the_ui_with_the_token_gets_the_file_and_only_once() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (trace, bytes) = (
        folder.path().join("my game #1.pftrace"),
        b"0123456789".repeat(100_000),
    );
    fs::write(&trace, &bytes)?;
    let mut server = Running::start(&mut open(gputrace(), &trace, UI))?;
    let link = server.line()?;
    let (host, path) = offered(&link);
    assert!(
        host.starts_with("127.0.0.1:") && path.ends_with("/my_game__1.pftrace"),
        "{link}"
    );
    for (request, status) in [
        (request("GET", "/my_game__1.pftrace", host, UI), 404),
        (request("GET", &format!("{path}/../other"), host, UI), 404),
        (request("GET", path, "rebound.test", UI), 403),
        (request("GET", path, host, "http://127.0.0.1:2"), 403),
        (request("POST", path, host, UI), 405),
        (request("OPTIONS", path, host, UI), 200),
    ] {
        let response = String::from_utf8(send(host, &request)?)?;
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.len() < bytes.len(),
            "{request}{response}"
        );
    }
    let script = format!(
        r#"exec 3<>/dev/tcp/{}; printf %s "$0" >&3; head -1 <&3"#,
        host.replace(':', "/")
    );
    let get = request("GET", path, host, UI);
    let stranger = Command::new("bash")
        .args(["-c", &script, &get])
        .current_dir("/")
        .uid(NOBODY)
        .output()?;
    assert!(stranger.stdout.starts_with(b"HTTP/1.1 403"), "{stranger:?}");

    assert!(send(host, &get)?.ends_with(&bytes));
    assert!(server.0.wait()?.success());
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn a_user_gets_a_browser_and_root_gets_the_address() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [program, browser, trace, opened] =
        ["gputrace", "browser", "trace", "opened"].map(|name| folder.path().join(name));
    // The checkout may be closed to other users. A child writes the programs, as one that this
    // process held open could be busy when it is run.
    let script = r#"cp "$0" gputrace; echo trace > trace; mkfifo -m 666 opened
        printf '#!/bin/sh\necho "$(id -u) $1" > %s/opened\n' "$PWD" > browser; chmod 755 gputrace browser trace"#;
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .arg(gputrace())
            .current_dir(&folder)
            .status()?
            .success()
    );
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;

    let mut root = Running::start(
        open(&program, &trace, UI)
            .env("BROWSER", &browser)
            .stderr(Stdio::piped()),
    )?;
    let message = BufReader::new(root.0.stderr.take().unwrap())
        .lines()
        .next()
        .unwrap()?;
    assert!(
        message.contains("open this address in a browser"),
        "{message}"
    );
    let mut user = Running::start(
        open(&program, &trace, UI)
            .env("BROWSER", &browser)
            .current_dir("/")
            .uid(NOBODY),
    )?;
    let link = user.line()?;
    let started = Command::new("timeout")
        .args(["60", "cat"])
        .arg(opened)
        .output()?;
    assert_eq!(
        String::from_utf8(started.stdout)?,
        format!("{NOBODY} {link}\n")
    );
    Ok(())
}
