//! The walk in a trace with a profiler's rows. They show no wait for the GPU but the call that
//! waits, and for a thread that was not also recorded, nothing but its scopes.

use gputrace_trace::{Category, Job, Nanos, Text, ThreadId, Time, WorkKind};

use super::{Root, Walk, Way};
use crate::compute::names;
use crate::compute::steps::PYTORCH_STEP;
use crate::why::nesting::{self, Scope};
use crate::why::series::{Interval, common, length, split};
use crate::why::{Activities, Cause};

/// The GPU's clock is not the CPU's, so a job can seem to end this long after the wait for it.
const SKEW: Nanos = Nanos::micros(100);
/// A launch that takes this long, with kernels running for this share of it, found its queue full.
const FULL_QUEUE: (Nanos, f64) = (Nanos::micros(100), 0.9);
/// What the operators of PyTorch's backward pass begin with. On a GPU it has a thread of its own.
const BACKWARD: &str = "autograd::engine::evaluate_function";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profiled {
    /// In the scopes of its stack, running or not.
    Scope,
    /// Waiting for a kernel or a copy of this name.
    Kernel(Text),
    Collective(Text),
}

impl Profiled {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Scope => Cause::CpuSide,
            Self::Kernel(_) => Cause::Gpu,
            Self::Collective(_) => Cause::Collective,
        }
    }
}

impl<'a> Walk<'a> {
    /// Accounts for `window`, which is a piece of `whole`.
    pub(super) fn profiled(
        &mut self,
        thread: ThreadId,
        window: Interval,
        whole: &Interval,
        way: &Way,
    ) {
        let history = self.history;
        let scopes = self.scopes_of(thread, whole);
        let mut waits = self.kernel_waits(&scopes);
        waits.sort_by_key(|(time, _)| time.start);
        let mut rest = Vec::new();
        for (piece, job) in split(window, waits) {
            let Some(job) = job else {
                rest.push(piece);
                continue;
            };
            let is_kernel = (job.imported.as_ref()).is_some_and(|own| own.kind == WorkKind::Kernel);
            let root = match is_kernel && names::is_collective(&job.name) {
                true => Profiled::Collective(job.name.clone()),
                false => Profiled::Kernel(job.name.clone()),
            };
            let stack = history
                .submissions
                .get(&job.id)
                .and_then(|own| own.1.as_ref());
            self.add(Root::Profiled(root), thread.tid, &piece, stack, way);
        }
        if history.has_runs(thread.tid) {
            return rest
                .into_iter()
                .for_each(|piece| self.thread(thread.tid, piece, way));
        }
        for piece in &mut rest {
            let lost = common(piece, &(Time::ZERO..history.forgotten_until));
            let reason = "the step has more events than are kept";
            self.unknown(reason, thread.tid, &lost, way);
            piece.start = piece.start.max(lost.end);
        }
        for (stack, ns) in nesting::stacks(scopes, &rest) {
            let time = whole.start..whole.start + ns;
            self.add(
                Root::Profiled(Profiled::Scope),
                thread.tid,
                &time,
                Some(&stack),
                way,
            );
        }
    }

    /// The thread's own, and those of the thread that runs its backward pass. One around the whole
    /// window is left out: it may end too late to be known, and then only some frames would have it.
    fn scopes_of(&self, thread: ThreadId, window: &Interval) -> Vec<Scope<'a>> {
        let is_around = |scope: &Scope| {
            &**scope.name == PYTORCH_STEP
                || (scope.time != *window && common(&scope.time, window) == *window)
        };
        let all = self.history.scopes.on_threads(thread.pid, window);
        let (mut scopes, mut backward) = (Vec::new(), Vec::new());
        for (tid, scope) in all.filter(|(_, scope)| !is_around(scope)) {
            match tid == thread.tid {
                true => scopes.push(scope),
                false => backward.push((tid, scope)),
            }
        }
        let passes = backward
            .iter()
            .filter(|(_, scope)| scope.name.starts_with(BACKWARD));
        if let Some(helper) = passes.map(|(tid, scope)| (length(&scope.time), *tid)).max() {
            scopes.extend(
                backward
                    .into_iter()
                    .filter(|own| own.0 == helper.1)
                    .map(|own| own.1),
            );
        }
        scopes
    }

    /// When a call waited for the GPU, and the job that ran meanwhile.
    fn kernel_waits(&self, scopes: &[Scope]) -> Vec<(Interval, &'a Job)> {
        let mut waits = Vec::new();
        for scope in scopes
            .iter()
            .filter(|scope| *scope.category == Category::Api)
        {
            let ns = length(&scope.time);
            let is_launch = scope.name.contains("Launch");
            if is_launch && ns < FULL_QUEUE.0 {
                continue;
            }
            let (start, mut until) = (scope.time.start, scope.time.end);
            let ended = start..until + SKEW;
            let mut jobs = self
                .history
                .jobs_ending_in(self.pid, &ended)
                .rev()
                .peekable();
            if jobs.peek().is_none() || !(is_launch || Activities::is_sync(scope.name)) {
                continue;
            }
            let mut runs = Vec::new();
            for job in jobs.filter(|job| job.imported.is_some()) {
                let run = common(&(job.start..job.end), &(start..until));
                if !run.is_empty() {
                    until = run.start;
                    runs.push((run, job));
                }
            }
            let busy_ns: Nanos = runs.iter().map(|(run, _)| length(run)).sum();
            if !is_launch || busy_ns.as_f64() >= FULL_QUEUE.1 * ns.as_f64() {
                waits.append(&mut runs);
            }
        }
        waits
    }
}
