//! Frames from presents, with their jobs and their time on the screen, and flips and vblanks from
//! the display's records.

mod display;
mod held;
mod screen;
mod series;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_ebpf::record::{CommitRecord, DisplayRecord, Header, PresentRecord, api, flag, kind};
use gputrace_trace::{Device, FrameApi, Item, Job, Nanos, Pid, Presented, ThreadId, Tid, Time};
use rustc_hash::FxHashMap;

use self::display::{Display, Flip};
use self::held::{Held, MAX_HOLD};
use self::screen::{Screen, Window};
use self::series::{Layer, Present, RECREATION, Windows};
use crate::jobs::HOLD;
use crate::thread_of;

/// How long a frame waits for the end of its call, and for a flip, if its window has had neither yet.
const FIRST_END: Nanos = Nanos::millis(100);
const FIRST_FATE: Nanos = Nanos::millis(600);

#[derive(Default)]
pub struct Frames {
    every: Option<Nanos>,
    lost_until: Time,
    has_begun: bool,
    processes: FxHashMap<Pid, Process>,
    display: Display,
    /// Each waits for the jobs that ended before it to come out, and then finds its frames.
    flips: VecDeque<Flip>,
    screen: Screen,
}

#[derive(Default)]
struct Process {
    windows: Windows,
    held: Held,
    last_end: Time,
    /// Presents up to this time may have had no probe.
    unwatched_until: Time,
    /// The program marks its own frames, so its presents make none.
    marks: bool,
    /// It is kept for the frames that are still held.
    has_exited: bool,
}

impl Frames {
    /// With `every`, a target that presents nothing gets frames of that many nanoseconds.
    pub fn new(devices: Vec<Arc<Device>>, every: Option<Nanos>) -> Self {
        Self {
            every,
            display: Display::new(devices),
            ..Self::default()
        }
    }

    pub fn add_device(&mut self, device: Arc<Device>) {
        self.display.devices.push(device);
    }

    pub fn call(&mut self, record: &PresentRecord, items: &mut Vec<Item>) {
        let (thread, time) = (thread_of(record.pid, record.header), record.header.time);
        if record.header.kind == kind::PRESENT_RETURNED {
            if let Some(process) = self.processes.get_mut(&record.pid) {
                process.returned(thread.tid, record.sp, time);
            }
            return;
        }
        let (layer, api) = match record.site % (1 << api::BITS) {
            api::EGL => (Layer::Gl, FrameApi::Egl),
            api::GLX => (Layer::Gl, FrameApi::Glx),
            _ => (Layer::Vulkan, FrameApi::Vulkan),
        };
        let present = Present {
            time,
            thread,
            layer,
            api,
            object: record.handle,
            call: Some((record.site, record.sp)),
        };
        self.present(record.header, &present, items);
    }

    pub fn commit(&mut self, record: &CommitRecord, items: &mut Vec<Item>) {
        if record.header.kind == kind::COMMIT_READ {
            return self.screen.read(record);
        }
        let present = Present {
            time: record.header.time,
            thread: thread_of(record.pid, record.header),
            layer: Layer::Commit,
            api: match record.commit.is_x11 {
                0 => FrameApi::Wayland,
                _ => FrameApi::X11,
            },
            object: record.socket.rotate_left(32) ^ u64::from(record.commit.surface),
            call: None,
        };
        let handed = self.present(record.header, &present, items);
        let own = handed.and_then(|(window, frames)| Some((window, *frames.last()?)));
        self.screen.sent(record, own);
        self.settle_fates();
    }

    pub fn display(&mut self, record: &DisplayRecord, items: &mut Vec<Item>) {
        match record.header.kind {
            kind::FLIP_REQUESTED if self.display.requested(record) => {
                let (thread, time) = (thread_of(record.pid, record.header), record.header.time);
                let present = Present {
                    time,
                    thread,
                    layer: Layer::Flip,
                    api: FrameApi::Kms,
                    object: record.crtc.into(),
                    call: None,
                };
                if let Some((window, frames)) = self.present(record.header, &present, items) {
                    (self.screen).flips_itself(thread, window, &frames, record.crtc, time);
                }
            }
            kind::FLIP_DONE => self.flips.push_back(self.display.done(record)),
            kind::VBLANK => items.push(self.display.vblank(record).into()),
            kind::NEW_FRAMEBUFFER => self.display.new_framebuffer(record),
            kind::BUFFER_POLLED => self.screen.waits_for_fences(record.pid),
            _ => {}
        }
    }

    /// Gives a job that has just been queued its frame.
    pub fn submitted(&mut self, job: &mut Job) {
        if let Some((thread, time)) = job.submitted.filter(|_| !job.internal) {
            self.display.submitted(thread.pid, time);
            let process = self.processes.get_mut(&thread.pid);
            let presenting = process.filter(|process| !process.has_exited && process.presents());
            job.frame = presenting.and_then(|process| process.held.submit(time));
        }
    }

    /// Takes the jobs among items that have just come out.
    pub fn ran(&mut self, items: &[Item]) {
        for item in items {
            if let Item::Job(job) = item
                && let Some(process) = job.pid().and_then(|pid| self.processes.get_mut(&pid))
            {
                process.held.ran(job);
            }
        }
    }

    /// A program's own end of a frame. `follows` says that the one before it was seen.
    pub fn mark(&mut self, thread: ThreadId, time: Time, follows: bool, items: &mut Vec<Item>) {
        let process = self.living(thread.pid, items);
        let first = !std::mem::replace(&mut process.marks, true);
        let (start, cut) = (
            std::mem::replace(&mut process.last_end, time),
            first || !follows,
        );
        // The present just before the first mark has counted this frame already.
        if first && !process.windows.is_empty() {
            return process.held.end_call(process.held.count.saturating_sub(1));
        }
        let start = if cut { time } else { start.min(time) };
        let frame = Presented::new(thread, process.held.count, start..time, FrameApi::Sdk);
        // Its present may be in the same batch's time, and so still to come.
        process.held.add(Presented { cut, ..frame }).earliest = time;
        self.begin(thread.pid, items);
    }

    pub fn last_end(&self, pid: Pid) -> Time {
        self.processes
            .get(&pid)
            .map_or(Time::ZERO, |process| process.last_end)
    }

    /// A target has run, which starts its timer.
    pub fn active(&mut self, pid: Pid, time: Time) {
        if self.every.is_some() {
            self.processes.entry(pid).or_insert_with(|| Process {
                last_end: time,
                ..Process::default()
            });
        }
    }

    pub fn exit(&mut self, pid: Pid, time: Time, items: &mut Vec<Item>) {
        self.display.exit(pid);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.tick(pid, self.every, time);
            process.has_exited = true;
            process.held.release(time, items);
        }
    }

    pub fn lost(&mut self, until: Time) {
        self.lost_until = until;
        self.display.lost();
        self.screen.lost();
    }

    pub fn unwatched(&mut self, pid: Pid, until: Time) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.unwatched_until = until;
        }
    }

    /// The jobs that ended [`HOLD`] before `time` have been taken.
    pub fn advance(&mut self, time: Time, items: &mut Vec<Item>) {
        self.show_until(time - HOLD, items);
        self.screen.advance(time);
        self.processes.retain(|&pid, process| {
            process.tick(pid, self.every, time);
            process.held.release(time, items);
            let is_gone = process.has_exited && process.held.oldest().is_none();
            if is_gone {
                self.screen.forget(pid);
            }
            !is_gone
        });
    }

    /// Every job has been taken.
    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        self.show_until(Time::MAX, items);
        for (&pid, process) in &mut self.processes {
            process.tick(pid, self.every, time);
            process.held.release(Time::MAX, items);
        }
    }

    /// Every frame and flip that ended before this time has come out.
    pub fn complete_until(&self) -> Time {
        let frames = (self.processes.values()).filter_map(|process| process.held.oldest());
        let flip = self.flips.front().map(|flip| flip.span.end);
        frames.chain(flip).min().unwrap_or(Time::MAX)
    }

    /// Returns the window and the frames that a commit or a flip hands over.
    fn present(
        &mut self,
        header: Header,
        present: &Present,
        items: &mut Vec<Item>,
    ) -> Option<(Window, Vec<u64>)> {
        if header.flags & flag::TARGET == 0 {
            return None;
        }
        let (pid, time, lost_until) = (present.thread.pid, present.time, self.lost_until);
        self.living(pid, items);
        let process = self.processes.get_mut(&pid)?;
        let lost_until = lost_until.max(process.unwatched_until);
        let index = match process.marks {
            true => process.held.index_at(time),
            false => process.held.count,
        };
        let fate_due = |surface| match self.screen.has_shown((pid, surface)) {
            true => time + MAX_HOLD,
            false => time + FIRST_FATE,
        };
        let (outcome, held) = (
            process.windows.present(present, index, lost_until),
            &mut process.held,
        );
        outcome
            .ended
            .into_iter()
            .for_each(|index| held.end_call(index));
        if let Some(continued) = outcome.continued.filter(|_| !process.marks) {
            held.relabel(&continued, lost_until);
        }
        if let Some(frame) = outcome.frame.filter(|_| !process.marks) {
            // An earlier call on another thread cannot claim the jobs from here on.
            if let Some(previous) = index.checked_sub(1).and_then(|index| held.slot(index)) {
                previous.is_open = false;
            }
            let (surface, may_be_recreated) = (frame.surface, frame.cut && frame.surface > 0);
            let slot = held.add(frame);
            slot.is_open = outcome.awaits_end;
            slot.end_due = match (outcome.awaits_end, present.call) {
                (true, _) => time + MAX_HOLD,
                (false, Some(_)) => time + FIRST_END,
                (false, None) => Time::ZERO,
            };
            slot.fate_due = if outcome.awaits_hand_over {
                fate_due(surface)
            } else {
                Time::ZERO
            };
            slot.earliest = if may_be_recreated {
                time + RECREATION
            } else {
                Time::ZERO
            };
            process.last_end = time;
        }
        if let Some((surface, frames)) = &outcome.handed {
            for &index in frames {
                held.slot(index)
                    .into_iter()
                    .for_each(|slot| slot.fate_due = fate_due(*surface));
            }
        }
        self.begin(pid, items);
        outcome
            .handed
            .map(|(surface, frames)| ((pid, surface), frames))
    }

    /// The recording's first frame is not held, as `why` keeps no history until it has seen one.
    fn begin(&mut self, pid: Pid, items: &mut Vec<Item>) {
        if !std::mem::replace(&mut self.has_begun, true)
            && let Some(process) = self.processes.get_mut(&pid)
        {
            process.held.release(Time::MAX, items);
        }
    }

    /// The process that has this id now.
    fn living(&mut self, pid: Pid, items: &mut Vec<Item>) -> &mut Process {
        let process = self.processes.entry(pid).or_default();
        if process.has_exited {
            std::mem::take(process).held.release(Time::MAX, items);
            self.screen.forget(pid);
        }
        process
    }

    fn show_until(&mut self, time: Time, items: &mut Vec<Item>) {
        while let Some(mut flip) = self.flips.pop_front_if(|flip| flip.span.end <= time) {
            let is_drawn_by = |pid, index, time| {
                (self.processes.get(&pid))
                    .is_none_or(|process| process.held.is_drawn_by(index, time))
            };
            let shown = self.screen.flip(&flip, is_drawn_by).into_iter();
            (flip.span.flows).extend(shown.map(|(pid, index)| Presented::flow(pid, index)));
            items.push(flip.span.into());
        }
        self.settle_fates();
    }

    fn settle_fates(&mut self) {
        for (pid, index, fate) in self.screen.fates.drain(..) {
            let process = self.processes.get_mut(&pid);
            if let Some(slot) = process.and_then(|process| process.held.slot(index)) {
                slot.fate = Some(fate);
            }
        }
    }
}

impl Process {
    fn presents(&self) -> bool {
        self.marks || !self.windows.is_empty()
    }

    fn returned(&mut self, tid: Tid, sp: u64, time: Time) {
        let Some((index, is_over)) = self.windows.returned(tid, sp, time).filter(|_| !self.marks)
        else {
            return;
        };
        if let Some(frame) = self.held.slot(index).and_then(|slot| slot.frame.as_mut()) {
            frame.returned = Some(time);
        }
        if is_over {
            self.held.end_call(index);
        }
    }

    fn tick(&mut self, pid: Pid, every: Option<Nanos>, time: Time) {
        while let Some(every) = every.filter(|_| !self.presents() && !self.has_exited)
            && self.last_end + every <= time
        {
            let (thread, start) = (ThreadId::main(pid), self.last_end);
            self.last_end += every;
            let frame = Presented::new(
                thread,
                self.held.count,
                start..self.last_end,
                FrameApi::Timer,
            );
            self.held.add(frame);
        }
    }
}
