//! Steps as frames: an adapter that goes ahead of the summary and the explainer, and gives them a
//! frame for each scope or call that stands for a step of the work.

use glob::Pattern;
use gputrace_trace::{Category, FrameApi, Item, Key, Owner, Pid, Presented, Span, ThreadId, Tid};
use rustc_hash::FxHashMap;

pub const PYTORCH_STEP: &str = "ProfilerStep";
/// Past this many processes, the count of each one's steps begins again.
const MAX_PROCESSES: usize = 1 << 16;

/// Whether it is `ProfilerStep#N`, which PyTorch's profiler puts around each step.
pub fn is_pytorchs(name: &str) -> bool {
    name.strip_prefix(PYTORCH_STEP)
        .is_some_and(|number| number.starts_with('#'))
}

#[derive(Clone, Default)]
pub struct Steps {
    /// Its matches replace the trace's own frames. Without it, PyTorch's steps are frames.
    pattern: Option<Pattern>,
    /// The number of each process's steps so far, or `None` if it has frames of its own.
    counts: FxHashMap<Pid, Option<u64>>,
}

impl Steps {
    /// Parses a glob for [`Self::new`].
    pub fn pattern(glob: &str) -> Result<Pattern, String> {
        Pattern::new(glob)
            .map_err(|error| format!("{}; give a name, or a glob such as 'step*'", error.msg))
    }

    pub fn new(pattern: Option<Pattern>) -> Self {
        Self {
            pattern,
            ..Self::default()
        }
    }

    /// The items that take this one's place.
    #[inline]
    pub fn adapt(&mut self, mut item: Item) -> impl Iterator<Item = Item> + use<> {
        let mut frame = None;
        if let Item::Span(span) = &mut item {
            if let (Category::Frame, Owner::Process(pid)) = (&span.category, &span.owner) {
                if self.pattern.is_some() {
                    return None.into_iter().chain(None);
                }
                *self.count(*pid) = None;
            }
            frame = self.frame(span).map(|frame| Item::Span(frame.into_span()));
            // Otherwise each step would be a scope of its own, and one that no other step has.
            if is_pytorchs(&span.name) {
                span.name = PYTORCH_STEP.into();
            }
        }
        Some(item).into_iter().chain(frame)
    }

    /// Adapts a whole trace.
    pub fn over<E>(
        &mut self,
        items: impl Iterator<Item = Result<Item, E>>,
    ) -> impl Iterator<Item = Result<Item, E>> {
        items.flat_map(|item| {
            let (items, error) = match item {
                Ok(item) => (Some(self.adapt(item)), None),
                Err(error) => (None, Some(Err(error))),
            };
            items.into_iter().flatten().map(Ok).chain(error)
        })
    }

    /// What to tell the user if the pattern has matched nothing.
    pub fn lack(&self) -> Option<String> {
        let pattern = self.pattern.as_ref().filter(|_| self.counts.is_empty())?;
        Some(format!(
            "no scope, range or call is named `{pattern}`; `gputrace report --list scopes` lists their names"
        ))
    }

    fn count(&mut self, pid: Pid) -> &mut Option<u64> {
        if self.counts.len() >= MAX_PROCESSES {
            self.counts.clear();
        }
        self.counts.entry(pid).or_insert(Some(0))
    }

    fn frame(&mut self, span: &Span) -> Option<Presented> {
        let name = &*span.name;
        let is_step = match &self.pattern {
            // A name may hold brackets, and a C++ function's ends in its parameters.
            Some(pattern) => {
                pattern.as_str() == name
                    || pattern.matches(name)
                    || (is_pytorchs(name) && pattern.matches(PYTORCH_STEP))
                    || name
                        .split_once('(')
                        .is_some_and(|(bare, _)| pattern.as_str() == bare)
            }
            None => is_pytorchs(name),
        };
        if !is_step || !span.category.nests() || span.category == Category::GpuScope {
            return None;
        }
        let thread = match span.owner {
            Owner::Thread(thread) => thread,
            Owner::Process(pid) => ThreadId {
                pid,
                tid: span
                    .integer(Key::Tid)
                    .map_or(pid.main_thread(), |tid| Tid(tid as u32)),
            },
            Owner::System | Owner::Device(_) => return None,
        };
        let count = self.count(thread.pid).as_mut()?;
        *count += 1;
        let time = span.start..span.end;
        Some(Presented {
            cut: span.is_cut(),
            ..Presented::new(thread, *count - 1, time, FrameApi::Step)
        })
    }
}
