//! What is said about one frame.

use std::sync::Arc;

use gputrace_trace::text::shorten;
use gputrace_trace::units::milliseconds;
use gputrace_trace::{Category, Key, Nanos, Pid, Presented, Span, Stack, Text, Tid};

use super::activities::Activity;
use super::verdict::Parts;
use super::{Cause, Lateness, scopes};

const MAX_SENTENCE_CHARS: usize = 200;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub cause: Cause,
    pub culprit: String,
    /// What the time went to, in words that follow its length.
    pub story: String,
    /// How much of the frame's excess this cause accounts for.
    pub excess_ns: Nanos,
    pub stack: Option<Stack>,
    pub activity: Option<Arc<Activity>>,
    /// From the frame's thread to the root.
    pub chain: Vec<Link>,
    /// The file of a function that the story can name only by its offset.
    pub stripped_file: Option<String>,
}

/// One hop of a verdict's chain.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Link {
    /// `thread`, `job` or `flip`. A job's thread is the one that submitted it.
    pub kind: &'static str,
    pub pid: Pid,
    pub tid: Tid,
    pub process: Option<String>,
    pub thread: Option<String>,
    pub state: String,
    pub function: Option<String>,
}

impl Verdict {
    /// For a frame in whose path nothing stands out.
    pub(super) fn without_root(cause: Cause, story: &str) -> Self {
        Self {
            cause,
            culprit: story.into(),
            story: story.into(),
            excess_ns: Nanos::ZERO,
            stack: None,
            activity: None,
            chain: Vec::new(),
            stripped_file: None,
        }
    }

    pub fn advice(&self) -> &str {
        (self.activity.as_ref()).map_or(self.cause.advice(), |activity| &activity.advice)
    }
}

/// Its texts hold names that a traced process chose.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub frame: Presented,
    pub process: Text,
    pub usual_ns: Nanos,
    /// They add up to the frame.
    pub parts: Parts,
    pub usual_parts: Parts,
    /// Both are `None` for a frame that was not late.
    pub lateness: Option<Lateness>,
    pub verdict: Option<Verdict>,
    /// For a frame that was shown late or dropped.
    pub usual_latency_ns: Option<Nanos>,
    pub scopes: Vec<scopes::Grown>,
}

impl Explanation {
    /// The time that the player lost to it.
    pub fn lost_ns(&self) -> Nanos {
        match self.usual_latency_ns {
            Some(usual) => self
                .frame
                .latency_ns()
                .map_or(self.usual_ns, |ns| ns - usual),
            None => self.frame.duration() - self.usual_ns,
        }
    }

    pub fn sentence(&self) -> String {
        let index = self.frame.index;
        if self.frame.cut {
            return format!("The start of frame {index} was not recorded.");
        }
        let [took, usual, latency, usual_latency] = [
            Some(self.frame.duration()),
            Some(self.usual_ns),
            self.frame.latency_ns(),
            self.usual_latency_ns,
        ]
        .map(|ns| milliseconds(ns.unwrap_or(Nanos::ZERO)));
        let opening = match self.lateness {
            None | Some(Lateness::Long) => {
                format!("Frame {index} took {took} ms (usually {usual})")
            }
            Some(Lateness::Slowdown) => {
                format!("From frame {index} on, frames took {took} ms ({usual} before)")
            }
            Some(Lateness::ShownLate) => {
                format!("Frame {index} was shown after {latency} ms (usually {usual_latency})")
            }
            Some(Lateness::Dropped) => format!("Frame {index} was dropped"),
            Some(Lateness::Freeze) => {
                format!("Frame {index} froze for {took} ms or more (usually {usual})")
            }
        };
        let sentence = match &self.verdict {
            None => format!("{opening}. It was not late."),
            Some(Verdict {
                excess_ns: Nanos::ZERO,
                story,
                ..
            }) => format!("{opening}: {story}."),
            Some(Verdict {
                excess_ns, story, ..
            }) => format!("{opening}: {} ms {story}.", milliseconds(*excess_ns)),
        };
        let with_scopes = (0..=self.scopes.len())
            .map(|count| sentence.clone() + &scopes::sentence(&self.scopes[..count]));
        let fitting = with_scopes
            .take_while(|text| text.chars().count() <= MAX_SENTENCE_CHARS)
            .last();
        fitting.unwrap_or_else(|| shorten(&sentence, MAX_SENTENCE_CHARS).into())
    }

    /// The frame's slice, which carries the explanation if it was late.
    pub fn into_span(self) -> Box<Span> {
        let sentence = self.sentence();
        let mut span = self.frame.into_span();
        if let Some(verdict) = self.verdict {
            span.name = format!("late frame: {}", verdict.cause.name()).into();
            // It has no present, so it must not count as a frame.
            if self.lateness == Some(Lateness::Freeze) {
                (span.category, span.name) = (
                    Category::Freeze,
                    format!("freeze: {}", verdict.cause.name()).into(),
                );
            }
            span.set_text(Key::Cause, verdict.cause.name());
            span.set_text("culprit", &*verdict.culprit);
            span.set_text("explanation", sentence);
            if let Some(activity) = &verdict.activity {
                span.set_text("activity", &*activity.name);
            }
            for (cause, ns) in self.parts {
                span.set_integer(
                    format!("{}_ns", cause.name().replace('-', "_")),
                    ns.0 as i64,
                );
            }
            span.set_integer("usual_ns", self.usual_ns.0 as i64);
            span.stack = verdict.stack;
        }
        span
    }
}
