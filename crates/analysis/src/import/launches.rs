//! Pairs dispatches with recorded launches by kernel name and order, for a run without rocprofv3's
//! table of HIP calls.

use std::collections::BTreeMap;

use gputrace_trace::{Item, Key, Owner, Stack, ThreadId, Tid, Time};

use super::rows::{Call, Shared};
use super::run::Run;

type ByKernel<T> = BTreeMap<String, Vec<T>>;

#[derive(Default)]
pub struct Launches(BTreeMap<ThreadId, ByKernel<(Time, Option<Stack>)>>);

/// `ns::f` of `void ns::f<int>(float*)`, as two demanglers agree on no more than that.
fn bare_name(kernel: &str) -> String {
    let name = kernel.replace("(anonymous namespace)", "");
    let head = name.split(['<', '(']).next().unwrap_or_default();
    head.rsplit(' ').next().unwrap_or_default().into()
}

/// The positions of each thread's dispatches that have no launch, in the order of their launch.
pub fn unlaunched(run: &Run) -> BTreeMap<ThreadId, ByKernel<usize>> {
    let mut positions: Vec<_> = (0..run.works.len())
        .filter(|&n| run.works[n].launch.is_none() && run.works[n].time.is_some())
        .collect();
    positions.sort_by_key(|&n| run.works[n].dispatch);
    let mut threads: BTreeMap<_, ByKernel<_>> = BTreeMap::new();
    for position in positions {
        let work = &run.works[position];
        let kernels = threads.entry(work.thread).or_default();
        (kernels.entry(bare_name(&work.name)).or_default()).push(position);
    }
    threads
}

impl Launches {
    pub fn add(&mut self, item: &Item) {
        if let Item::Span(span) = item
            && let Owner::Thread(thread) = span.owner
            && let Some(kernel) = span.text(Key::Kernel)
            && span.integer(Key::Result).is_none_or(|result| result == 0)
        {
            let launches = self.0.entry(thread).or_default();
            let launches = launches.entry(bare_name(kernel)).or_default();
            launches.push((span.start, span.stack.clone()));
        }
    }

    /// Only kernels with as many launches as dispatches, each launch before its dispatch.
    fn pairs<'a>(
        &'a self,
        thread: ThreadId,
        run: &Run,
        dispatches: &ByKernel<usize>,
    ) -> Vec<(usize, Time, &'a Option<Stack>)> {
        let start = |position: usize| run.works[position].time.as_ref().map(|time| time.start);
        let mut pairs = Vec::new();
        for (kernel, positions) in dispatches {
            let launches = self.0.get(&thread).and_then(|kernels| kernels.get(kernel));
            let Some(launches) = launches.filter(|all| all.len() == positions.len()) else {
                continue;
            };
            let both = positions.iter().zip(launches);
            if (both.clone()).all(|(&position, launch)| Some(launch.0) <= start(position)) {
                pairs.extend(both.map(|(&position, launch)| (position, launch.0, &launch.1)));
            }
        }
        pairs
    }

    /// The one thread whose launches explain the most dispatches. A tie goes to the id `tid`.
    pub fn thread(&self, tid: Tid, run: &Run, dispatches: &ByKernel<usize>) -> Option<ThreadId> {
        let rank =
            |thread: ThreadId| (self.pairs(thread, run, dispatches).len(), thread.tid == tid);
        let mut ranked: Vec<_> = self.0.keys().map(|&id| (rank(id), id)).collect();
        ranked.sort_unstable();
        let (best, thread) = ranked.pop()?;
        let is_clear = best.0 > 0 && ranked.pop().is_none_or(|second| second.0 < best);
        is_clear.then_some(thread)
    }

    /// For a run whose threads have the recording's ids by now.
    pub fn attach(&self, run: &mut Run) {
        let callee = Shared::default().function("HIP_RUNTIME_API", "");
        for (thread, dispatches) in unlaunched(run) {
            for (position, time, stack) in self.pairs(thread, run, &dispatches) {
                run.works[position].launch = Some(run.calls.len() as u32);
                run.calls.push(Call {
                    recorded: true,
                    stack: stack.clone(),
                    ..Call::new(callee.clone(), thread, 0, time..time)
                });
            }
        }
    }
}
