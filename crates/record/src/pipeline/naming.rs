//! The thread that names frames. Items with stacks take a detour through it, so that a slow symbol
//! file delays nothing else.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use gputrace_stacks::{Files, Symbolizer};
use gputrace_trace::Item;

use super::feed::{Feed, Message};

/// Past this many, items go on with module and offset, which `report --symbols` can name later.
const MAX_AWAY: usize = 16384;
/// DWARF is parsed recursively, as deep as the file says.
const STACK_BYTES: usize = 256 << 20;

pub struct Naming {
    sender: Sender<Vec<Item>>,
    batch: Vec<Item>,
    /// Copies of the batches that are away, in case they never come back.
    sent: VecDeque<Vec<Item>>,
    away: usize,
}

impl Naming {
    pub fn start(files: Arc<Files>, feed: Feed) -> std::io::Result<Self> {
        let (sender, batches) = mpsc::channel::<Vec<Item>>();
        std::thread::Builder::new()
            .name("symbols".into())
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let mut symbolizer = Symbolizer::new(files);
                for mut batch in batches {
                    batch
                        .iter_mut()
                        .for_each(|item| symbolizer.name_stacks(item));
                    feed.post(Message::Named(batch));
                }
            })?;
        Ok(Self {
            sender,
            batch: Vec::new(),
            sent: VecDeque::new(),
            away: 0,
        })
    }

    /// Gives the item back unless it is to be named.
    #[inline]
    pub fn offer(&mut self, item: Item) -> Option<Item> {
        if self.away >= MAX_AWAY || item.stacks().next().is_none() {
            return Some(item);
        }
        self.away += 1;
        self.batch.push(item);
        None
    }

    pub fn send(&mut self) {
        if !self.batch.is_empty() {
            self.sent.push_back(self.batch.clone());
            let _ = self.sender.send(std::mem::take(&mut self.batch));
        }
    }

    pub fn returned(&mut self, count: usize) {
        self.sent.pop_front();
        self.away -= count;
    }

    /// The items that are still away, as they were sent.
    pub fn give_up(&mut self) -> Vec<Item> {
        self.sent.drain(..).flatten().collect()
    }

    pub fn is_busy(&self) -> bool {
        self.away > 0
    }
}
