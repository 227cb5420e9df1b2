//! What any thread can ask of the programs in the kernel, or tell them.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, PerCpuArray};
use gputrace_ebpf::config::target;
use gputrace_ebpf::tally::Tally;
use gputrace_trace::{Pid, lock};

use super::object::Object;
use super::syscall;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Shared<T>(T);

// SAFETY: bytemuck's `Pod` asks for all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

/// The processes that are traced, as [`gputrace_ebpf::config::target`] states.
#[derive(Clone)]
pub struct Targets(pub(super) Arc<Mutex<HashMap<MapData, u32, u32>>>);

impl Targets {
    pub fn set(&self, pid: Pid, state: u32) -> Result<()> {
        (lock(&self.0).insert(pid.0, state, 0))
            .with_context(|| format!("cannot follow process {pid}"))
    }

    pub fn state(&self, pid: Pid) -> Option<u32> {
        lock(&self.0).get(&pid.0, 0).ok()
    }

    pub fn have_all_exited(&self) -> bool {
        let map = lock(&self.0);
        (map.iter()).all(|entry| entry.is_ok_and(|(_, state)| state != target::TRACED))
    }
}

pub struct Tallies(pub(super) PerCpuArray<MapData, Shared<Tally>>);

impl Tallies {
    /// One for each CPU.
    pub fn read(&self) -> Result<Vec<Tally>> {
        Ok(self.0.get(&0, 0)?.iter().map(|tally| tally.0).collect())
    }
}

pub struct SkippedRuns(pub(super) Arc<Mutex<Vec<Arc<Object>>>>);

impl SkippedRuns {
    /// How often the kernel skipped each program because it, or a kprobe's, was already running there.
    pub fn each(&self) -> impl Iterator<Item = u64> + use<> {
        let programs = Vec::from_iter(lock(&self.0).iter().flat_map(|object| object.in_kernel()));
        (programs.into_iter()).filter_map(|program| syscall::recursion_misses(&program.fd).ok())
    }
}
