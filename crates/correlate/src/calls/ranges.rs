//! ROCTX's ranges and marks, as scopes.

use gputrace_ebpf::call::CallRecord;
use gputrace_trace::{Category, Item, Key, Owner, Pid, Span, Text, ThreadId, Time};
use rustc_hash::{FxHashMap, FxHashSet};

const GROUP: &str = "roctx";
/// Past these, the outermost pushed range is closed as cut, and a started one is ignored.
const MAX_DEPTH: usize = 512;
const MAX_STARTED: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Mark,
    Push,
    Pop,
    Start,
    Stop,
}

#[derive(Clone, Default)]
pub struct Ranges {
    pushed: FxHashMap<ThreadId, Vec<(Text, Time)>>,
    /// By process and id.
    started: FxHashMap<(Pid, u64), (Text, Time)>,
    /// Processes whose pushes and pops no longer pair up.
    given_up: FxHashSet<Pid>,
    lost_until: Time,
}

impl Ranges {
    /// Returns whether the call's result is needed, for [`Self::started`].
    pub fn step(
        &mut self,
        step: Step,
        thread: ThreadId,
        record: &CallRecord,
        text: &str,
        items: &mut Vec<Item>,
    ) -> bool {
        let (time, owner) = (record.header.time, Owner::Thread(thread));
        let ended = match step {
            _ if self.given_up.contains(&thread.pid) => None,
            Step::Start => return true,
            Step::Mark => Some((owner, (text.into(), time))),
            Step::Push => {
                let pushed = self.pushed.entry(thread).or_default();
                pushed.push((text.into(), time));
                if pushed.len() > MAX_DEPTH {
                    let (name, start) = pushed.remove(0);
                    items.push(scope(owner, (name, start), pushed[0].1, true));
                }
                None
            }
            Step::Pop => (self.pushed.get_mut(&thread).and_then(Vec::pop)).map(|r| (owner, r)),
            Step::Stop => (self.started.remove(&(thread.pid, record.words[0])))
                .map(|range| (Owner::Process(thread.pid), range)),
        };
        if let Some((owner, range)) = ended {
            let cut = step == Step::Pop && range.1 <= self.lost_until;
            items.push(scope(owner, range, time, cut));
        }
        false
    }

    pub fn started(&mut self, thread: ThreadId, id: u64, name: &Text, time: Time) {
        if self.started.len() < MAX_STARTED {
            self.started.insert((thread.pid, id), (name.clone(), time));
        }
    }

    /// A range that is open during a loss may meet the wrong pop.
    pub fn lost(&mut self, until: Time) {
        self.lost_until = until;
    }

    pub fn give_up(&mut self, pid: Pid, time: Time, items: &mut Vec<Item>) {
        self.close(|other| other == pid, time, items);
        self.given_up.insert(pid);
    }

    pub fn exit(&mut self, thread: ThreadId, last: bool, time: Time, items: &mut Vec<Item>) {
        let pushed = self.pushed.remove(&thread).unwrap_or_default().into_iter();
        items.extend((pushed.rev()).map(|range| scope(Owner::Thread(thread), range, time, true)));
        if last {
            self.close(|pid| pid == thread.pid, time, items);
            self.given_up.remove(&thread.pid);
        }
    }

    /// Closes these processes' ranges, as cut.
    pub fn close(&mut self, of: impl Fn(Pid) -> bool, time: Time, items: &mut Vec<Item>) {
        let threads: Vec<_> = self.pushed.keys().filter(|t| of(t.pid)).copied().collect();
        for thread in threads {
            self.exit(thread, false, time, items);
        }
        let started = self.started.extract_if(|key, _| of(key.0));
        items
            .extend(started.map(|((pid, _), range)| scope(Owner::Process(pid), range, time, true)));
    }
}

fn scope(owner: Owner, (name, start): (Text, Time), end: Time, cut: bool) -> Item {
    let name = if name.is_empty() { GROUP.into() } else { name };
    let mut span = Span::new(owner, Category::Scope, name, start..end);
    span.set_text(Key::Group, GROUP);
    if let Owner::Process(_) = span.owner {
        span.set_text(Key::Row, GROUP);
    }
    span.set_cut(cut);
    span.into()
}
