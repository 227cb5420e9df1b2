//! What is said about one frame.

use std::collections::BTreeMap;

use gputrace_trace::units::milliseconds;
use gputrace_trace::{Key, Presented, Span, Text};

use super::{Verdict, scopes};

/// Of two with the same excess, the later is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Cpu,
    Preempted,
    Lock,
    Io,
    Gpu,
    GpuContention,
    GpuDependency,
    GpuMemory,
    Throttled,
    Display,
    Unknown,
}

impl Cause {
    pub const ALL: [Self; 11] = [
        Self::Cpu,
        Self::Preempted,
        Self::Lock,
        Self::Io,
        Self::Gpu,
        Self::GpuContention,
        Self::GpuDependency,
        Self::GpuMemory,
        Self::Throttled,
        Self::Display,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Preempted => "preempted",
            Self::Lock => "lock",
            Self::Io => "io",
            Self::Gpu => "gpu",
            Self::GpuContention => "gpu-contention",
            Self::GpuDependency => "gpu-dependency",
            Self::GpuMemory => "gpu-memory",
            Self::Throttled => "throttled",
            Self::Display => "display",
            Self::Unknown => "unknown",
        }
    }

    /// On the GPU's or the display's side.
    pub fn is_graphics(self) -> bool {
        (Self::Gpu..=Self::Display).contains(&self)
    }
}

impl serde::Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Its texts hold names that a traced process chose.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub frame: Presented,
    pub process: Text,
    pub usual_ns: u64,
    /// They add up to the frame.
    pub parts: BTreeMap<Cause, u64>,
    pub usual_parts: BTreeMap<Cause, u64>,
    /// `None` for a frame that was not late.
    pub verdict: Option<Verdict>,
    pub scopes: Vec<scopes::Grown>,
}

impl Explanation {
    pub fn sentence(&self) -> String {
        let index = self.frame.index;
        if self.frame.cut {
            return format!("The start of frame {index} was not recorded.");
        }
        let (took, usual) = (
            milliseconds(self.frame.duration()),
            milliseconds(self.usual_ns),
        );
        let ending = match &self.verdict {
            None => "It was not late".to_owned(),
            Some(verdict) => {
                let excess = milliseconds(verdict.excess_ns);
                let unknown = if verdict.cause == Cause::Unknown {
                    " is unexplained"
                } else {
                    ""
                };
                format!("{excess} ms of the excess{unknown}: {}", verdict.story)
            }
        };
        let scopes = scopes::sentence(&self.scopes);
        format!("Frame {index} took {took} ms (usually {usual}). {ending}.{scopes}")
    }

    /// The frame's slice, which carries the explanation if it was late.
    pub fn into_span(self) -> Box<Span> {
        let sentence = self.sentence();
        let mut span = self.frame.into_span();
        if let Some(verdict) = self.verdict {
            span.name = format!("late frame: {}", verdict.cause.name()).into();
            span.set_text(Key::Cause, verdict.cause.name());
            span.set_text("culprit", &*verdict.culprit);
            span.set_text("explanation", sentence);
            for (cause, ns) in self.parts {
                span.set_integer(format!("{}_ns", cause.name().replace('-', "_")), ns as i64);
            }
            span.set_integer("usual_ns", self.usual_ns as i64);
            span.stack = verdict.stack;
        }
        span
    }
}
