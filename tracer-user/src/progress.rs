//! Waits for the probes before a recording's clock starts, and tells the user why it takes long.

use std::time::{Duration, Instant};

use gputrace_record::process::say;
use gputrace_record::tracer::Watching;
use indicatif::ProgressBar;

const POLL: Duration = Duration::from_millis(2);
/// A shorter wait is not worth a message.
const QUIET: Duration = Duration::from_millis(300);

pub async fn await_probes(watching: &Watching) {
    let (began, mut line) = (Instant::now(), None);
    while !watching.is_ready() {
        if began.elapsed() > QUIET {
            let line = line.get_or_insert_with(|| {
                say("placing probes; the recording starts once they are in");
                // It is drawn only on a terminal, and clears itself when it is dropped.
                ProgressBar::new_spinner()
            });
            line.set_message(gputrace_trace::text::printable(&watching.to_string()).to_string());
        }
        tokio::time::sleep(POLL).await;
    }
}
