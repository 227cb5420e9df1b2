//! The thread that names frames. Items with stacks take a detour through it, so that a slow symbol
//! file delays nothing else.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use gputrace_stacks::{Files, Symbolizer};
use gputrace_trace::{Item, Nanos, Time, Unfinished};

use super::feed::{Feed, Message};
use super::{Background, Duty};

/// Past this many, items go on with module and offset, which `symbolize` can name later.
const MAX_AWAY: usize = 16384;
/// A symbol file that takes longer holds back no flight dump or explanation any further.
const MAX_LAG: Nanos = Nanos::secs(15);
/// Names that are missing for longer are worth competing for a CPU.
const PATIENCE: Nanos = Nanos(MAX_LAG.0 / 3);
/// DWARF is parsed recursively, as deep as the file says.
const STACK_BYTES: usize = 256 << 20;
/// How often the files of ended programs are looked for.
const CLOSE_EVERY: Nanos = Nanos::millis(250);

enum Task {
    Name(Vec<Item>),
    NameUnfinished(Unfinished),
    /// It queues behind the items from before this time, which may still need the files.
    CloseUnused(Time),
    /// It is answered as an empty batch is.
    Finish,
}

pub struct Naming {
    sender: Sender<Task>,
    files: Arc<Files>,
    background: Arc<Background>,
    closed_at: Time,
    batch: Vec<Item>,
    /// Copies of the batches that are away, in case they never come back. None of a batch's items ends
    /// before the time beside it.
    sent: VecDeque<(Time, Vec<Item>)>,
    /// The same time for unfinished items that are away. No more are sent until they are back.
    unfinished_from: Option<Time>,
    away: usize,
}

impl Naming {
    pub fn start(files: Arc<Files>, feed: Feed) -> std::io::Result<Self> {
        let (sender, tasks) = mpsc::channel();
        let (shared, background) = (files.clone(), feed.background().clone());
        std::thread::Builder::new()
            .name("symbols".into())
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let _membership = feed.background().join(Duty::Symbols);
                let mut symbolizer = Symbolizer::new(shared);
                for task in tasks {
                    match task {
                        Task::Name(mut batch) => {
                            for item in &mut batch {
                                symbolizer.name_stacks(item);
                            }
                            feed.post(Message::Named(batch));
                        }
                        Task::NameUnfinished(mut unfinished) => {
                            (unfinished.items_mut()).for_each(|item| symbolizer.name_stacks(item));
                            feed.post(Message::NamedUnfinished(unfinished));
                        }
                        Task::CloseUnused(time) => symbolizer.close_unused(time),
                        Task::Finish => {
                            symbolizer.finish();
                            feed.post(Message::Named(Vec::new()));
                        }
                    }
                }
            })?;
        Ok(Self {
            sender,
            files,
            background,
            closed_at: Time::ZERO,
            batch: Vec::new(),
            sent: VecDeque::new(),
            unfinished_from: None,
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

    /// `from` is the time up to which the correlators were complete before they gave these items.
    pub fn send(&mut self, from: Time) {
        if !self.batch.is_empty() {
            self.sent.push_back((from, self.batch.clone()));
            let _ = self
                .sender
                .send(Task::Name(std::mem::take(&mut self.batch)));
        }
    }

    /// Call it once every item up to `time` has been sent.
    pub fn progress(&mut self, time: Time) {
        let due = self.oldest().map(|from| from + PATIENCE);
        self.background.set_due(Duty::Symbols, due);
        if self.away > MAX_AWAY / 4 {
            self.background.press(Duty::Symbols);
        }
        if time - self.closed_at >= CLOSE_EVERY {
            self.closed_at = time;
            self.files.mark_unused(time);
            let _ = self.sender.send(Task::CloseUnused(time));
        }
    }

    /// Has the names looked for that came too late for their frames. Call it after the last item.
    pub fn finish(&mut self) {
        self.sent.push_back((Time::MAX, Vec::new()));
        let _ = self.sender.send(Task::Finish);
    }

    /// They come back after every item that was sent before.
    pub fn send_unfinished(&mut self, unfinished: Unfinished, from: Time) {
        if self.unfinished_from.is_none() {
            self.unfinished_from = Some(from);
            let _ = self.sender.send(Task::NameUnfinished(unfinished));
        }
    }

    pub fn returned_unfinished(&mut self) {
        self.unfinished_from = None;
    }

    /// Up to when all items are back, if the correlators are complete up to `time`.
    pub fn complete_until(&self, time: Time) -> Time {
        (self.oldest().map_or(time, |oldest| oldest.min(time))).max(time - MAX_LAG)
    }

    /// No item that is away ends before this.
    fn oldest(&self) -> Option<Time> {
        let oldest = self.sent.front().map(|(from, _)| *from);
        oldest.into_iter().chain(self.unfinished_from).min()
    }

    pub fn returned(&mut self, count: usize) {
        self.sent.pop_front();
        self.away -= count;
    }

    /// The items that are still away, as they were sent.
    pub fn give_up(&mut self) -> Vec<Item> {
        self.sent.drain(..).flat_map(|(_, batch)| batch).collect()
    }

    pub fn is_busy(&self) -> bool {
        !self.sent.is_empty()
    }
}
