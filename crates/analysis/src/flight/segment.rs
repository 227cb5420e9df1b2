//! A part of the window. Nearly all are thrown away unread, so items are kept as they came while
//! they are few, and are encoded and compressed only when they are not.

use std::io;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use gputrace_trace::perfetto::{Reader, Writer};
use gputrace_trace::{Frame, Item, Session, Sink, Stack, Time, Value, lock};
use rustc_hash::FxHashSet;

use super::state::State;

pub(super) struct Segment {
    content: Content,
    pub before: State,
    /// None of its items ends later.
    pub latest: Time,
}

enum Content {
    /// With their size.
    Items(Vec<Item>, usize),
    Trace(Box<[u8]>),
}

impl Segment {
    pub fn bytes(&self) -> usize {
        let content = match &self.content {
            Content::Items(_, bytes) => *bytes,
            Content::Trace(trace) => trace.len(),
        };
        content + self.before.bytes()
    }

    pub fn each(&self, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
        match &self.content {
            Content::Items(items, _) => items.iter().cloned().try_for_each(take),
            Content::Trace(trace) => Reader::new(&trace[..])?.try_for_each(|item| match item? {
                Item::Session(_) | Item::End(_) => Ok(()),
                item => take(item),
            }),
        }
    }
}

pub(super) struct OpenSegment {
    items: Vec<Item>,
    item_bytes: usize,
    /// The identities of the stacks in `items`, as one that repeats is shared.
    stacks: FxHashSet<usize>,
    max_item_bytes: usize,
    /// Takes over from `items` once they pass their limit.
    writer: Option<Box<Writer<Buffer>>>,
    buffer: Buffer,
    before: State,
    pub opened: Time,
    latest: Time,
}

impl OpenSegment {
    pub fn new(opened: Time, before: State, max_item_bytes: usize) -> Self {
        Self {
            items: Vec::new(),
            item_bytes: 0,
            stacks: FxHashSet::default(),
            max_item_bytes,
            writer: None,
            buffer: Buffer::default(),
            before,
            opened,
            latest: Time::ZERO,
        }
    }

    #[inline]
    pub fn add(&mut self, item: Item) -> Result<()> {
        self.latest = self.latest.max(item.extent().end);
        if let Some(writer) = &mut self.writer {
            return writer.item(item);
        }
        let new = item
            .stacks()
            .filter(|stack| self.stacks.insert(stack.identity()));
        self.item_bytes += bytes(&item) + new.map(stack_bytes).sum::<usize>();
        self.items.push(item);
        if self.item_bytes > self.max_item_bytes {
            let writer = self.writer.insert(Writer::new(self.buffer.clone()).into());
            writer.item(Item::Session(Box::new(Session {
                start: self.opened,
                ..Session::default()
            })))?;
            self.item_bytes = 0;
            (std::mem::take(&mut self.items).into_iter()).try_for_each(|item| writer.item(item))?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.item_bytes + self.buffer.with(|bytes| bytes.len())
    }

    /// No item is taken to end after `limit`, as a traced process chooses the times of its spans.
    pub fn close(mut self, limit: Time) -> Result<Segment> {
        self.items.shrink_to_fit();
        let content = match self.writer {
            Some(mut writer) => {
                writer.item(Item::End(Box::default()))?;
                Content::Trace(self.buffer.with(std::mem::take).into())
            }
            None => Content::Items(self.items, self.item_bytes),
        };
        Ok(Segment {
            content,
            before: self.before,
            latest: self.latest.min(limit),
        })
    }
}

/// What one of the boxed items takes, or a stack without its frames.
const BOX: usize = 160;

/// Roughly the memory that keeping the item takes, without its stacks.
#[inline]
fn bytes(item: &Item) -> usize {
    let own = match item {
        Item::Switch(_) | Item::Wakeup(_) | Item::Counter(_) => return size_of::<Item>(),
        Item::Sample(_) | Item::Thread(_) | Item::Exit(_) => 0,
        Item::Span(span) => {
            let texts = span.arguments.iter().map(|(_, value)| match value {
                Value::Text(text) => text.len(),
                _ => 0,
            });
            BOX + span.name.len() + size_of_val(&span.arguments[..]) + texts.sum::<usize>()
        }
        Item::Block(_) | Item::ShortBlocks(_) | Item::Wait(_) | Item::Submission(_) => BOX,
        Item::Job(_) | Item::JobBegun(_) | Item::Process(_) | Item::Loss(_) => 2 * BOX,
        Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => BOX,
    };
    size_of::<Item>() + own
}

fn stack_bytes(stack: &Stack) -> usize {
    // Most frames are shared, but not those of generated code.
    let frames = stack.frames().iter().map(|frame| {
        let is_alone = Arc::strong_count(frame) == 1;
        size_of_val(frame) + usize::from(is_alone) * (size_of::<Frame>() + BOX)
    });
    BOX + frames.sum::<usize>()
}

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    fn with<T>(&self, action: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        action(&mut lock(&self.0))
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(|buffer| buffer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
