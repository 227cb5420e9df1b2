//! The estimate of a job's start, and of what it waited for until then.

use gputrace_trace::{Item, Job, JobRef, Nanos, Time, Timing};

use super::trouble::drop_time_if_cancelled;
use super::{Jobs, Open, fence_of, finished_fence};

impl Jobs {
    /// Works out the start of a job that is on its engine at `job.end`.
    pub(super) fn place(&mut self, open: &mut Open, items: &mut Vec<Item>) {
        let job = &mut *open.job;
        if open.begun {
            job.end = job.end.max(job.start);
            return;
        }
        (job.ready, job.depends_on) = self
            .last_dependency(job)
            .map_or((None, None), |(end, on)| (Some(end), on));
        // A flow to a job that starts in the same nanosecond as its submission would be lost.
        let submitted = job.submitted.map(|(_, time)| time + Nanos(1));
        let ready = job.ready.or(submitted);
        let queue = self.queues.get(&open.queue, items);
        let earliest = job
            .handed
            .max(ready)
            .unwrap_or(self.start)
            .max(queue.free_at(fence_of(job)));
        let may_not_have_run =
            job.handed.is_none() && (job.error != 0 || job.timing == Timing::UpperBound);
        job.start = if may_not_have_run {
            job.end
        } else {
            earliest.max(self.lost_until).min(job.end)
        };
        job.start = job.start.max(submitted.unwrap_or(Time::ZERO));
        job.end = job.end.max(job.start);
        drop_time_if_cancelled(job, self.disturbed_at);
        job.cut.start = submitted.is_none() || earliest < self.lost_until;
        job.behind = ready.and_then(|ready| queue.occupant(ready, job.start));
    }

    /// The dependency that ended last, if that was between the job's submission and its end.
    fn last_dependency(&self, job: &Job) -> Option<(Time, Option<JobRef>)> {
        let (_, submitted) = job.submitted?;
        let ends = self
            .dependencies
            .get(fence_of(job))?
            .iter()
            .filter_map(|&fence| match self.ended.get(fence) {
                Some(&(on, end)) => Some((end, Some(on))),
                None => Some((*self.signals.get(fence)?, self.find(finished_fence(fence)))),
            });
        ends.filter(|&(end, _)| submitted < end && end <= job.end)
            .max_by_key(|&(end, _)| end)
    }
}
