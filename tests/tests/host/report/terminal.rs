//! `report` on a terminal.

use std::process::Command;

use anyhow::Result;
use gputrace_tests::{gputrace, quote};
use xtask::command::output;

use super::scene::game;

#[test]
fn a_report_fits_the_terminal_keeps_every_figure_and_has_colour_only_there() -> Result<()> {
    let trace = game("game").file();
    let report = format!("{} report {}", quote(gputrace()), quote(trace.path()));
    let on_terminal = |no_colour| {
        let mut script = Command::new("script");
        script.args([
            "-qec",
            &format!("stty cols 60 rows 24; {report}"),
            "/dev/null",
        ]);
        output(script.env("NO_COLOR", no_colour).env("TERM", "xterm"))
    };
    let piped = output(Command::new("sh").args(["-c", &report]))?;
    let widest = |text: &str| text.lines().map(|line| line.chars().count()).max();
    let narrow = on_terminal("1")?;
    assert!(
        widest(&piped) > Some(60) && widest(&narrow) <= Some(60),
        "{narrow}"
    );
    for figure in piped
        .split_whitespace()
        .filter(|word| word.parse::<f64>().is_ok())
    {
        let count = |text: &str| {
            text.split_whitespace()
                .filter(|&word| word == figure)
                .count()
        };
        assert!(count(&narrow) >= count(&piped), "{figure} in {narrow}");
    }
    assert!(!piped.contains('\x1b') && !narrow.contains('\x1b'));
    assert!(on_terminal("")?.contains("\x1b[1m"));
    Ok(())
}
