//! Splits a GPU's time into computing, communication, copies and idle.

use std::ops::Range;

use gputrace_trace::{Job, Nanos, Text, Time, WorkKind};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::names;
use crate::summary::coverage::Coverage;

/// The classes of engines that only copy: amdgpu's, and Intel's.
const COPY_ENGINES: [&str; 3] = ["sdma", "page", "bcs"];
const MAX_REMEMBERED: usize = 1 << 14;

/// Where jobs of several roles run at once, the time goes to the first of these.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Compute,
    Communication,
    Copy,
}

/// Remembers each kernel's role, as their names are long.
#[derive(Default)]
pub struct Roles(FxHashMap<Text, Role>);

impl Roles {
    pub fn of(&mut self, job: &Job) -> Role {
        match job.imported.as_ref().map(|imported| imported.kind) {
            None if COPY_ENGINES.contains(&job.engine.class()) => Role::Copy,
            None => Role::Compute,
            Some(WorkKind::Copy) => Role::Copy,
            Some(WorkKind::Kernel) => {
                if self.0.len() >= MAX_REMEMBERED {
                    self.0.clear();
                }
                let role = |name: &Text| match names::is_collective(name) {
                    true => Role::Communication,
                    false => Role::Compute,
                };
                *self.0.entry(job.name.clone()).or_insert_with_key(role)
            }
        }
    }
}

/// For each role, the time in which a job of it or of an earlier role ran.
#[derive(Default)]
pub struct Busy([Coverage; 3]);

/// The four add up to the window. They are `None` if no jobs were recorded.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Split {
    pub compute_ns: Option<Nanos>,
    /// Collectives that no computing hides.
    pub communication_ns: Option<Nanos>,
    /// Copies that neither hides.
    pub copy_ns: Option<Nanos>,
    pub idle_ns: Option<Nanos>,
}

impl Busy {
    pub fn add(&mut self, role: Role, ran: Range<Time>) {
        (self.0[role as usize..].iter_mut()).for_each(|coverage| coverage.add(ran.clone()));
    }

    pub fn total(&self) -> Nanos {
        self.0[Role::Copy as usize].total()
    }

    pub fn split(&self, window_ns: Nanos) -> Split {
        let all = self.total().min(window_ns);
        let kernels = self.0[Role::Communication as usize].total().min(all);
        let compute = self.0[Role::Compute as usize].total().min(kernels);
        Split {
            compute_ns: Some(compute),
            communication_ns: Some(kernels - compute),
            copy_ns: Some(all - kernels),
            idle_ns: Some(window_ns - all),
        }
    }
}
