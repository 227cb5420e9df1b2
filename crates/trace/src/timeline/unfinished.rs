//! What is still going on in a recording that has not ended. A block, a wait or a scope becomes an
//! item only at its end, so a sink that shows a part of the recording asks for the rest.

use rustc_hash::FxHashMap;

use super::{Item, Owner, Span, Text, ThreadId};
use crate::Time;

/// What an item has in common with its unfinished form.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    /// A block may turn out to have been a wait for the GPU.
    Block(ThreadId, Time),
    ShortBlocks(ThreadId, Time),
    /// The owner, the name and the start.
    Span(Owner, Text, Time),
}

impl Identity {
    #[inline]
    fn of(item: &Item) -> Option<Self> {
        match item {
            Item::Block(block) => Some(Self::Block(block.thread, block.start)),
            Item::Wait(wait) => Some(Self::Block(wait.thread, wait.start)),
            Item::ShortBlocks(sum) => Some(Self::ShortBlocks(sum.thread, sum.start)),
            Item::Span(span) => Some(Self::of_span(span)),
            Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => None,
            Item::Process(_) | Item::Thread(_) | Item::Exit(_) | Item::Loss(_) => None,
            Item::Switch(_) | Item::Wakeup(_) | Item::Sample(_) | Item::Counter(_) => None,
            Item::Submission(_) | Item::JobBegun(_) | Item::Job(_) => None,
        }
    }

    pub fn of_span(span: &Span) -> Self {
        Self::Span(span.owner.clone(), span.name.clone(), span.start)
    }
}

/// The items that the recording would have ended with at one time, all marked as cut.
#[derive(Clone, Default)]
pub struct Unfinished {
    pub time: Time,
    /// As [`super::End::gaps`], for the recording so far.
    pub gaps: Vec<String>,
    /// They come at once without their stacks, and again once those are named.
    pub has_stacks: bool,
    items: FxHashMap<Identity, Item>,
}

impl Unfinished {
    pub fn new(time: Time, items: impl IntoIterator<Item = Item>) -> Self {
        let entry = |item| Some((Identity::of(&item)?, item));
        Self {
            time,
            gaps: Vec::new(),
            has_stacks: true,
            items: items.into_iter().filter_map(entry).collect(),
        }
    }

    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut Item> {
        self.items.values_mut()
    }

    pub fn without_stacks(&self) -> Self {
        let mut bare = self.clone();
        for stack in bare.items.values_mut().filter_map(stack_of) {
            bare.has_stacks &= stack.take().is_none();
        }
        bare
    }

    /// Takes up a later state, or the stacks of this one.
    pub fn update(&mut self, mut other: Self) {
        if other.time > self.time {
            std::mem::swap(self, &mut other);
        }
        self.has_stacks |= other.has_stacks && other.time == self.time;
        for (identity, mut item) in other.items {
            if let Some(own @ None) = self.items.get_mut(&identity).and_then(stack_of) {
                *own = stack_of(&mut item).and_then(Option::take);
            }
        }
    }

    /// Takes every item of the recording, so that none counts twice.
    #[inline]
    pub fn strike(&mut self, item: &Item) {
        if let Item::End(_) = item {
            self.items.clear();
        } else if !self.items.is_empty() {
            Identity::of(item).map(|identity| self.items.remove(&identity));
        }
    }

    /// Those that have not come since, taken to last at least until `time`.
    pub fn until(&self, time: Time) -> Vec<Item> {
        let mut items = Vec::from_iter(self.items.values().cloned());
        let slices = (items.iter_mut()).filter(|item| !matches!(item, Item::ShortBlocks(_)));
        for (end, _) in slices.filter_map(parts) {
            // One that ends sooner may have ended unseen.
            if *end >= self.time {
                *end = time.max(*end);
            }
        }
        // Inner spans come before those around them, as they do in a recording.
        items.sort_by_key(|item| {
            (
                matches!(item, Item::Span(_)),
                std::cmp::Reverse(item.extent().start),
            )
        });
        items
    }
}

/// The end and the stack of an item that has an [`Identity`].
fn parts(item: &mut Item) -> Option<(&mut Time, &mut Option<super::Stack>)> {
    match item {
        Item::Block(block) => Some((&mut block.end, &mut block.stack)),
        Item::Wait(wait) => Some((&mut wait.end, &mut wait.stack)),
        Item::ShortBlocks(sum) => Some((&mut sum.end, &mut sum.stack)),
        Item::Span(span) => Some((&mut span.end, &mut span.stack)),
        Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => None,
        Item::Process(_) | Item::Thread(_) | Item::Exit(_) | Item::Loss(_) => None,
        Item::Switch(_) | Item::Wakeup(_) | Item::Sample(_) | Item::Counter(_) => None,
        Item::Submission(_) | Item::JobBegun(_) | Item::Job(_) => None,
    }
}

fn stack_of(item: &mut Item) -> Option<&mut Option<super::Stack>> {
    Some(parts(item)?.1)
}
