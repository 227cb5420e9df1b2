//! The times in which a program presented nothing. A view reaches back past those that touch it, or
//! a very long frame would be cut off as one whose start was not seen.

use std::collections::BTreeMap;
use std::ops::Range;

use gputrace_trace::{Item, Nanos, Pid, Presented, Time};
const SHORTEST: Nanos = Nanos::SECOND;
/// Frames from before a stall tell what is usual.
const LEAD: Nanos = Nanos::secs(2);
/// No view is longer.
pub const REACH: Nanos = Nanos::secs(60);
const MAX_PROCESSES: usize = 256;

#[derive(Default)]
pub struct Stalls {
    /// Each process's last present.
    last: BTreeMap<Pid, Time>,
    /// Each with its process.
    ended: Vec<(Pid, Range<Time>)>,
}

impl Stalls {
    #[inline]
    pub fn add(&mut self, item: &Item) {
        if let Item::Span(span) = item
            && let Some(frame) = Presented::of(span)
        {
            let pid = frame.thread.pid;
            if self.last.len() < MAX_PROCESSES || self.last.contains_key(&pid) {
                let last = self.last.entry(pid).or_insert(frame.end);
                let since = std::mem::replace(last, frame.end.max(*last));
                self.end(pid, since..frame.end);
            }
        } else if let Item::Exit(exit) = item
            && exit.last_thread
            && let Some(since) = self.last.remove(&exit.thread.pid)
        {
            self.end(exit.thread.pid, since..exit.time);
        }
    }

    fn end(&mut self, pid: Pid, time: Range<Time>) {
        if time.end - time.start >= SHORTEST {
            (self.ended).retain(|(_, old)| old.end + REACH > time.end);
            self.ended.push((pid, time));
        }
    }

    /// Those that reach into `view`, the ones that still go on too.
    pub fn within(&self, view: Range<Time>) -> impl Iterator<Item = (Pid, Range<Time>)> {
        let open = (self.last.iter()).map(move |(&pid, &last)| (pid, last..view.end));
        let all = self.ended.iter().cloned().chain(open);
        all.filter(move |(_, time)| time.end > view.start && time.end - time.start >= SHORTEST)
    }

    /// Where `view` must start to hold its stalls whole, as far as they can be reached.
    pub fn start_of(&self, view: Range<Time>) -> Time {
        let starts = (self.within(view.clone())).map(|(_, time)| time.start - LEAD);
        let reached = starts.filter(|start| *start + REACH >= view.end);
        reached.fold(view.start, Time::min)
    }
}

#[cfg(test)]
mod tests {
    use gputrace_trace::ThreadId;

    use super::*;

    #[test]
    fn a_view_reaches_past_a_stall_until_it_has_moved_on_or_the_stall_is_too_long() {
        const SECOND: u64 = 1_000_000_000;
        let mut stalls = Stalls::default();
        let present = |stalls: &mut Stalls, time: Range<u64>| {
            let frame = Presented::new(
                ThreadId::main(Pid(5)),
                0,
                Time(time.start)..Time(time.end),
                "egl".into(),
            );
            stalls.add(&Item::Span(frame.into_span()));
        };
        let start = |stalls: &Stalls, end: u64| {
            stalls
                .start_of(Time((end - 10) * SECOND)..Time(end * SECOND))
                .0
                / SECOND
        };
        present(&mut stalls, 99 * SECOND..100 * SECOND);
        assert_eq!(
            [105, 112, 158, 159].map(|end| start(&stalls, end)),
            [95, 98, 98, 149]
        );
        present(&mut stalls, 100 * SECOND..114 * SECOND);
        for half in 228..250 {
            present(&mut stalls, half * SECOND / 2..(half + 1) * SECOND / 2);
        }
        assert_eq!([123, 125].map(|end| start(&stalls, end)), [98, 115]);
    }
}
