//! rocprofv3's CSV files as timeline items, alone or joined to a recording. See `docs/import.md`.

mod files;
mod items;
mod join;
mod launches;
mod rows;
mod run;
mod table;
#[cfg(test)]
mod tests;
mod threads;

use std::collections::BTreeMap;
use std::io::BufRead;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gputrace_counters::{definitions::Definitions, portable_counters};
use gputrace_trace::{End, Item, Session, Sink, SourceName, ThreadId, WorkKind};
use rustc_hash::FxHashSet;

use self::items::Destination;
use self::{rows::Shared, run::Run, table::Table};

const DRIVER: &str = "amdgpu";
/// Rows are joined in memory, where each takes under 200 bytes.
const MAX_ROWS: usize = 20_000_000;

#[derive(Default)]
pub struct Import {
    /// By the start of their files' paths, and by `Guid` where `rocpd` has put several in one file.
    runs: BTreeMap<(PathBuf, String), Run>,
    shared: Shared,
    rows: usize,
    /// What the user should know about the result.
    pub notes: Vec<String>,
}

impl Import {
    /// Reads one file's bytes. Its path says only which other files are of the same process.
    pub fn read(&mut self, path: &Path, input: impl BufRead) -> Result<()> {
        let mut table = Table::new(input)?;
        let Some(layout) = rows::layout(&table)? else {
            let path = path.display();
            (self.notes).push(format!(
                "skipping {path}: gputrace has no use for this table"
            ));
            return Ok(());
        };
        let (stem, named_pid) = files::run_of(path);
        let (guid, mut key) = (table.find("Guid")?, (stem, String::new()));
        let mut run = None;
        while table.advance()? {
            self.rows += 1;
            ensure!(
                self.rows <= MAX_ROWS,
                "there are over {MAX_ROWS} rows in all; import fewer files, or profile a shorter time"
            );
            if let Some(guid) = guid.map(|guid| table.text(guid)).filter(|id| *id != key.1) {
                (key.1, run) = (guid.into(), None);
            }
            let current = match run.take() {
                Some(current) => current,
                None => self.runs.entry(key.clone()).or_default(),
            };
            current.named_pid = named_pid;
            current.add(layout(&table, &mut self.shared)?);
            run = Some(current);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Writes a trace of the rows alone. `definitions` are files of further derived counters.
    pub fn write(&mut self, definitions: &[PathBuf], sink: &mut dyn Sink) -> Result<()> {
        let definitions = self.link(definitions)?;
        let mut taken = FxHashSet::default();
        for (position, run) in self.runs.values_mut().enumerate() {
            let ids = |ThreadId { pid, tid }| [pid, tid];
            let own: FxHashSet<_> = run.threads().flat_map(ids).filter(|&id| id != 0).collect();
            match own.is_disjoint(&taken) {
                true => taken.extend(own),
                false => run.rename_threads(|thread| run::set_apart(thread, position)),
            }
        }
        let time = self.time().unwrap_or(0..0);
        sink.item(Item::Session(Box::new(Session {
            start: time.start,
            target: "rocprofv3's files".into(),
            sources: vec![SourceName::Rocprof],
            ..Session::default()
        })))?;
        let destination = Destination {
            start: time.start,
            ..Destination::default()
        };
        self.emit(&destination, &definitions, sink)?;
        sink.item(Item::End(Box::new(End {
            time: time.end.max(time.start + self.untimed() as u64),
            ..End::default()
        })))
    }

    /// How much there is, in words.
    pub fn describe(&self) -> String {
        let works = || self.runs.values().flat_map(|run| &run.works);
        let calls =
            || (self.runs.values().flat_map(|run| &run.calls)).filter(|call| !call.recorded);
        let kernels = works().filter(|work| work.kind == WorkKind::Kernel).count();
        let markers = calls().filter(|call| call.is_marker()).count();
        let counts = [
            ("kernels", kernels),
            ("copies", works().count() - kernels),
            (
                "with a known launch",
                works().flat_map(|work| work.launch).count(),
            ),
            ("calls", calls().count() - markers),
            ("markers", markers),
            (
                "counter values",
                works().map(|work| work.counters.len()).sum(),
            ),
        ];
        let counts = counts.iter().filter(|count| count.1 > 0);
        let counts: Vec<_> = counts
            .map(|(what, count)| format!("{what}: {count}"))
            .collect();
        match counts.is_empty() {
            true => "no kernels, copies or calls".into(),
            false => counts.join(", "),
        }
    }

    /// Joins each run's rows, and loads the counters that can be derived from them.
    fn link(&mut self, definitions: &[PathBuf]) -> Result<Definitions> {
        self.runs.values_mut().for_each(Run::link);
        if let untimed @ 1.. = self.untimed() {
            self.notes.push(format!(
                "dispatches with counters but no times stand at the trace's start ({untimed}); \
                 add the run's kernel_trace.csv to place them"
            ));
        }
        let works = self.runs.values().flat_map(|run| &run.works);
        let counters = works.flat_map(|work| &work.counters);
        if let count @ 1.. = counters
            .clone()
            .filter(|(_, value)| !value.is_finite())
            .count()
        {
            (self.notes).push(format!(
                "counter values that are nan or inf are left out ({count})"
            ));
        }
        let here: FxHashSet<_> = counters.map(|(name, _)| &**name).collect();
        let portable = portable_counters().into_iter().map(|counter| counter.name);
        Definitions::load(
            definitions,
            portable.chain(here.into_iter().map(Into::into)),
        )
    }

    fn untimed(&self) -> usize {
        let works = self.runs.values().flat_map(|run| &run.works);
        works.filter(|work| work.time.is_none()).count()
    }

    /// From the first row's start to the last one's end.
    fn time(&self) -> Option<Range<u64>> {
        let times = self.runs.values().flat_map(|run| {
            let works = run.works.iter().filter_map(|work| work.time.clone());
            works.chain(run.calls.iter().map(|call| call.time.clone()))
        });
        times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}
