//! The frames that were met lately. Most stacks repeat them, and so need no allocation for each.

use std::hash::BuildHasher;
use std::sync::Arc;

use gputrace_trace::Frame;
use rustc_hash::FxBuildHasher;

const SLOTS: usize = 4096;

pub struct RecentFrames(Vec<Option<Arc<Frame>>>);

impl RecentFrames {
    pub fn new() -> Self {
        Self(vec![None; SLOTS])
    }

    pub fn share(&mut self, frame: Frame) -> Arc<Frame> {
        // Two files may have one path and no build id, so a module is its address.
        let key = |frame: &Frame| (Arc::as_ptr(&frame.module), frame.address);
        let slot = &mut self.0[FxBuildHasher.hash_one(key(&frame)) as usize % SLOTS];
        match slot {
            Some(known) if key(known) == key(&frame) && known.symbol == frame.symbol => {
                known.clone()
            }
            _ => slot.insert(Arc::new(frame)).clone(),
        }
    }
}
