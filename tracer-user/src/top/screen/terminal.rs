//! Takes the terminal over, and gives it back on every way out.

use std::io::{self, stdout};
use std::mem::ManuallyDrop;

use nix::sys::signal::{Signal, raise};
use ratatui::crossterm::{cursor, event, execute, terminal};
use ratatui::{DefaultTerminal, Frame};
use tokio::sync::mpsc;

/// The inner terminal is never dropped: after a hang-up it would panic on printing its complaint.
pub struct Terminal(ManuallyDrop<DefaultTerminal>);

impl Terminal {
    /// Ratatui's panic hook leaves the screen before a panic's message is printed.
    pub fn enter() -> io::Result<Self> {
        Ok(Self(ManuallyDrop::new(ratatui::try_init()?)))
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(render).map(drop)
    }

    /// Draws everything afresh the next time.
    pub fn clear(&mut self) -> io::Result<()> {
        let area = self.0.size()?.into();
        self.0.resize(area)
    }

    /// Ctrl-Z, which raw mode turns into a key.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        raise(Signal::SIGTSTP)?;
        terminal::enable_raw_mode()?;
        execute!(stdout(), terminal::EnterAlternateScreen)?;
        self.clear()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn leave() {
    // Leaving a second time would move the cursor back over a panic's message.
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = ratatui::try_restore();
    }
    let _ = execute!(stdout(), cursor::Show);
}

/// Keys and resizes, until the terminal goes away.
pub fn events() -> mpsc::Receiver<event::Event> {
    let (sender, receiver) = mpsc::channel(64);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    });
    receiver
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    const INSIDE: &str = "GPUTRACE_TEST_IN_TERMINAL";

    /// Runs itself again in a terminal, which util-linux's `script` provides.
    #[test]
    fn a_panic_gives_the_terminal_back_before_its_message() {
        if std::env::var_os(INSIDE).is_some() {
            let mut terminal = super::Terminal::enter().unwrap();
            terminal.draw(|_| {}).unwrap();
            panic!("a planted fault");
        }
        let output = Command::new("script")
            .args(["-qc", r#""$TESTS" --nocapture "$TEST"; stty -a"#])
            .arg("/dev/null")
            .env("TESTS", std::env::current_exe().unwrap())
            .env("TEST", std::thread::current().name().unwrap())
            .envs([(INSIDE, "1"), ("SHELL", "/bin/sh")])
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let last = |part| {
            text.rfind(part)
                .unwrap_or_else(|| panic!("{part:?}: {text:?}"))
        };
        let (enter, leave, show_cursor) = ("\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h");
        let order = [
            enter,
            leave,
            "a planted fault",
            show_cursor,
            " icanon",
            " echo ",
        ];
        assert!(order.map(last).is_sorted(), "{text:?}");
    }
}
