//! Which presents are frames, and of which window.
//!
//! One frame passes through several layers: libGL calls libGLX, zink calls Vulkan, a swap sends a
//! commit or is followed by a flip. The highest layer that is seen makes a window's frames, and
//! the window learns which object stands for it in each layer below.

use std::collections::VecDeque;

use gputrace_trace::{FrameApi, Nanos, Presented, ThreadId, Tid, Time};
use rustc_hash::FxHashMap;

/// How many frames a layer may be behind the one above it, as when another thread presents.
const MAX_LAG: usize = 4;
/// A layer takes over once it has gone on alone for this many presents, and this long.
const TAKE_OVER: (u32, Nanos) = (8, Nanos::millis(250));
/// A lower layer's present follows its frame within this time.
const FOLLOWS: Nanos = Nanos::secs(1);
/// A new swapchain may replace one that was in use this recently.
pub const RECREATION: Nanos = Nanos::millis(500);
/// Past this many, the window that has been idle for longest is forgotten.
const MAX_SERIES: usize = 256;
const MAX_CALLS: usize = 256;
/// How many swaps one flip may pass over.
const MAX_UNFLIPPED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Gl,
    Vulkan,
    /// A commit to a display server.
    Commit,
    Flip,
}

/// A present in any layer.
pub struct Present {
    pub time: Time,
    pub thread: ThreadId,
    pub layer: Layer,
    pub api: FrameApi,
    /// What stands for the window in that layer.
    pub object: u64,
    /// For a call: its function, and the stack pointer.
    pub call: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Outcome {
    /// The frame that it ends. Its `index` is the one that was offered.
    pub frame: Option<Presented>,
    /// Whether the end of that frame's call is expected to be seen.
    pub awaits_end: bool,
    /// Whether that frame is expected to reach a display server or a CRTC.
    pub awaits_hand_over: bool,
    /// The window's number, and the frames that this commit or flip hands over, oldest first.
    pub handed: Option<(u32, Vec<u64>)>,
    /// A frame whose call has got as far as it will be seen to.
    pub ended: Option<u64>,
    /// A window that seemed new has turned out to be an older one.
    pub continued: Option<Continued>,
}

pub struct Continued {
    /// The frame that seemed its first.
    pub index: u64,
    pub surface: u32,
    /// When the frame before it ended, if that is known.
    pub start: Option<Time>,
}

#[derive(Clone, Copy)]
struct Binding {
    object: u64,
    /// The window's count of frames when it was last seen, and when it was first.
    seen_at: u64,
    bound_at: u64,
    /// When it was last seen.
    time: Time,
    /// Its presents since the window's last frame.
    alone: u32,
}

struct Series {
    number: u32,
    /// The layer that makes its frames.
    maker: Layer,
    /// By [`Layer`].
    bindings: [Option<Binding>; 4],
    frames: u64,
    last_index: u64,
    last_end: Time,
    last_return: Option<Time>,
    /// The end of its last call was seen.
    has_ends: bool,
    /// Its frames that are yet to be handed over.
    unsent: VecDeque<u64>,
}

/// The outermost present call that a thread is in.
struct Call {
    series: u32,
    index: u64,
    layer: Layer,
    object: u64,
    sp: u64,
    functions: Vec<u64>,
}

/// One process's windows.
#[derive(Default)]
pub struct Windows {
    series: Vec<Series>,
    next_number: u32,
    calls: FxHashMap<Tid, Call>,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// A frame that it makes gets `index`, and is cut if it began before `lost_until`.
    pub fn present(&mut self, present: &Present, index: u64, lost_until: Time) -> Outcome {
        let mut outcome = Outcome::default();
        if self.join_call(present, &mut outcome) {
            return outcome;
        }
        if present.call.is_some() {
            outcome.ended = self
                .calls
                .remove(&present.thread.tid)
                .map(|call| call.index);
        }
        let owner = self.owner(present);
        let above = (owner.is_none_or(|owner| self.series[owner].maker == present.layer))
            .then(|| self.unbound_above(present, owner))
            .flatten();
        let position = match (above, owner) {
            (Some(above), _) => self.bind(above, present, &mut outcome),
            (None, Some(owner)) => self.continue_recreated(owner, &mut outcome),
            (None, None) => self.add(present),
        };
        let series = &mut self.series[position];
        let is_below = series.maker < present.layer;
        if is_below && !series.goes_on_alone(present) {
            outcome.handed = series.hand_over(present.layer, None);
            return outcome;
        }
        let frame = series.frame(present, index, is_below || series.last_end < lost_until);
        outcome.frame = Some(frame);
        outcome.awaits_end = present.call.is_some() && series.has_ends;
        outcome.awaits_hand_over = series.bindings[Layer::Commit as usize..]
            .iter()
            .any(Option::is_some);
        outcome.handed = series.hand_over(present.layer, Some(index));
        if let Some((function, sp)) = present.call {
            if self.calls.len() >= MAX_CALLS {
                self.calls.clear();
            }
            let call = Call {
                series: series.number,
                index,
                layer: present.layer,
                object: present.object,
                sp,
                functions: vec![function],
            };
            self.calls.insert(present.thread.tid, call);
        }
        outcome
    }

    /// Returns the frame whose call it belongs to, and whether that call is over.
    pub fn returned(&mut self, tid: Tid, sp: u64, time: Time) -> Option<(u64, bool)> {
        let call = self.calls.get(&tid)?;
        let (index, is_over) = (call.index, sp >= call.sp);
        if let Some(position) = self.position(call.series) {
            let series = &mut self.series[position];
            series.last_return = Some(time);
            series.has_ends |= is_over;
        }
        if is_over {
            self.calls.remove(&tid);
        }
        Some((index, is_over))
    }

    fn position(&self, number: u32) -> Option<usize> {
        (self.series.iter()).position(|series| series.number == number)
    }

    fn owner(&self, present: &Present) -> Option<usize> {
        let is_its = |binding: Binding| binding.object == present.object;
        (self.series.iter())
            .position(|series| series.bindings[present.layer as usize].is_some_and(is_its))
    }

    /// Returns whether the present is a part of the call that its thread is in.
    fn join_call(&mut self, present: &Present, outcome: &mut Outcome) -> bool {
        let Some(call) = self.calls.get(&present.thread.tid) else {
            return false;
        };
        let (index, Some(position)) = (call.index, self.position(call.series)) else {
            return false;
        };
        let series = &self.series[position];
        if let Some((function, sp)) = present.call {
            // Where returns are not seen, the call may be long over.
            let is_related = present.layer > call.layer
                || present.object == call.object
                || series.last_return.is_some();
            let is_inside = sp <= call.sp && is_related && !call.functions.contains(&function);
            if let Some(call) = self
                .calls
                .get_mut(&present.thread.tid)
                .filter(|_| is_inside)
            {
                call.functions.push(function);
            }
            return is_inside;
        }
        // A flip follows its swap. The call also sends whatever other commits were waiting, but
        // its own comes last.
        let is_its = series.bindings[Layer::Commit as usize].is_none_or(|known| {
            known.object == present.object
                || known.bound_at == series.frames
                || series.frames - known.seen_at > MAX_LAG as u64
        });
        if present.layer == Layer::Flip || !is_its {
            return false;
        }
        let position = self.bind(position, present, outcome);
        let series = &mut self.series[position];
        outcome.handed = series.hand_over(present.layer, Some(index));
        if series.last_return.is_none() {
            (outcome.ended, series.has_ends) = (Some(index), true);
        }
        if let Some(call) = self.calls.get_mut(&present.thread.tid) {
            call.series = series.number;
        }
        true
    }

    /// The window whose latest frame this present may carry on, though from outside its call.
    fn unbound_above(&self, present: &Present, owner: Option<usize>) -> Option<usize> {
        let since = owner.map_or(Time::ZERO, |owner| self.series[owner].last_end);
        let since = since.max(present.time - FOLLOWS);
        // A window ends in either commits or flips.
        let layer = present.layer.min(Layer::Commit);
        let has_no_way_down = |series: &Series| {
            let below = &series.bindings[layer as usize..];
            below
                .iter()
                .flatten()
                .all(|known| series.is_stale(known, present.time))
        };
        let candidates = (self.series.iter().enumerate()).filter(|(_, series)| {
            series.maker < layer && series.last_end > since && has_no_way_down(series)
        });
        Some(candidates.max_by_key(|(_, series)| series.last_end)?.0)
    }

    /// Makes the present's object stand for a window. Returns where that window is now.
    fn bind(&mut self, mut position: usize, present: &Present, outcome: &mut Outcome) -> usize {
        match self.owner(present) {
            Some(owner) if owner == position => {}
            Some(owner) if self.series[position].frames == 1 => {
                position = self.merge(position, owner, outcome);
            }
            Some(owner) => self.series[owner].bindings[present.layer as usize] = None,
            None => {}
        }
        let series = &mut self.series[position];
        let known =
            series.bindings[present.layer as usize].filter(|known| known.object == present.object);
        series.bindings[present.layer as usize] = Some(Binding {
            object: present.object,
            seen_at: series.frames,
            bound_at: known.map_or(series.frames, |known| known.bound_at),
            time: present.time,
            alone: 0,
        });
        position
    }

    /// A resized window gets a new swapchain. That shows at its second frame, if the old one has
    /// presented nothing since the first.
    fn continue_recreated(&mut self, position: usize, outcome: &mut Outcome) -> usize {
        let new = &self.series[position];
        let others = self
            .series
            .iter()
            .enumerate()
            .filter(|(own, _)| *own != position);
        let others = others.filter(|(_, old)| old.maker == Layer::Vulkan && old.frames > 1);
        let is_recent =
            |old: &Series| (Nanos(1)..RECREATION).contains(&(new.last_end - old.last_end));
        match others
            .filter(|(_, old)| is_recent(old))
            .max_by_key(|(_, old)| old.last_end)
        {
            Some((old, _)) if new.maker == Layer::Vulkan && new.frames == 1 => {
                let position = self.merge(position, old, outcome);
                self.series[position].unsent.clear();
                position
            }
            _ => position,
        }
    }

    /// The window at `new`, which has one frame, is the one at `old`. Returns where that is now.
    fn merge(&mut self, new: usize, old: usize, outcome: &mut Outcome) -> usize {
        let position = old - usize::from(new < old);
        let new = self.series.remove(new);
        let old = &mut self.series[position];
        outcome.continued = Some(Continued {
            index: new.last_index,
            surface: old.number,
            // Another layer's presents come at another point of the frame.
            start: (old.maker == new.maker && old.last_end <= new.last_end).then_some(old.last_end),
        });
        old.bindings[new.maker as usize] = new.bindings[new.maker as usize];
        *old = Series {
            number: old.number,
            bindings: old.bindings,
            frames: old.frames + 1,
            has_ends: old.has_ends,
            ..new
        };
        position
    }

    fn add(&mut self, present: &Present) -> usize {
        if self.series.len() >= MAX_SERIES {
            self.series.sort_by_key(|series| series.last_end);
            self.series.remove(0);
        }
        let mut bindings = [None; 4];
        bindings[present.layer as usize] = Some(Binding {
            object: present.object,
            seen_at: 0,
            bound_at: 0,
            time: present.time,
            alone: 0,
        });
        self.series.push(Series {
            number: self.next_number,
            maker: present.layer,
            bindings,
            frames: 0,
            last_index: 0,
            last_end: Time::ZERO,
            last_return: None,
            has_ends: false,
            unsent: VecDeque::new(),
        });
        self.next_number = self.next_number.wrapping_add(1);
        self.series.len() - 1
    }
}

impl Series {
    /// Whether the window's frames have stopped passing through that object.
    fn is_stale(&self, binding: &Binding, time: Time) -> bool {
        self.frames - binding.seen_at > MAX_LAG as u64 && time > binding.time + TAKE_OVER.1
    }

    /// Counts a present from below. Returns whether the layers above have fallen silent, as when a
    /// compositor scans a client's buffers out directly.
    fn goes_on_alone(&mut self, present: &Present) -> bool {
        let Some(binding) = &mut self.bindings[present.layer as usize] else {
            return false;
        };
        binding.alone = if binding.seen_at == self.frames {
            binding.alone + 1
        } else {
            0
        };
        (binding.seen_at, binding.time) = (self.frames, present.time);
        binding.alone > TAKE_OVER.0 && present.time > self.last_end + TAKE_OVER.1
    }

    fn frame(&mut self, present: &Present, index: u64, is_cut: bool) -> Presented {
        let cut = is_cut || self.frames == 0;
        let start = if cut {
            present.time
        } else {
            self.last_end.min(present.time)
        };
        let frame = Presented {
            surface: self.number,
            cut,
            cpu_start: self.last_return.take().filter(|_| !cut),
            ..Presented::new(
                present.thread,
                index,
                start..present.time,
                present.api.clone(),
            )
        };
        // If the last call's end was missed, the next is not waited for.
        self.has_ends &= frame.cpu_start.is_some() || self.unsent.is_empty();
        (self.maker, self.last_index, self.last_end) = (present.layer, index, present.time);
        self.frames += 1;
        if let Some(binding) = &mut self.bindings[present.layer as usize] {
            binding.seen_at = self.frames;
        }
        let room = self.bindings[Layer::Flip as usize].map_or(MAX_LAG, |_| MAX_UNFLIPPED);
        if self.unsent.len() >= room {
            self.unsent.pop_front();
        }
        self.unsent.push_back(index);
        frame
    }

    /// A commit from another thread takes the oldest frame, unless its `own` is known. A flip
    /// takes the newest, and so passes over the others.
    fn hand_over(&mut self, layer: Layer, own: Option<u64>) -> Option<(u32, Vec<u64>)> {
        let frames = match (layer, own) {
            (Layer::Gl | Layer::Vulkan, _) => return None,
            (Layer::Commit, None) => vec![self.unsent.pop_front()?],
            (Layer::Commit, Some(own)) => {
                self.unsent.clear();
                vec![own]
            }
            (Layer::Flip, _) => self.unsent.drain(..).collect(),
        };
        Some((self.number, frames))
    }
}
