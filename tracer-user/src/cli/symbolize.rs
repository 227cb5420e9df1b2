//! `gputrace symbolize`: writes names into a finished trace.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gputrace_analysis::why::Explaining;
use gputrace_stacks::{Debuginfod, SymbolFolders};
use gputrace_trace::perfetto::{Reader, Writer};
use gputrace_trace::text::printable;
use gputrace_trace::{Item, Key, Module, Presented, Sink, Time, UnnamedFiles, Unresolved};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::record::output::Output;
use super::say;

/// Files past these are not looked for.
const MAX_MODULES: usize = 1 << 16;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The trace
    #[arg(default_value = "gputrace.pftrace")]
    file: PathBuf,
    /// Look for debug files in this folder too, matched by build id; can be repeated
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    /// Fetch the missing debug files from the servers in DEBUGINFOD_URLS
    #[arg(long)]
    debuginfod: bool,
    /// Write another trace, or - for standard output, and leave this one as it is
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// What the frames of a trace have and lack.
#[derive(Default)]
pub(super) struct Tally {
    pub unresolved: BTreeMap<Unresolved, u64>,
    pub files: UnnamedFiles,
    with_lines: u64,
}

impl Tally {
    /// It counts the same items as the recorder does.
    fn add(&mut self, item: &Item) {
        if matches!(item, Item::Span(_) | Item::ShortBlocks(_)) {
            return;
        }
        for frame in item.stacks().flat_map(|stack| stack.frames()) {
            self.files.count(frame, 1);
            match &frame.symbol {
                Ok(symbol) => {
                    self.with_lines += u64::from(symbol.source.is_some() && !symbol.inlined)
                }
                Err(reason) => *self.unresolved.entry(*reason).or_default() += 1,
            }
        }
    }

    fn unnamed(&self) -> u64 {
        self.unresolved.values().sum()
    }

    /// Puts its counts in place of the recorder's.
    pub fn update(&self, stats: &mut BTreeMap<String, u64>) {
        stats.retain(|name, _| !name.starts_with("unresolved."));
        let counts = self.unresolved.iter();
        stats.extend(counts.map(|(why, &count)| (format!("unresolved.{}", why.reason()), count)));
    }
}

/// A first reading of the trace.
#[derive(Default)]
struct Survey {
    tally: Tally,
    /// How many frames of each a debug file could say more about.
    modules: HashMap<Arc<Module>, u64>,
    is_whole: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let file = self.file.display();
        ensure!(
            self.file.is_file(),
            "{file} is not a file; give one that `gputrace record` wrote"
        );
        let progress = ProgressBar::hidden();
        let shown = progress.clone();
        let client = self.debuginfod.then(|| {
            Debuginfod::new(move |done, total| {
                shown.set_length(total.max(done));
                shown.set_position(done);
            })
        });
        let client = client.transpose()?;
        let mut symbols = SymbolFolders::open(&self.symbols)?;
        let mut inputs = Vec::from_iter(symbols.files().cloned());
        inputs.extend(self.output.as_ref().map(|_| self.file.clone()));
        let (mut output, written) =
            Output::create(self.output.as_ref().unwrap_or(&self.file), &inputs)?;

        let survey = self
            .survey()
            .with_context(|| format!("cannot read {file}"))?;
        let mut modules = Vec::from_iter(&survey.modules);
        modules.sort_by_key(|&(module, &frames)| (Reverse(frames), &module.path));
        let modules = Vec::from_iter(modules.into_iter().map(|(module, _)| &**module));
        modules
            .iter()
            .for_each(|module| symbols.add_installed(module));
        let fetched = client.map_or(Ok(()), |client| {
            fetch(client, &modules, &mut symbols, progress)
        });

        let name = |item: &mut Item| symbols.name_stacks(item);
        let after = rewrite(Reader::open(&self.file)?, survey.is_whole, name, written)?;
        let named = survey.tally.unnamed().saturating_sub(after.unnamed());
        let lined = after.with_lines.saturating_sub(survey.tally.with_lines);
        match &self.output {
            Some(_) => output.commit()?,
            None if named + lined > 0 => output.replace()?,
            None => {}
        }
        say(format!(
            "{} frames got a name, and {} a line; {} have no name",
            HumanCount(named),
            HumanCount(lined),
            HumanCount(after.unnamed())
        ));
        self.advise(&after.files, &modules);
        fetched
    }

    fn survey(&self) -> Result<Survey> {
        let mut survey = Survey::default();
        for item in Reader::new(std::io::BufReader::new(std::fs::File::open(&self.file)?))? {
            let item = item?;
            ensure!(
                !survey.is_whole,
                "it goes on after its recording ends, as joined files do; name each one apart"
            );
            survey.is_whole = matches!(item, Item::End(_));
            survey.tally.add(&item);
            for frame in item.stacks().flat_map(|stack| stack.frames()) {
                if SymbolFolders::could_name(frame) && survey.modules.len() < MAX_MODULES {
                    *survey.modules.entry(frame.module.clone()).or_default() += 1;
                }
            }
        }
        Ok(survey)
    }

    /// Says what is needed for the files that lack most names.
    fn advise(&self, files: &UnnamedFiles, modules: &[&Module]) {
        for (path, frames) in files.most() {
            let need = match modules.iter().find(|module| module.path == *path) {
                None => "it has no build id to match a debug file by; link it with --build-id, and record again".into(),
                Some(module) => {
                    let id = String::from_iter(module.build_id.iter().map(|byte| format!("{byte:02x}")));
                    let or = if self.debuginfod { "" } else { ", or try --debuginfod" };
                    format!("give the debug file of build id {id} with --symbols DIR{or}")
                }
            };
            say(format!("{} in {path}: {need}", HumanCount(frames)));
        }
    }
}

/// Goes on after a failure, as the cache may have the next file. The error is the first.
fn fetch(
    mut client: Debuginfod,
    modules: &[&Module],
    symbols: &mut SymbolFolders,
    progress: ProgressBar,
) -> Result<()> {
    let style = ProgressStyle::with_template("{msg}  {bytes} of {total_bytes}");
    progress.set_style(style.expect("the template is valid"));
    progress.set_draw_target(indicatif::ProgressDrawTarget::stderr());
    let mut failure = None;
    'modules: for (index, module) in modules.iter().enumerate() {
        let name = printable(module.file_name());
        progress.reset();
        progress.set_message(format!(
            "fetching {} of {}, {name}",
            index + 1,
            modules.len()
        ));
        // A debug file may lead on to the part that dwz took out of it.
        for _ in 0..2 {
            let Some(id) = symbols.missing(&module.build_id) else {
                break;
            };
            match client.fetch(&id) {
                Ok(Some(path)) if symbols.add(path.clone(), &id) => continue,
                Ok(Some(path)) => {
                    failure
                        .get_or_insert(format!("{name}: {} has another build id", path.display()));
                }
                Ok(None) => {}
                Err(error) => {
                    failure.get_or_insert(format!("{name}: {error}"));
                    // Each further file would take as long.
                    if error.raw_os_error() == Some(libc::ETIME) {
                        break 'modules;
                    }
                }
            }
            break;
        }
    }
    progress.finish_and_clear();
    match failure {
        Some(failure) => bail!(
            "cannot fetch the debug file of {failure}; check DEBUGINFOD_URLS and DEBUGINFOD_TIMEOUT, and run it again"
        ),
        None => Ok(()),
    }
}

/// Copies a trace, with the names that `name` gives. Late frames are explained anew, which needs a
/// trace that `is_whole`.
pub(super) fn rewrite(
    reader: Reader<impl BufRead>,
    is_whole: bool,
    mut name: impl FnMut(&mut Item),
    output: impl Write + Send,
) -> Result<Tally> {
    let mut sink: Box<dyn Sink> = match is_whole {
        true => Box::new(Explaining::new(Writer::new(output))),
        false => Box::new(Writer::new(output)),
    };
    let (mut tally, mut time) = (Tally::default(), Time::ZERO);
    for item in reader {
        let mut item = item?;
        name(&mut item);
        tally.add(&item);
        match &mut item {
            Item::End(end) => tally.update(&mut end.stats),
            Item::Span(span) if is_whole && span.argument(Key::Cause).is_some() => {
                if let Some(frame) = Presented::of(span) {
                    *span = frame.into_span();
                }
            }
            _ => {}
        }
        time = item.extent().end.max(time);
        sink.item(item)?;
        sink.progress(time)?;
    }
    sink.progress(Time::MAX)?;
    Ok(tally)
}
