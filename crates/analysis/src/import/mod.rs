//! The files of rocprofv3 and of PyTorch's profiler as timeline items, alone or joined to a
//! recording. See `docs/import.md`.

mod files;
mod items;
mod join;
mod json;
mod kinds;
mod kineto;
mod launches;
mod layouts;
// SQLite is C, which cannot be built for another system without that system's compiler.
#[cfg(unix)]
mod rocpd;
mod rocprof_json;
mod rows;
mod run;
mod stacks;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod threads;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gputrace_counters::{definitions::Definitions, portable_counters};
use gputrace_trace::{
    Complete, End, Item, Nanos, Session, Sink, SourceName, ThreadId, Time, WorkKind,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::items::Destination;
pub use self::kinds::Foreign;
use self::kinds::Kind;
use self::run::{Form, Run};
use self::{rows::Shared, stream::Stream, table::Table};

const DRIVER: &str = "amdgpu";
/// The group of the Python calls in a PyTorch trace.
pub const PYTHON: &str = "python";
/// Rows are joined in memory, where each takes under 100 bytes.
const MAX_ROWS: usize = 20_000_000;
/// The time between two marks that say how far the trace is complete.
const MARK: Nanos = Nanos::millis(100);

#[derive(Default)]
pub struct Import {
    /// By the start of their files' paths, and by `Guid` or position where a file holds several.
    runs: BTreeMap<(PathBuf, String), Run>,
    shared: Shared,
    rows: usize,
    /// What the user should know about the result.
    pub notes: Vec<String>,
}

fn check_rows(rows: usize) -> Result<()> {
    ensure!(
        rows <= MAX_ROWS,
        "there are over {MAX_ROWS} rows in all; import fewer files, or profile a shorter time"
    );
    Ok(())
}

impl Import {
    /// Whether a file that begins so is for [`Self::read_database`].
    pub fn is_database(head: &[u8]) -> bool {
        Kind::of(head).is_ok_and(|kind| kind == Kind::Database)
    }

    /// Reads one file's bytes. Its path says only which other files are of the same process.
    /// A file of another kind is a [`Foreign`] error.
    pub fn read(&mut self, path: &Path, mut input: impl BufRead) -> Result<()> {
        let head = input.fill_buf()?;
        match Kind::of(head)? {
            Kind::Table => self.read_table(path, input),
            Kind::Json => {
                if head.starts_with(kinds::BYTE_ORDER_MARK) {
                    input.consume(kinds::BYTE_ORDER_MARK.len());
                }
                self.add_runs(path, json::read(input)?)
            }
            Kind::Database => bail!("it is a database, which cannot be read as a stream"),
        }
    }

    /// `plain` is the file at `path`, or an unpacked copy. `progress` takes the rows read and all.
    #[cfg(unix)]
    pub fn read_database(
        &mut self,
        path: &Path,
        plain: &Path,
        progress: rocpd::Progress,
    ) -> Result<()> {
        self.add_runs(path, rocpd::read(plain, progress)?)
    }

    fn add_runs(&mut self, path: &Path, runs: Vec<Run>) -> Result<()> {
        for (position, run) in runs.into_iter().enumerate() {
            self.rows += run.rows();
            check_rows(self.rows)?;
            if !run.unused.is_empty() {
                let unused = run.unused.join(" and ");
                (self.notes).push(format!("skipping the {unused} in {}", path.display()));
            }
            self.runs
                .insert((path.into(), format!("{position:08}")), run);
        }
        Ok(())
    }

    fn read_table(&mut self, path: &Path, input: impl BufRead) -> Result<()> {
        let mut table = Table::new(input)?;
        let layout = match layouts::layout(&table) {
            Err(error) if !error.is::<Foreign>() && files::is_other_table(path) => {
                bail!(Foreign(
                    "a table with only some of the columns of those that gputrace reads"
                ))
            }
            layout => layout?,
        };
        let (stem, named_pid) = files::run_of(path);
        let (guid, mut key) = (table.find("Guid")?, (stem, String::new()));
        let mut run = None;
        while table.advance()? {
            self.rows += 1;
            check_rows(self.rows)?;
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

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Writes a trace of the rows alone. `definitions` are files of further derived counters.
    pub fn write(&mut self, definitions: &[PathBuf], sink: &mut dyn Sink) -> Result<()> {
        let definitions = self.link(definitions)?;
        let sources = self.sources();
        ensure!(
            sources.len() < 2,
            "PyTorch and rocprofv3 read different clocks; import their files apart, or both --into a recording"
        );
        let mut taken = FxHashSet::default();
        for (position, run) in self.runs.values_mut().enumerate() {
            let ids = |ThreadId { pid, tid }| [pid.0, tid.0];
            let own: FxHashSet<_> = run.threads().flat_map(ids).filter(|&id| id != 0).collect();
            match own.is_disjoint(&taken) {
                true => taken.extend(own),
                false => run.rename_threads(|thread| run::set_apart(thread, position)),
            }
        }
        let time = self.time().unwrap_or(Time::ZERO..Time::ZERO);
        let (target, realtime) = match sources == [SourceName::Pytorch] {
            true => ("PyTorch's profile", time.start),
            false => ("rocprofv3's files", Time::ZERO),
        };
        sink.item(Item::Session(Box::new(Session {
            start: time.start,
            realtime,
            target: target.into(),
            sources,
            ..Session::default()
        })))?;
        let destination = Destination {
            start: time.start,
            ..Destination::default()
        };
        let mut rows = Stream::new(self.runs.values().collect(), &destination, &definitions);
        rows.introduce(sink)?;
        while let Some(next) = rows.next_time() {
            let until = next.max(time.start) + MARK;
            rows.write_until(until, sink)?;
            let complete = until - rows.longest_queue_ns;
            if time.contains(&complete) {
                sink.item(Item::Complete(Complete::until(complete)))?;
            }
        }
        sink.item(Item::End(Box::new(End {
            time: time.end.max(time.start + Nanos(self.untimed() as u64)),
            notes: self.gaps(),
            ..End::default()
        })))
    }

    fn sources(&self) -> Vec<SourceName> {
        let source = |run: &Run| match run.form {
            Form::Pytorch => SourceName::Pytorch,
            Form::Tables | Form::Json | Form::Database => SourceName::Rocprof,
        };
        Vec::from_iter(BTreeSet::from_iter(self.runs.values().map(source)))
    }

    /// What the trace lacks, for its reports to repeat.
    fn gaps(&self) -> Vec<String> {
        const MAX_GAPS: usize = 64;
        let notes = self.runs.values().flat_map(|run| &run.notes);
        notes.take(MAX_GAPS).cloned().collect()
    }

    /// rocprofv3 can write one run in several formats, and a file may lie beside its packed copy.
    fn drop_repeats(&mut self) {
        let mut alike: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (key, run) in &self.runs {
            if let Some(fingerprint) = run.fingerprint() {
                let own = (Reverse(run.rows()), key.clone(), run.form == Form::Tables);
                alike.entry(fingerprint).or_default().push(own);
            }
        }
        let mut notes = BTreeSet::new();
        for mut runs in alike.into_values() {
            runs.sort();
            let (_, kept, is_tables) = runs.remove(0);
            for (_, key, _) in runs.into_iter().filter(|run| !(is_tables && run.2)) {
                let [repeat, kept] = [&key.0, &kept.0].map(|path| path.display());
                notes.insert(format!("skipping {repeat}: it is the same run as {kept}"));
                self.runs.remove(&key);
            }
        }
        self.notes.extend(notes);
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
            ("scopes and marks", markers),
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
        let hosts = BTreeSet::from_iter(self.runs.values().filter_map(|run| run.host.as_deref()));
        if let [first, second, ..] = Vec::from_iter(hosts)[..] {
            bail!(
                "the files are of several hosts, such as {first} and {second}, which have their own \
                 clocks; import each host's files apart, and join the traces with `gputrace merge`"
            );
        }
        self.runs.values_mut().for_each(Run::link);
        self.drop_repeats();
        let pytorchs = self
            .runs
            .values_mut()
            .filter(|run| run.form == Form::Pytorch);
        pytorchs.for_each(stacks::add);
        self.notes.extend(self.gaps());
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
    fn time(&self) -> Option<Range<Time>> {
        let times = self.runs.values().filter_map(Run::time);
        times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}
