//! Reads a profiler's files and writes their rows, with a progress bar for each step.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use gputrace_analysis::import::Import;
use gputrace_record::ftrace::Input;
use gputrace_trace::text::{printable, shorten};
use gputrace_trace::{Item, Sink, Time};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::NamedTempFile;

/// It is drawn only on a terminal, and clears itself when it is dropped.
fn bar(message: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent} %, {eta} left");
    ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}

pub fn read(import: &mut Import, path: &Path, input: &Input) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let bar = bar(format!("reading {}", shorten(&printable(&name), 40)));
    let show = |done, all| {
        bar.set_length(all);
        bar.set_position(done);
    };
    let mut content = Watched(input.content()?, || {
        input.position().map(|(done, all)| show(done, all))
    });
    if !Import::is_database(input.head()) {
        return import.read(path, BufReader::with_capacity(1 << 16, content));
    }
    if is_plain_database(path) {
        return import.read_database(path, path, &show);
    }
    // SQLite needs a file that it can seek in.
    let copy =
        NamedTempFile::new().and_then(|mut copy| io::copy(&mut content, &mut copy).map(|_| copy));
    let folder = std::env::temp_dir();
    let copy = copy.with_context(|| format!("cannot unpack it into {}", folder.display()))?;
    import.read_database(path, copy.path(), &show)
}

fn is_plain_database(path: &Path) -> bool {
    let mut head = [0; 16];
    path != "-"
        && path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut head).is_ok())
        && Import::is_database(&head)
}

/// Calls the function before each read.
struct Watched<R, F>(R, F);

impl<R: Read, F: Fn() -> io::Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1()?;
        self.0.read(buffer)
    }
}

/// Shows how many of the rows have been written.
pub struct Counting<S> {
    sink: S,
    bar: ProgressBar,
}

impl<S> Counting<S> {
    pub fn new(sink: S, rows: usize) -> Self {
        let bar = bar("writing".into());
        bar.set_length(rows as u64);
        Self { sink, bar }
    }
}

impl<S: Sink> Sink for Counting<S> {
    fn item(&mut self, item: Item) -> Result<()> {
        if let Item::Job(_) | Item::Span(_) = item {
            self.bar.inc(1);
        }
        self.sink.item(item)
    }

    fn progress(&mut self, time: Time) -> Result<()> {
        self.sink.progress(time)
    }
}
