//! Follows frames from their commits to the flips that show them.
//!
//! A display server reads a commit, and later takes each window's newest picture for its next
//! flip. A frame that a later one overtakes before that is dropped, unless the later one has asked
//! to wait its turn. Xwayland takes pictures in the same way, for commits of its own.

use std::collections::VecDeque;

use gputrace_ebpf::record::CommitRecord;
use gputrace_trace::{Fate, Pid, ThreadId, Tid, Time};
use rustc_hash::FxHashMap;

use super::display::Flip;
use super::held::MAX_HOLD;

/// Only lost records can fill the tables.
const MAX_ENTRIES: usize = 4096;

/// A process, and one of its windows.
pub type Window = (Pid, u32);

#[derive(Clone, Copy)]
struct Travelling {
    window: Window,
    index: u64,
    /// When it was sent, and then when it was read.
    time: Time,
    /// It does not overtake the frame before it.
    waits_its_turn: bool,
    /// The thread that read it.
    reader: Tid,
    /// The CRTC that its own process flips it to.
    crtc: Option<u32>,
}

/// One surface's commits that the server has not read.
#[derive(Default)]
struct Unread {
    commits: VecDeque<(u32, Vec<Travelling>)>,
    last_target_msc: u32,
}

#[derive(Default)]
struct Server {
    read: FxHashMap<Window, VecDeque<Travelling>>,
    /// It leaves a buffer alone until the GPU has drawn it, as gamescope, mutter and KWin do.
    waits_for_fences: bool,
}

#[derive(Default)]
pub struct Screen {
    /// By socket and surface.
    unread: FxHashMap<(u64, u32), Unread>,
    servers: FxHashMap<Pid, Server>,
    last_displayed: FxHashMap<Window, Time>,
    /// What has been found and is yet to be taken: a process, a frame's index, and its fate.
    pub fates: Vec<(Pid, u64, Fate)>,
}

impl Screen {
    /// Whether a frame of this window has been followed to the screen.
    pub fn has_shown(&self, window: Window) -> bool {
        self.last_displayed.contains_key(&window)
    }

    /// `own` is the sender's own frame, if it is a target's. A server passes on those of its clients.
    pub fn sent(&mut self, record: &CommitRecord, own: Option<(Window, u64)>) {
        let (commit, time) = (record.commit, record.header.time);
        let mut frames = self.take(record.pid, false, |_, _| true);
        frames.extend(own.map(|(window, index)| Travelling::new(window, index, time)));
        let unread = self
            .unread
            .entry((record.socket, commit.surface))
            .or_default();
        let previous = std::mem::replace(&mut unread.last_target_msc, commit.target_msc);
        let waits_its_turn = commit.has_barrier != 0 || commit.target_msc > previous;
        for frame in &mut frames {
            (frame.time, frame.waits_its_turn) = (time, waits_its_turn);
        }
        if unread.commits.len() >= MAX_ENTRIES {
            unread.commits.pop_front();
        }
        unread.commits.push_back((commit.token, frames));
    }

    pub fn read(&mut self, record: &CommitRecord) {
        let Some(unread) = self.unread.get_mut(&(record.socket, record.commit.surface)) else {
            return;
        };
        // A socket is read in order, so any earlier commit has been read unseen.
        let position = (unread.commits.iter()).position(|(token, _)| *token == record.commit.token);
        let commits = unread
            .commits
            .drain(..position.map_or(0, |position| position + 1));
        let server = self.servers.entry(record.pid).or_default();
        for frame in commits.flat_map(|(_, frames)| frames) {
            server
                .read
                .entry(frame.window)
                .or_default()
                .push_back(Travelling {
                    time: record.header.time,
                    reader: record.header.tid,
                    ..frame
                });
        }
    }

    /// A program asks for a flip to the last of its frames.
    pub fn flips_itself(
        &mut self,
        thread: ThreadId,
        window: Window,
        frames: &[u64],
        crtc: u32,
        time: Time,
    ) {
        let read = self
            .servers
            .entry(thread.pid)
            .or_default()
            .read
            .entry(window)
            .or_default();
        read.extend(frames.iter().map(|&index| Travelling {
            reader: thread.tid,
            crtc: Some(crtc),
            ..Travelling::new(window, index, time)
        }));
    }

    pub fn waits_for_fences(&mut self, pid: Pid) {
        if let Some(server) = self.servers.get_mut(&pid) {
            server.waits_for_fences = true;
        }
    }

    /// Returns the frames that the flip shows. `is_drawn_by` takes a process, an index and a time.
    pub fn flip(
        &mut self,
        flip: &Flip,
        is_drawn_by: impl Fn(Pid, u64, Time) -> bool,
    ) -> Vec<(Pid, u64)> {
        let Some(request) = flip.request else {
            return Vec::new();
        };
        let shown = self.take(request.thread.pid, true, |frame, waits_for_fences| {
            if let Some(crtc) = frame.crtc {
                return crtc == request.crtc && frame.time <= request.time;
            }
            // A thread reads nothing while it composes. Where another thread flips, it may do so
            // well after the composition.
            let chosen = match frame.reader == request.thread.tid {
                true => request.time,
                false => request.composed.unwrap_or(request.time),
            };
            flip.has_new_picture
                && frame.time < chosen
                && (!waits_for_fences || is_drawn_by(frame.window.0, frame.index, chosen))
        });
        let show = |frame: Travelling| {
            let fate = Fate {
                displayed: Some(flip.span.end),
                previous_displayed: self.last_displayed.insert(frame.window, flip.span.end),
                is_measured: frame.crtc.is_some(),
            };
            self.fates.push((frame.window.0, frame.index, fate));
            (frame.window.0, frame.index)
        };
        shown.into_iter().map(show).collect()
    }

    /// Takes each window's next picture among those that `is_ready`, and drops those before it.
    fn take(
        &mut self,
        pid: Pid,
        for_flip: bool,
        is_ready: impl Fn(&Travelling, bool) -> bool,
    ) -> Vec<Travelling> {
        let mut taken = Vec::new();
        let Some(server) = self.servers.get_mut(&pid) else {
            return taken;
        };
        for (window, queue) in &mut server.read {
            let is_ready = |frame: &Travelling| is_ready(frame, server.waits_for_fences);
            let mut newest = queue.pop_front_if(|frame| is_ready(frame));
            while let Some(overtaken) = newest
                && let Some(next) =
                    queue.pop_front_if(|frame| !frame.waits_its_turn && is_ready(frame))
            {
                newest = Some(next);
                // With no flip in sight, "dropped" would pass for the fate of all that are known.
                if for_flip || self.last_displayed.contains_key(window) {
                    let fate = Fate {
                        displayed: None,
                        previous_displayed: None,
                        is_measured: overtaken.crtc.is_some(),
                    };
                    self.fates.push((window.0, overtaken.index, fate));
                }
            }
            taken.extend(newest);
        }
        taken.sort_unstable_by_key(|frame| frame.window);
        taken
    }

    /// Forgets the frames that are no longer held.
    pub fn advance(&mut self, time: Time) {
        let is_old = |frame: &mut Travelling| frame.time + MAX_HOLD < time;
        for server in self.servers.values_mut() {
            server.read.retain(|_, queue| {
                while queue.pop_front_if(is_old).is_some() {}
                !queue.is_empty()
            });
        }
        if self
            .unread
            .len()
            .max(self.servers.len())
            .max(self.last_displayed.len())
            > MAX_ENTRIES
        {
            self.lost();
        }
    }

    /// Any of the records that were lost may have moved a frame on.
    pub fn lost(&mut self) {
        *self = Self {
            fates: std::mem::take(&mut self.fates),
            ..Self::default()
        };
    }

    /// A later process may get its id.
    pub fn forget(&mut self, pid: Pid) {
        self.last_displayed.retain(|window, _| window.0 != pid);
        self.servers.remove(&pid);
    }
}

impl Travelling {
    fn new(window: Window, index: u64, time: Time) -> Self {
        Self {
            window,
            index,
            time,
            waits_its_turn: false,
            reader: Tid::NONE,
            crtc: None,
        }
    }
}
