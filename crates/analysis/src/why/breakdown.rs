//! A stretch of time, split into parts that add up to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_trace::{Device, Stack};

use super::Cause;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blame {
    pub cause: Cause,
    pub culprit: String,
    /// What happened, as a clause that names the culprit.
    pub story: String,
}

impl Blame {
    /// The culprit goes between the two halves of `story`.
    pub fn new(cause: Cause, story: (&str, &str), culprit: String) -> Self {
        Self {
            cause,
            story: format!("{}{culprit}{}", story.0, story.1),
            culprit,
        }
    }

    pub fn unknown(reason: &str) -> Self {
        Self::new(Cause::Unknown, ("", ""), reason.into())
    }

    /// Its functions are in [`Breakdown::code`].
    pub fn cpu() -> Self {
        Self::new(
            Cause::Cpu,
            ("it ran ", ""),
            "code that was not sampled".into(),
        )
    }
}

#[derive(Clone, Default)]
pub struct Part {
    pub ns: u64,
    pub stack: Option<Stack>,
}

#[derive(Clone, Default)]
pub struct Breakdown {
    pub parts: BTreeMap<Blame, Part>,
    /// The time on the CPU that was sampled, by call path.
    pub code: BTreeMap<Vec<String>, Part>,
    /// For how long each other process had another engine while the program's own jobs ran.
    pub alongside: BTreeMap<String, u64>,
    /// Where the program's own jobs ran.
    pub device: Option<Arc<Device>>,
}

impl Part {
    pub fn add(&mut self, ns: u64, stack: Option<&Stack>) {
        self.ns += ns;
        self.stack = self.stack.take().or_else(|| stack.cloned());
    }
}

impl Breakdown {
    pub fn add(&mut self, blame: Blame, ns: u64, stack: Option<&Stack>) {
        if ns > 0 {
            self.parts.entry(blame).or_default().add(ns, stack);
        }
    }

    /// Takes over `other`'s parts, but not its code.
    pub fn merge(&mut self, other: Self) {
        for (blame, part) in other.parts {
            self.add(blame, part.ns, part.stack.as_ref());
        }
        for (process, ns) in other.alongside {
            *self.alongside.entry(process).or_default() += ns;
        }
        self.device = self.device.take().or(other.device);
    }

    pub fn total(&self, cause: Cause) -> u64 {
        let parts = self.parts.iter().filter(|(blame, _)| blame.cause == cause);
        parts.map(|(_, part)| part.ns).sum()
    }
}
