//! Joins jobs to the stacks that submitted them. The two come in either order.

use std::collections::BTreeMap;
use std::ops::Range;

use gputrace_trace::{JobId, Submission};

use super::profile::CallPath;

/// Past this many halves, the oldest is given up.
const MAX_WAITING: usize = 1 << 17;

#[derive(Clone)]
pub struct Run {
    pub pid: u32,
    pub span: Range<u64>,
}

#[derive(Default)]
pub struct Submissions {
    paths: BTreeMap<JobId, CallPath>,
    runs: BTreeMap<JobId, Run>,
}

impl Submissions {
    pub fn submitted(&mut self, submission: &Submission) -> Option<(Run, CallPath)> {
        let path = CallPath {
            origin: submission.origin.clone(),
            stack: submission.stack.clone(),
        };
        if let Some(run) = self.runs.remove(&submission.job) {
            return Some((run, path));
        }
        self.paths.insert(submission.job, path);
        if self.paths.len() > MAX_WAITING {
            self.paths.pop_first();
        }
        None
    }

    pub fn ran(&mut self, job: JobId, run: Run) -> Option<(Run, CallPath)> {
        if let Some(path) = self.paths.remove(&job) {
            return Some((run, path));
        }
        self.runs.insert(job, run);
        if self.runs.len() <= MAX_WAITING {
            return None;
        }
        self.runs
            .pop_first()
            .map(|(_, run)| (run, CallPath::default()))
    }

    /// The stack of a job that is still running.
    pub fn path(&self, job: JobId) -> CallPath {
        self.paths.get(&job).cloned().unwrap_or_default()
    }

    /// Jobs whose submission has not come. Those that end by `time` are forgotten.
    pub fn unclaimed(&mut self, time: u64) -> Vec<Run> {
        let runs = self.runs.values().cloned().collect();
        self.runs.retain(|_, run| run.span.end > time);
        runs
    }
}
