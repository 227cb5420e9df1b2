//! Joins each job to its submission. The two come in either order.

use std::collections::BTreeMap;

use super::JobId;

/// Keeps an `S` for each submission and a `J` for each job whose other half is still to come.
/// Past `MAX` of either, the oldest is given up.
#[derive(Clone)]
pub struct Join<S, J, const MAX: usize> {
    pub submissions: BTreeMap<JobId, S>,
    pub jobs: BTreeMap<JobId, J>,
}

impl<S, J, const MAX: usize> Default for Join<S, J, MAX> {
    fn default() -> Self {
        Self {
            submissions: BTreeMap::new(),
            jobs: BTreeMap::new(),
        }
    }
}

impl<S, J, const MAX: usize> Join<S, J, MAX> {
    pub fn submission(&mut self, id: JobId, submission: S) -> Option<(S, J)> {
        if let Some(job) = self.jobs.remove(&id) {
            return Some((submission, job));
        }
        self.submissions.insert(id, submission);
        if self.submissions.len() > MAX {
            self.submissions.pop_first();
        }
        None
    }

    /// May instead return an older job that was given up, without a submission.
    pub fn job(&mut self, id: JobId, job: J) -> Option<(Option<S>, J)> {
        if let Some(submission) = self.submissions.remove(&id) {
            return Some((Some(submission), job));
        }
        self.jobs.insert(id, job);
        let (_, oldest) = (self.jobs.len() > MAX).then(|| self.jobs.pop_first())??;
        Some((None, oldest))
    }
}
