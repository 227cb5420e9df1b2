//! The interactive screen.

mod detail;
mod draw;
mod gpus;
mod scopes;
mod state;
mod style;
mod terminal;
#[cfg(test)]
mod tests;

use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use gputrace_record::process::say;
use gputrace_trace::text::printable;
use ratatui::crossterm::event::Event;

use self::state::{Request, State};
use self::terminal::Terminal;
use super::Watch;
use super::recorder::Recorder;
use super::view::View;

/// Moves a recording's clock on between intervals.
const TICK: Duration = Duration::from_secs(1);

pub async fn run(watch: &mut Watch) -> Result<()> {
    let mut screen = Screen {
        state: State::new(
            printable(watch.host()).into(),
            watch.remark.as_ref().map(|remark| printable(remark).into()),
            watch.shows_every_process(),
        ),
        recorder: None,
        files: Vec::new(),
    };
    screen.state.scopes.switches = watch.options.switches.clone();
    // A log line would be written across the screen.
    log::set_max_level(log::LevelFilter::Off);
    let outcome = screen.run(watch).await;
    if let Some(mut recorder) = screen.recorder.take() {
        recorder.stop();
        match recorder.finished().await {
            Ok(file) => screen.files.push(file),
            Err(error) => say(format!("{error:#}")),
        }
    }
    for file in screen.files {
        say(format!("wrote {file}; see it with `gputrace open {file}`"));
    }
    outcome
}

struct Screen {
    state: State,
    recorder: Option<Recorder>,
    files: Vec<String>,
}

impl Screen {
    async fn run(&mut self, watch: &mut Watch) -> Result<()> {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut terminal = Terminal::enter()?;
        let mut events = terminal::events();
        loop {
            let recording = self.recorder.as_ref();
            let recording = recording.map(|r| (r.pid, r.began.elapsed().as_secs()));
            terminal.draw(|frame| draw::draw(frame, &mut self.state, recording, colour))?;
            let recorded = async {
                match &mut self.recorder {
                    Some(recorder) => recorder.finished().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                interval = watch.next() => match interval? {
                    Some(interval) => self.state.update(View::new(&interval)),
                    None => return Ok(()),
                },
                event = events.recv() => match event {
                    Some(Event::Key(key)) => match self.state.key(key) {
                        Some(Request::Quit) => return Ok(()),
                        Some(Request::Suspend) => terminal.suspend()?,
                        Some(Request::Redraw) => terminal.clear()?,
                        Some(Request::Record) => self.toggle_recording(watch),
                        None => {}
                    },
                    Some(_) => {}
                    None => return Ok(()),
                },
                outcome = recorded => {
                    self.recorder = None;
                    self.files.extend(outcome.as_ref().ok().cloned());
                    self.tell(outcome.map(|file| format!("Wrote {file}")));
                }
                () = tokio::time::sleep(TICK), if recording.is_some() => {}
            }
        }
    }

    fn toggle_recording(&mut self, watch: &Watch) {
        match (&self.recorder, self.state.selected_pid()) {
            (Some(recorder), _) => recorder.stop(),
            (None, Some(pid)) if self.state.traced() => {
                match Recorder::start(pid, watch.is_narrowed(), &watch.options.probes) {
                    Ok(recorder) => self.recorder = Some(recorder),
                    Err(error) => self.tell(Err(error)),
                }
            }
            (None, Some(pid)) => self.tell(Ok(format!(
                "This screen is not tracing. To record, run: sudo gputrace record -p {pid}"
            ))),
            (None, None) => self.tell(Ok("There is no process to record.".into())),
        }
    }

    fn tell(&mut self, outcome: Result<String>) {
        let text = outcome.unwrap_or_else(|error| format!("{error:#}"));
        self.state.message = Some(printable(&text).into());
    }
}
