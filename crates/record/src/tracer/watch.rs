//! Gets probes into the processes that are already running, before the recording's clock starts.

use std::fmt;
use std::sync::{Arc, Weak};

use anyhow::Result;
use gputrace_stacks::{Change, Mapping};
use gputrace_trace::Time;

use super::{Prepared, Target, adopt};

/// The target's files, in the order in which the sources look at them.
pub struct Watching(Vec<Step>);

struct Step {
    file: String,
    /// Alive until every source has dealt with the file.
    barrier: Weak<()>,
}

impl Prepared {
    /// Whatever has no probes yet when the recording starts is a loss, so wait until this is ready.
    pub fn watch(&self, target: &Target) -> Result<Watching> {
        let mut steps = Vec::new();
        for pid in adopt::mark(self, target)? {
            for mut mapping in Mapping::executable(pid, Time::ZERO) {
                self.files.attach(&mut mapping, &[]);
                let (file, barrier) = (mapping.file().file_name(), Arc::new(()));
                steps.push(Step {
                    file: file.unwrap_or_default().to_string_lossy().into(),
                    barrier: Arc::downgrade(&barrier),
                });
                self.files.watchers.tell(Change::Barrier(barrier));
            }
        }
        Ok(Watching(steps))
    }
}

impl Watching {
    pub fn is_ready(&self) -> bool {
        self.current().is_none()
    }

    fn current(&self) -> Option<usize> {
        (self.0.iter()).position(|step| step.barrier.strong_count() > 0)
    }
}

impl fmt::Display for Watching {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Some(index) = self.current() else {
            return Ok(());
        };
        let (file, number, count) = (&self.0[index].file, index + 1, self.0.len());
        write!(formatter, "file {number} of {count}, {file}")
    }
}
