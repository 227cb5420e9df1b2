//! The screen, in a tmux server of the test's own.

use std::fs;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{gputrace, query_clean, quote};

use super::{Machine, Running, eventually, text};

struct Tmux(Machine);

impl Tmux {
    fn new(machine: Machine) -> Self {
        let tmux = Self(machine);
        tmux.run(&["new-session", "-d", "-x", "80", "-y", "24", "sh"]);
        tmux
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path("socket"));
        command.args(arguments).current_dir(self.0.path(""));
        command.env("LC_ALL", "C.UTF-8").env_remove("NO_COLOR");
        command
    }

    fn run(&self, arguments: &[&str]) -> String {
        text(&mut self.command(arguments))
    }

    fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    /// The shell notes the terminal's modes around it, its pid and its status.
    fn start(&self, environment: &str, arguments: &str) {
        let _ = fs::remove_file(self.0.path("status"));
        let script = format!(
            "stty -g > before; {environment} sh -c 'echo $$ > pid; exec \"$@\"' - {} top {arguments}
             status=$?; stty -g > after; echo $status > status",
            quote(gputrace())
        );
        self.0.write("script", &script);
        self.press(&["sh script", "Enter"]);
    }

    #[track_caller]
    fn until(&self, holds: impl Fn(&str) -> bool) -> String {
        eventually(|| match self.run(&["capture-pane", "-p"]) {
            screen if holds(&screen) => Ok(screen),
            screen => Err(screen),
        })
    }

    #[track_caller]
    fn shows(&self, parts: &[&str]) -> String {
        self.until(|screen| parts.iter().all(|part| screen.contains(part)))
    }

    fn has_colour(&self) -> bool {
        self.run(&["capture-pane", "-pe"]).contains("38;5;")
    }

    #[track_caller]
    fn assert_restored(&self) {
        let read = |name| fs::read_to_string(self.0.path(name)).unwrap_or_default();
        eventually(|| {
            (read("status") == "0\n")
                .then_some(())
                .ok_or(read("status"))
        });
        assert_eq!(read("before"), read("after"));
        let modes = ["display-message", "-p", "#{alternate_on} #{cursor_flag}"];
        eventually(|| {
            (self.run(&modes) == "0 1\n")
                .then_some(())
                .ok_or(self.run(&modes))
        });
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}

const FIXTURES: &str = "--sysfs sys --procfs proc -i 100ms";

#[test]
#[ignore = "needs root and set-up"]
fn it_fits_resizes_and_takes_keys() {
    let tmux = Tmux::new(Machine::laptop("游戏\x1b[2J"));
    tmux.start("", FIXTURES);
    let parts = [
        "37% busy",
        "61 °C",
        "asleep",
        "not measurable",
        "游戏\\u{1b}",
        "200M",
        "q quit",
    ];
    for (width, height) in [(80, 24), (200, 60), (80, 24)] {
        tmux.run(&[
            "resize-window",
            "-x",
            &width.to_string(),
            "-y",
            &height.to_string(),
        ]);
        tmux.until(|screen| {
            let end = |part| {
                let line = screen.lines().find(|line| line.contains(part))?;
                let before = line.split(part).next()?.chars();
                Some(
                    before
                        .map(|c| if "游戏".contains(c) { 2 } else { 1 })
                        .sum::<usize>(),
                )
            };
            let is_whole = |line: &str| line.ends_with('╮') && line.chars().count() == width;
            parts.iter().all(|part| screen.contains(part))
                && screen.lines().any(is_whole)
                && screen
                    .lines()
                    .nth(height - 1)
                    .is_some_and(|l| l.contains("quit"))
                && end("300M") == end("200M")
        });
    }
    assert!(tmux.has_colour());
    tmux.press(&["/", "train", "Enter"]);
    tmux.until(|screen| screen.contains("trainer") && !screen.contains("游戏"));
    tmux.press(&["Enter", "r"]);
    tmux.shows(&["trainer pid 11", "sudo gputrace record -p 11"]);
    tmux.press(&["Space", "?"]);
    tmux.shows(&["paused", "Keys and columns"]);
    tmux.press(&["q"]);
    tmux.assert_restored();
}

#[test]
#[ignore = "needs root and set-up"]
fn no_color_is_obeyed_and_every_way_out_restores_the_terminal() -> Result<()> {
    let tmux = Tmux::new(Machine::laptop("game"));
    for way in ["C-c", "TERM", "INT", "HUP"] {
        tmux.start("NO_COLOR=1", FIXTURES);
        tmux.shows(&["37% busy", "q quit"]);
        assert!(!tmux.has_colour());
        let selection = "7m";
        assert!(tmux.run(&["capture-pane", "-pe"]).contains(selection));
        match way {
            "C-c" => tmux.press(&[way]),
            _ => {
                let pid = fs::read_to_string(tmux.0.path("pid"))?;
                text(Command::new("sh").args(["-c", &format!("kill -{way} {pid}")]));
            }
        }
        tmux.assert_restored();
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_record_key_writes_a_trace_and_leaves_the_screen_alone() -> Result<()> {
    let target = Running::fifth_busy("target");
    let tmux = Tmux::new(Machine::new());
    tmux.start("", &format!("-p {} -i 200ms", target.0.id()));
    tmux.shows(&["target", "tracing, nothing lost"]);
    tmux.press(&["Enter", "r"]);
    let file = eventually(|| {
        let mut files = tmux
            .0
            .path("")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let trace = files.find(|path| path.extension() == Some("pftrace".as_ref()));
        let trace = trace.filter(|path| path.metadata().unwrap().len() > 2000);
        trace.ok_or("no trace".into())
    });
    tmux.shows(&["● recording", " burn"]);
    tmux.press(&["r"]);
    let screen = tmux.shows(&["Wrote gputrace-", " burn"]);
    assert!(
        screen.starts_with(" gputrace top") && !screen.contains("gputrace:"),
        "{screen}"
    );
    tmux.press(&["q"]);
    tmux.assert_restored();
    let sampled =
        "select distinct pid from perf_sample join thread using (utid) join process using (upid)";
    assert_eq!(
        query_clean(&file, &[sampled])?[0].scalar::<i64>(),
        i64::from(target.0.id())
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_scopes_page_switches_groups_and_categories() -> Result<()> {
    let program = gputrace_tests::compile("lifecycle", &["sdk/lifecycle.c"], &[]);
    let mut forever = Command::new(program);
    let quiet = std::process::Stdio::null();
    let target = Running(forever.arg("forever").stdout(quiet).spawn()?);
    let tmux = Tmux::new(Machine::new());
    tmux.run(&["resize-window", "-x", "120", "-y", "40"]);
    tmux.start("", &format!("-p {} -i 100ms", target.0.id()));
    tmux.shows(&["g scopes"]);
    tmux.press(&["g"]);
    tmux.shows(&["game: tick", "sound: mix", "before any tracer"]);
    tmux.press(&["Enter"]);
    tmux.until(|screen| !screen.contains("game: tick") && screen.contains("sound: mix"));
    tmux.press(&["Enter", "Right", "c"]);
    tmux.until(|screen| screen.contains("game: tick") && !screen.contains("sound: mix"));
    Ok(())
}
