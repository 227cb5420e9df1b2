//! The times in which a program presented nothing. A view reaches back past those that touch it, or
//! a very long frame would be cut off as one whose start was not seen.

use std::collections::BTreeMap;
use std::ops::Range;

use gputrace_trace::{Item, Presented};

const SECOND: u64 = 1_000_000_000;
const SHORTEST_NS: u64 = SECOND;
/// Frames from before a stall tell what is usual.
const LEAD_NS: u64 = 2 * SECOND;
/// No view is longer.
pub const REACH_NS: u64 = 60 * SECOND;
const MAX_PROCESSES: usize = 256;

#[derive(Default)]
pub struct Stalls {
    /// Each process's last present.
    last: BTreeMap<u32, u64>,
    /// Each with its process.
    ended: Vec<(u32, Range<u64>)>,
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

    fn end(&mut self, pid: u32, time: Range<u64>) {
        if time.end.saturating_sub(time.start) >= SHORTEST_NS {
            (self.ended).retain(|(_, old)| old.end.saturating_add(REACH_NS) > time.end);
            self.ended.push((pid, time));
        }
    }

    /// Those that reach into `view`, the ones that still go on too.
    pub fn within(&self, view: Range<u64>) -> impl Iterator<Item = (u32, Range<u64>)> {
        let open = (self.last.iter()).map(move |(&pid, &last)| (pid, last..view.end));
        let all = self.ended.iter().cloned().chain(open);
        all.filter(move |(_, time)| {
            time.end > view.start && time.end.saturating_sub(time.start) >= SHORTEST_NS
        })
    }

    /// Where `view` must start to hold its stalls whole, as far as they can be reached.
    pub fn start_of(&self, view: Range<u64>) -> u64 {
        let starts =
            (self.within(view.clone())).map(|(_, time)| time.start.saturating_sub(LEAD_NS));
        let reached = starts.filter(|start| start.saturating_add(REACH_NS) >= view.end);
        reached.fold(view.start, u64::min)
    }
}

#[cfg(test)]
mod tests {
    use gputrace_trace::ThreadId;

    use super::*;

    #[test]
    fn a_view_reaches_past_a_stall_until_it_has_moved_on_or_the_stall_is_too_long() {
        let mut stalls = Stalls::default();
        let present = |stalls: &mut Stalls, time: Range<u64>| {
            let frame = Presented::new(ThreadId { pid: 5, tid: 5 }, 0, time, "egl".into());
            stalls.add(&Item::Span(frame.into_span()));
        };
        let start =
            |stalls: &Stalls, end| stalls.start_of((end - 10) * SECOND..end * SECOND) / SECOND;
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
