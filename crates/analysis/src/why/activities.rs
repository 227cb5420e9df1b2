//! Tells from its stacks what a thread was busy with, by a table of patterns that users can add to.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use gputrace_trace::{Frame, Nanos, Stack};
use rustc_hash::FxHashMap;

use super::calls::{label, user_frames};

/// An activity must account for this share of the time.
const LEAST_SHARE: f64 = 0.4;
/// How many frames count as the innermost.
const INNERMOST: usize = 3;

#[derive(Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Activity {
    pub name: String,
    /// Completes "23 ms ...".
    pub doing: String,
    pub advice: String,
    #[serde(default)]
    functions: Vec<String>,
    #[serde(default)]
    files: Vec<String>,
    #[serde(default)]
    threads: Vec<String>,
    /// Only the innermost frames count, as for an interpreter, which is on every stack.
    #[serde(default)]
    innermost: bool,
}

/// The first that fits is taken.
#[derive(Clone)]
pub struct Activities(Vec<Arc<Activity>>);

/// A part of a name, tied to its start by `^` or to its end by `$`.
fn fits(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| {
        let (start, rest) = pattern
            .strip_prefix('^')
            .map_or((false, &**pattern), |rest| (true, rest));
        match (start, rest.strip_suffix('$')) {
            (true, Some(whole)) => name == whole,
            (true, None) => name.starts_with(rest),
            (false, Some(end)) => name.ends_with(end),
            (false, None) => name.contains(rest),
        }
    })
}

impl Activities {
    pub fn built_in() -> &'static Self {
        static TABLE: LazyLock<Activities> = LazyLock::new(|| {
            let mut table =
                Activities::parse(include_str!("activities.toml")).expect("a test reads the table");
            // They say how the time went, and the others what it was for.
            table.0.sort_by_key(|activity| activity.innermost);
            table
        });
        &TABLE
    }

    /// Whether a GPU runtime's call of this name waits for the GPU.
    pub(crate) fn is_sync(name: &str) -> bool {
        let mut syncs = Self::built_in()
            .0
            .iter()
            .filter(|activity| activity.name == "sync");
        syncs.any(|activity| fits(&activity.functions, name))
    }

    /// A user's table, which goes before the built-in one.
    pub fn with_own(text: &str) -> Result<Self> {
        let own = Self::parse(text)?;
        Ok(Self([own.0, Self::built_in().0.clone()].concat()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            activity: Vec<Activity>,
        }
        let File { activity } = toml::from_str(text)?;
        for Activity {
            name,
            functions,
            files,
            threads,
            ..
        } in &activity
        {
            let mut patterns = functions.iter().chain(files).chain(threads).peekable();
            ensure!(
                patterns.peek().is_some() && patterns.all(|pattern| !pattern.is_empty()),
                "the activity {name} needs functions, files or threads, none of them empty"
            );
        }
        Ok(Self(activity.into_iter().map(Arc::new).collect()))
    }

    /// `stacks` are those of one thread, each with its time. Its innermost frames say what it was
    /// doing only if it `is_running`.
    pub fn of(
        &self,
        thread: &str,
        stacks: &[(&Stack, Nanos)],
        is_running: bool,
    ) -> Option<Arc<Activity>> {
        let whole: Nanos = stacks.iter().map(|(_, ns)| ns).sum();
        let is_shown = |activity: &&Arc<Activity>| {
            let mut known: FxHashMap<&Frame, bool> = FxHashMap::default();
            let depth = if activity.innermost {
                INNERMOST
            } else {
                usize::MAX
            };
            let mut fitting = Nanos::ZERO;
            for &(stack, ns) in stacks {
                let is_in = user_frames(stack).rev().take(depth).any(|frame| {
                    *known.entry(frame).or_insert_with(|| {
                        (frame.symbol.is_ok() && fits(&activity.functions, label(frame)))
                            || fits(&activity.files, frame.module.file_name())
                    })
                });
                fitting += u64::from(is_in) * ns;
            }
            fits(&activity.threads, thread)
                || (fitting > Nanos::ZERO && fitting.as_f64() >= LEAST_SHARE * whole.as_f64())
        };
        let mut possible = self
            .0
            .iter()
            .filter(|activity| is_running || !activity.innermost);
        possible.find(is_shown).cloned()
    }
}
