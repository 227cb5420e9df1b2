//! Slices of every kind that has no item of its own, and their arguments.

use std::ops::Range;

use super::{Category, Item, JobId, JobKey, Key, Owner, Stack, Text, TimeKey};
use crate::Time;

/// On a thread, spans must nest, unless their category [nests](Category::nests) on a track of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub owner: Owner,
    pub category: Category,
    pub name: Text,
    pub start: Time,
    pub end: Time,
    pub arguments: Vec<(Key, Value)>,
    pub stack: Option<Stack>,
    /// The flows that pass through it, each from [`super::Presented::flow`].
    pub flows: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Flag(bool),
    Integer(i64),
    Number(f64),
    Address(u64),
    Text(Text),
}

impl Span {
    /// The names of spans that the analyses tell from others of their category.
    pub const CREATE: &str = "create";
    pub const TIMEOUT: &str = "timeout";
    /// Begins the name of a scope's argument that is a count.
    pub const COUNT_PREFIX: &str = "count.";

    pub fn new(owner: Owner, category: Category, name: impl Into<Text>, time: Range<Time>) -> Self {
        Self {
            owner,
            category,
            name: name.into(),
            start: time.start,
            end: time.end.max(time.start),
            arguments: Vec::new(),
            stack: None,
            flows: Vec::new(),
        }
    }

    pub fn set(&mut self, key: impl Into<Key>, value: Value) {
        self.arguments.push((key.into(), value));
    }

    pub fn set_integer(&mut self, key: impl Into<Key>, number: impl Into<i64>) {
        self.set(key, Value::Integer(number.into()));
    }

    pub fn set_text(&mut self, key: impl Into<Key>, text: impl Into<Text>) {
        self.set(key, Value::Text(text.into()));
    }

    pub fn set_job(&mut self, job: JobId) {
        self.set_integer(JobKey::Job.name(), job.0 as i64);
    }

    pub fn set_time(&mut self, key: TimeKey, time: Option<Time>) {
        if let Some(time) = time {
            self.set_integer(key.name(), time.0 as i64);
        }
    }

    pub fn time(&self, key: TimeKey) -> Option<Time> {
        let mut arguments = self.arguments.iter();
        match arguments.find(|(own, _)| own.name() == key.name())?.1 {
            Value::Integer(time) => Some(Time(time as u64)),
            _ => None,
        }
    }

    pub fn set_cut(&mut self, is_cut: bool) {
        if is_cut && !self.is_cut() {
            self.set(Key::Cut, Value::Flag(true));
        }
    }

    /// For a span of which one end was not seen. It lasts until `end`, if that is after its start.
    pub fn cut_at(mut self, end: Time) -> Self {
        self.end = end.max(self.start);
        self.set_cut(true);
        self
    }

    pub fn argument(&self, key: impl Into<Key>) -> Option<&Value> {
        let key = key.into();
        let found = self.arguments.iter().find(|(own, _)| *own == key);
        found.map(|(_, value)| value)
    }

    pub fn integer(&self, key: Key) -> Option<i64> {
        match self.argument(key)? {
            Value::Integer(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self, key: Key) -> Option<&Text> {
        match self.argument(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_cut(&self) -> bool {
        self.argument(Key::Cut) == Some(&Value::Flag(true))
    }

    pub fn row(&self) -> Option<&Text> {
        self.text(Key::Row)
    }

    /// Whether it is one of a stack of calls, on a thread or on a GPU queue.
    pub fn is_stacked(&self) -> bool {
        self.category == Category::GpuScope || (self.category.nests() && self.row().is_none())
    }
}

impl From<Span> for Item {
    fn from(span: Span) -> Self {
        Self::Span(Box::new(span))
    }
}
