//! Streams a trace into the summary.

use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gputrace_analysis::summary::profile::Profiles;
use gputrace_analysis::summary::{Options, Snapshot, Summary};
use gputrace_stacks::SymbolFolders;
use gputrace_trace::perfetto::Reader;
use gputrace_trace::{Item, Nanos, Time, units};

use super::Args;
use crate::cli::say;

/// A trace, as far as it could be read.
pub struct Loaded {
    pub snapshot: Snapshot,
    pub profiles: Profiles,
    pub realtime: Time,
    pub damage: Option<anyhow::Error>,
}

pub fn load(
    reader: Reader<impl BufRead>,
    path: &Path,
    args: &Args,
    options: Options,
    mut add: impl FnMut(&Item),
) -> Result<Loaded> {
    let (folders, mut steps) = (&args.symbols, args.frame_scope.steps());
    let mut symbols = SymbolFolders::open(folders)?;
    let from = options.from_ns;
    let mut summary = Summary::new(options);
    let read = feed(reader, &mut symbols, |item| {
        for item in steps.adapt(item) {
            summary.add(&item);
            add(&item);
        }
    });
    if !folders.is_empty() && !symbols.has_matched() {
        say(format!(
            "no file under --symbols has the build id of a module with unnamed frames in {}",
            path.display()
        ));
    }
    let damage = read
        .with_context(|| format!("cannot read all of {}", path.display()))
        .err();
    let (length, realtime) = (summary.length_ns(), summary.session().realtime);
    match damage {
        Some(damage) if length <= from.unwrap_or(Nanos::ZERO) => return Err(damage),
        _ => ensure!(
            from.is_none_or(|from| from < length.max(Nanos(1))),
            "{} is {} long; give an earlier --from",
            path.display(),
            units::duration(length)
        ),
    }
    if let Some(lack) = steps.lack().filter(|_| damage.is_none()) {
        bail!("{}: {lack}", path.display());
    }
    let (snapshot, profiles) = summary.finish_with_profiles();
    Ok(Loaded {
        snapshot,
        profiles,
        realtime,
        damage,
    })
}

fn feed(
    mut reader: Reader<impl BufRead>,
    symbols: &mut SymbolFolders,
    mut add: impl FnMut(Item),
) -> Result<()> {
    for item in &mut reader {
        let mut item = item?;
        symbols.name_stacks(&mut item);
        let is_end = matches!(item, Item::End(_));
        add(item);
        if is_end {
            break;
        }
    }
    ensure!(
        reader.next().is_none(),
        "it goes on after its recording ends, as joined files do; report each one apart"
    );
    Ok(())
}
