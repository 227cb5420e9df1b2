//! The scopes, probed functions and API calls that took longer in a frame than they usually do.

use gputrace_trace::units::milliseconds;
use gputrace_trace::{Category, Key, Nanos, Owner, Pid, Span, Text, Tid, Time};
use rustc_hash::FxHashMap;

use super::nesting::Scope;
use super::pace::median;
use super::series::{Interval, Series, common, length};

const SHOWN: usize = 3;
/// A scope is named if it grew by this share of the frame's excess.
const LEAST_SHARE: f64 = 0.1;

/// A category, a group and a name.
type Name = (Category, Text, Text);
/// Each name's time in a frame, without the calls inside it.
pub type Exclusive = FxHashMap<Name, Nanos>;

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Grown {
    pub kind: String,
    pub group: String,
    pub name: String,
    /// Exclusive times, so that the innermost scope that grew is the one named.
    pub ns: Nanos,
    pub usual_ns: Nanos,
}

/// A process, a category, and a thread or else a GPU queue's row.
type StackId = (Pid, Category, Result<Tid, Text>);

/// The calls of each stack, by group and name.
#[derive(Default)]
pub struct Stacks(FxHashMap<StackId, Series<(Text, Text)>>);

impl Stacks {
    pub fn add(&mut self, span: &Span) {
        let (pid, place) = match (&span.owner, span.row()) {
            (Owner::Thread(thread), _) => (thread.pid, Ok(thread.tid)),
            (Owner::Process(pid), Some(row)) => (*pid, Err(row.clone())),
            _ => return,
        };
        let group = span.text(Key::Group).cloned().unwrap_or_default();
        let calls = self
            .0
            .entry((pid, span.category.clone(), place))
            .or_default();
        calls.insert(span.start..span.end, (group, span.name.clone()));
    }

    /// Returns how many are left.
    pub fn forget_until(&mut self, time: Time) -> usize {
        self.0.retain(|_, calls| calls.forget_until(time) > 0);
        self.0.values().map(|calls| calls.0.len()).sum()
    }

    /// The calls that meet a frame, each with its thread, as far as [`Self::exclusive`] sees them.
    pub fn on_threads<'a>(
        &'a self,
        pid: Pid,
        frame: &Interval,
    ) -> impl Iterator<Item = (Tid, Scope<'a>)> + use<'a> {
        let (reach, end) = (frame.start..frame.end + length(frame), frame.end);
        let threads = self.0.iter().filter(|(key, _)| key.0 == pid);
        let mut threads = Vec::from_iter(threads.filter_map(|((_, category, place), calls)| {
            Some((*place.as_ref().ok()?, category, calls))
        }));
        // Of two calls with the same times, a function is taken to be the outer and an API's the inner.
        threads.sort_by_key(|&(tid, category, _)| {
            (
                tid,
                *category == Category::Function,
                *category != Category::Api,
            )
        });
        threads.into_iter().flat_map(move |(tid, category, calls)| {
            let meeting = calls
                .ending_in(&reach)
                .filter(move |(time, _)| time.start < end);
            meeting.map(move |(time, (group, name))| {
                (
                    tid,
                    Scope {
                        time: time.clone(),
                        category,
                        group,
                        name,
                    },
                )
            })
        })
    }

    /// A call that goes on for more than another frame's length is left out.
    pub fn exclusive(&self, pid: Pid, frame: &Interval) -> Exclusive {
        let reach = frame.start..frame.end + length(frame);
        let mut times = Exclusive::default();
        for ((_, category, _), calls) in self.0.iter().filter(|(key, _)| key.0 == pid) {
            let mut outermost: Vec<(Time, Nanos)> = Vec::new();
            for (interval, (group, name)) in calls.ending_in(&reach) {
                let ns = length(&common(interval, frame));
                let mut own = ns;
                while let Some((_, inside)) = outermost.pop_if(|call| call.0 >= interval.start) {
                    own -= inside;
                }
                outermost.push((interval.start, ns));
                // It is the step that was made this frame.
                if interval == frame {
                    continue;
                }
                let sum = times
                    .entry((category.clone(), group.clone(), name.clone()))
                    .or_default();
                *sum += own;
            }
        }
        times
    }
}

/// The most grown first.
pub fn grown(frame: &Exclusive, normal: &[Exclusive], excess_ns: Nanos) -> Vec<Grown> {
    let least = excess_ns.as_f64() * LEAST_SHARE;
    let grown = frame.iter().filter_map(|(name, &ns)| {
        let times = normal
            .iter()
            .map(|frame| frame.get(name).copied().unwrap_or(Nanos::ZERO));
        let usual_ns = median(&mut Vec::from_iter(times));
        ((ns - usual_ns).as_f64() > least).then(|| Grown {
            kind: name.0.name().into(),
            group: name.1.to_string(),
            name: name.2.to_string(),
            ns,
            usual_ns,
        })
    });
    let mut grown = Vec::from_iter(grown);
    grown.sort_by_cached_key(|scope| {
        (
            std::cmp::Reverse(scope.ns - scope.usual_ns),
            scope.name.clone(),
        )
    });
    grown.truncate(SHOWN);
    grown
}

/// Empty for none.
pub fn sentence(grown: &[Grown]) -> String {
    let describe = |scope: &Grown| {
        let place = if scope.kind == Category::GpuScope.name() {
            " on the GPU"
        } else {
            ""
        };
        let (now, usual) = (milliseconds(scope.ns), milliseconds(scope.usual_ns));
        format!("{}{place} took {now} ms (usually {usual})", scope.name)
    };
    match Vec::from_iter(grown.iter().map(describe)).join(", ") {
        list if list.is_empty() => list,
        list => format!(" Scopes that grew: {list}."),
    }
}
