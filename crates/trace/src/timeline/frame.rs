//! Frames, flips and vblanks. They are [`Span`]s; this is how they are written and read.

use super::{Owner, Span, Text, ThreadId, Value};

/// From a flip's request to its completion, on the device. Arguments: `pid`, `crtc`, `sequence`.
pub const FLIP: &str = "display.flip";
/// An instant. Arguments: `crtc`, `sequence`.
pub const VBLANK: &str = "display.vblank";

/// A frame: the time from one present of a process to its next.
#[derive(Clone, Debug, PartialEq)]
pub struct Presented {
    /// The thread that presented it.
    pub thread: ThreadId,
    /// Counts from 0 in each process.
    pub index: u64,
    pub start: u64,
    pub end: u64,
    /// `egl`, `glx`, `vulkan`, `kms`, [`Self::MARK`] or [`Self::TIMER`].
    pub api: Text,
    /// Its start was not seen, so its length means nothing.
    pub cut: bool,
}

impl Presented {
    pub const CATEGORY: &str = "frame";
    /// The API of the frames that `--frame-every` makes.
    pub const TIMER: &str = "timer";

    /// The API of the frames that a program marks itself.
    pub const MARK: &str = "sdk";

    pub fn of(span: &Span) -> Option<Self> {
        let (&Owner::Process(pid), Self::CATEGORY) = (&span.owner, &*span.category) else {
            return None;
        };
        Some(Self {
            thread: ThreadId {
                pid,
                tid: span.integer("tid").map_or(pid, |tid| tid as u32),
            },
            index: span.integer("index")? as u64,
            start: span.start,
            end: span.end,
            api: match span.argument("api") {
                Some(Value::Text(api)) => api.clone(),
                _ => Text::default(),
            },
            cut: span.argument("cut") == Some(&Value::Flag(true)),
        })
    }

    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn into_span(self) -> Box<Span> {
        let mut arguments = vec![
            ("index".into(), Value::Integer(self.index as i64)),
            ("tid".into(), Value::Integer(self.thread.tid.into())),
            ("api".into(), Value::Text(self.api)),
        ];
        arguments.extend(self.cut.then(|| ("cut".into(), Value::Flag(true))));
        Box::new(Span {
            owner: Owner::Process(self.thread.pid),
            category: Self::CATEGORY.into(),
            name: Self::CATEGORY.into(),
            start: self.start,
            end: self.end,
            arguments,
            stack: None,
        })
    }
}

impl Span {
    pub fn argument(&self, name: &str) -> Option<&Value> {
        let found = self.arguments.iter().find(|(key, _)| &**key == name);
        found.map(|(_, value)| value)
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        match self.argument(name)? {
            Value::Integer(number) => Some(*number),
            _ => None,
        }
    }
}
