//! How sources reach the pipeline. Sending never blocks; senders shed by the bytes that wait.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gputrace_trace::{
    End, Item, Loss, LossClass, Nanos, Time, Unfinished, UnnamedFiles, Unresolved, lock,
};

use super::{Background, Duty};
use crate::event::Event;
use crate::kernel::clock;

/// A record may be this much older than the moment at which it appears in its ring.
const IN_FLIGHT: Nanos = Nanos::millis(100);
/// The most that may wait. Less important events are shed at fractions of it.
pub const MAX_QUEUED_BYTES: usize = 24 << 20;
/// When more waits, the pipeline can no longer afford to give way to the target.
const PRESSING_BYTES: usize = MAX_QUEUED_BYTES / 8;

pub enum Message {
    Events {
        producer: usize,
        events: Vec<Event>,
        bytes: usize,
        watermark: Time,
    },
    Items {
        items: Vec<Item>,
        bytes: usize,
    },
    Named(Vec<Item>),
    NamedUnfinished(Unfinished),
    Finish(End),
}

/// Counts for the status line and the closing summary.
#[derive(Default)]
pub struct Progress {
    pub events: AtomicU64,
    queued_bytes: AtomicUsize,
    producers: AtomicUsize,
    /// The pipeline's thread, which sleeps through messages that can wait for the next tick.
    reader: OnceLock<Thread>,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    items: BTreeMap<&'static str, u64>,
    lost: BTreeMap<LossClass, u64>,
    unresolved: BTreeMap<Unresolved, u64>,
    unnamed_files: UnnamedFiles,
    notes: Vec<String>,
}

impl Progress {
    pub fn lost(&self) -> u64 {
        self.lock().lost.values().sum()
    }

    /// What the sources have to say so far, for a sink that shows a part of the recording.
    pub fn set_notes(&self, notes: Vec<String>) {
        self.lock().notes = notes;
    }

    pub fn unnamed_files(&self) -> UnnamedFiles {
        self.lock().unnamed_files.clone()
    }

    pub(super) fn notes(&self) -> Vec<String> {
        self.lock().notes.clone()
    }

    #[inline]
    pub(super) fn count(&self, item: &Item) {
        let name = match item {
            Item::Job(_) => "jobs",
            Item::Sample(_) => "samples",
            Item::Submission(_) => "submissions",
            Item::Wait(_) => "waits",
            Item::Block(_) => "blocks",
            Item::Loss(loss) => {
                return *self.lock().lost.entry(loss.class.clone()).or_default() += loss.count;
            }
            Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => return,
            Item::Process(_) | Item::Thread(_) | Item::Exit(_) | Item::JobBegun(_) => return,
            Item::Switch(_) | Item::Wakeup(_) | Item::Counter(_) => return,
            Item::ShortBlocks(_) | Item::Span(_) => return,
        };
        let mut counts = self.lock();
        *counts.items.entry(name).or_default() += 1;
        for frame in item.stacks().flat_map(|stack| stack.frames()) {
            if let Err(reason) = frame.symbol {
                *counts.unresolved.entry(reason).or_default() += 1;
                counts.unnamed_files.count(frame, 1);
            }
        }
    }

    /// As a trace's closing counts name them.
    pub(super) fn counts(&self) -> BTreeSet<(String, u64)> {
        let counts = self.lock();
        let items = counts
            .items
            .iter()
            .map(|(name, &count)| (format!("items.{name}"), count));
        let lost = counts
            .lost
            .iter()
            .map(|(class, &count)| (format!("lost.{}", class.name()), count));
        let frames = counts
            .unresolved
            .iter()
            .map(|(why, &count)| (format!("unresolved.{}", why.reason()), count));
        items.chain(lost).chain(frames).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        lock(&self.counts)
    }
}

/// The receiving end of a [`Feed`].
pub struct Inbox(Receiver<Message>);

impl Inbox {
    /// `None` once `deadline` has passed. Only one thread may call it.
    pub(super) fn next(&self, feed: &Feed, deadline: Option<Instant>) -> Option<Message> {
        feed.progress.reader.get_or_init(thread::current);
        loop {
            match (self.0.try_recv(), deadline) {
                (Ok(message), _) => return Some(message),
                (Err(_), None) => thread::park(),
                (Err(_), Some(end)) => {
                    thread::park_timeout(end.checked_duration_since(Instant::now())?)
                }
            }
        }
    }
}

#[derive(Clone)]
pub struct Feed {
    sender: Sender<Message>,
    progress: Arc<Progress>,
    background: Arc<Background>,
    tick: Duration,
    /// What this handle has dropped and not yet reported: since when, and how many.
    dropped: Cell<(Time, u64)>,
}

impl Feed {
    /// `tick` is how long a producer leaves its events in the kernel, unless many are waiting.
    pub fn new(tick: Duration) -> (Self, Inbox) {
        let (sender, receiver) = mpsc::channel();
        (
            Self {
                sender,
                progress: Arc::default(),
                background: Arc::default(),
                tick,
                dropped: Cell::default(),
            },
            Inbox(receiver),
        )
    }

    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    pub fn background(&self) -> &Arc<Background> {
        &self.background
    }

    pub fn tick(&self) -> Duration {
        self.tick
    }

    /// How far behind the present the time order can be, while every producer keeps up.
    pub(super) fn delay_ns(&self) -> Nanos {
        Nanos::from(self.tick) + IN_FLIGHT
    }

    pub fn queued_bytes(&self) -> usize {
        self.progress.queued_bytes.load(Relaxed)
    }

    /// Joins the time order, which waits for this producer until it is dropped.
    pub fn producer(&self) -> Producer {
        let producer = Producer {
            feed: self.clone(),
            id: self.progress.producers.fetch_add(1, Relaxed),
            woke_in_tick: Cell::default(),
        };
        producer.send(Vec::new(), None);
        producer
    }

    /// For slow sources, such as sensors: finished items, which bypass the time order.
    /// Under overload they are dropped, and counted as lost in `class`.
    pub fn send_items(&self, class: LossClass, items: Vec<Item>) {
        let mut items = if self.admits(items.len()) {
            items
        } else {
            return;
        };
        items.extend(self.take_dropped(class).map(Item::Loss));
        let bytes = 4 * size_of_val(&items[..]);
        self.queue(Message::Items { items, bytes }, bytes);
    }

    /// A loss that bypasses the time order.
    pub fn send_loss(&self, loss: Box<Loss>) {
        self.send_items(loss.class.clone(), vec![Item::Loss(loss)]);
    }

    /// Ends the pipeline once it has dealt with all that was sent before.
    pub fn finish(&self, end: End) {
        self.post(Message::Finish(end));
    }

    pub(super) fn taken(&self, bytes: usize) {
        self.progress.queued_bytes.fetch_sub(bytes, Relaxed);
    }

    /// A pipeline that has failed reports that itself.
    pub(super) fn post(&self, message: Message) {
        let _ = self.sender.send(message);
        self.wake();
    }

    /// As [`Self::post`], but the message waits for the next wake-up unless much is waiting.
    fn queue(&self, message: Message, bytes: usize) {
        let queued = self.progress.queued_bytes.fetch_add(bytes, Relaxed) + bytes;
        let _ = self.sender.send(message);
        if queued > PRESSING_BYTES {
            self.background.press(Duty::Pipeline);
        }
        if queued > PRESSING_BYTES / 2 {
            self.wake();
        }
    }

    fn wake(&self) {
        self.progress.reader.get().inspect(|reader| reader.unpark());
    }

    fn admits(&self, count: usize) -> bool {
        let admitted = self.queued_bytes() < 2 * MAX_QUEUED_BYTES;
        if !admitted {
            let (since, dropped) = self.dropped.get();
            self.dropped.set((
                if dropped == 0 { clock::now() } else { since },
                dropped + count as u64,
            ));
        }
        admitted
    }

    fn take_dropped(&self, class: LossClass) -> Option<Box<Loss>> {
        let (start, count) = self.dropped.take();
        (count > 0).then(|| Loss::new(class, count, start..clock::now()))
    }
}

pub struct Producer {
    feed: Feed,
    id: usize,
    /// The number of the tick in which it last woke the pipeline.
    woke_in_tick: Cell<Option<u64>>,
}

impl Producer {
    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// `drained_at` says that all events which had arrived by then are sent.
    pub fn send(&self, events: Vec<Event>, drained_at: Option<Time>) {
        let bytes = events.iter().map(Event::bytes).sum();
        self.feed
            .progress
            .events
            .fetch_add(events.len() as u64, Relaxed);
        let watermark = drained_at.map_or(Time::ZERO, |time| time - IN_FLIGHT);
        let message = Message::Events {
            producer: self.id,
            events,
            bytes,
            watermark,
        };
        self.feed.queue(message, bytes);
        let tick = drained_at.map(|time| time.0 / Nanos::from(self.feed.tick).0.max(1));
        if tick.is_some() && self.woke_in_tick.replace(tick) != tick {
            self.feed.wake();
        }
    }

    /// As [`Self::send`], but under overload the events are dropped, and counted as lost in `class`.
    pub fn send_or_lose(&self, class: LossClass, mut events: Vec<Event>, drained_at: Time) {
        if self.feed.admits(events.len()) {
            events.extend(self.feed.take_dropped(class).map(Event::Loss));
            self.send(events, Some(drained_at));
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.feed.post(Message::Events {
            producer: self.id,
            events: Vec::new(),
            bytes: 0,
            watermark: Time::MAX,
        });
    }
}
