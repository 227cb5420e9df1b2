//! The texts and the stacks that the timeline's slices refer to by number, in bounded memory.

use gputrace_trace::Stack;
use gputrace_trace::text::shorten;
use rustc_hash::FxHashMap;

use super::plain;
use crate::summary::brief::blocking_call;
use crate::summary::profile::is_system;

const MAX_TEXTS: usize = 1 << 15;
const MAX_TEXT_WIDTH: usize = 300;
const MAX_CALLS: usize = 1 << 17;
/// So many stacks are remembered, which saves walking them again.
const MAX_STACKS: usize = 1 << 12;

/// Both count from 1. Text 0 is empty, and call 0 is the root. They stand for what found no room.
#[derive(Default)]
pub struct Calls {
    texts: FxHashMap<String, u32>,
    /// By caller and text.
    calls: FxHashMap<(u32, u32), u32>,
    known: FxHashMap<Stack, u32>,
}

impl Calls {
    pub fn text(&mut self, text: &str) -> u32 {
        let text = shorten(text, MAX_TEXT_WIDTH);
        match self.texts.get(&*text) {
            Some(&id) => id,
            None if self.texts.len() >= MAX_TEXTS => 0,
            None => {
                let id = self.texts.len() as u32 + 1;
                *self.texts.entry(text.into()).or_insert(id)
            }
        }
    }

    /// What a thread does, after the program's functions in which it does so.
    pub fn label(&mut self, what: &str, stack: Option<&Stack>) -> u32 {
        match stack.map(blocking_call).filter(|place| !place.is_empty()) {
            Some(place) => self.text(&format!("{place}: {what}")),
            None => self.text(what),
        }
    }

    /// The stack's innermost call in user space. Its outermost is the program's own.
    pub fn leaf(&mut self, stack: Option<&Stack>) -> u32 {
        let Some(stack) = stack else { return 0 };
        if let Some(&id) = self.known.get(stack) {
            return id;
        }
        let frames = stack.frames();
        // `_start` is the program's too, but it calls the C library.
        let is_own = |at: &usize| !is_system(&frames[*at]) && frames[*at].name() != "_start";
        let first = (0..frames.len()).find(is_own).unwrap_or(0);
        let mut id = 0;
        for frame in frames[first..].iter().filter(|frame| !frame.is_kernel()) {
            let (key, count) = ((id, self.text(&frame.name())), self.calls.len());
            if key.1 == 0 || (count >= MAX_CALLS && !self.calls.contains_key(&key)) {
                break;
            }
            id = *self.calls.entry(key).or_insert(count as u32 + 1);
        }
        if self.known.len() == MAX_STACKS {
            self.known.clear();
        }
        *self.known.entry(stack.clone()).or_insert(id)
    }

    /// The texts, and each call's caller and text.
    pub fn finish(self) -> (Vec<String>, Vec<(u32, u32)>) {
        let mut texts = vec![String::new(); self.texts.len() + 1];
        (self.texts.iter()).for_each(|(text, &id)| texts[id as usize] = plain(text));
        let mut calls = vec![(0, 0); self.calls.len() + 1];
        (self.calls.iter()).for_each(|(&call, &id)| calls[id as usize] = call);
        (texts, calls)
    }
}
