//! Dense samples for a moment once a frame is overdue, where the usual ones are too few to explain it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytemuck::pod_read_unaligned;
use gputrace_ebpf::program::Program;
use gputrace_ebpf::record::{BURST, flag};
use gputrace_trace::{Nanos, Time, lock};

use super::rate_limit;
use crate::kernel::{Programs, clock, perf};
use crate::pipeline::{Worker, on_cpu};

const HZ: u64 = 999;

pub struct Bursts {
    _worker: Worker<()>,
    timers: Arc<Mutex<BTreeMap<u32, perf::Sampler>>>,
}

impl Bursts {
    pub fn start(programs: &Programs) -> Result<Self> {
        let mut ring = programs.ring("OVERDUE_RING")?;
        let timers = Arc::<Mutex<BTreeMap<u32, perf::Sampler>>>::default();
        let shared = timers.clone();
        // No program can start a perf event, so a thread does.
        let worker = Worker::spawn("overdue", move |waiter| {
            waiter.watch(ring.as_fd())?;
            let switch = |cpu, is_on| {
                lock(&shared)
                    .get(&cpu)
                    .map(|timer| timer.set_enabled(is_on))
            };
            let (mut dense, mut end) = (BTreeSet::new(), Time::MAX);
            while waiter.wait((end - clock::now()).into()) {
                while let Some(cpu) = ring.next().map(|record| pod_read_unaligned::<u32>(&record)) {
                    switch(cpu, true);
                    dense.insert(cpu);
                    end = end.min(clock::now() + BURST);
                }
                // A wait is in whole milliseconds.
                if clock::now() + Nanos::millis(1) >= end {
                    // From elsewhere the kernel would spin until that CPU, perhaps idle by now, answers.
                    for cpu in std::mem::take(&mut dense) {
                        on_cpu(cpu, || _ = switch(cpu, false));
                    }
                    end = Time::MAX;
                }
            }
            Ok(())
        })?;
        Ok(Self {
            _worker: worker,
            timers,
        })
    }

    pub fn add_cpu(&self, programs: &Programs, cpu: u32) -> Result<()> {
        let mut event = perf::timer(HZ.min(rate_limit().unwrap_or(HZ)));
        event.set_disabled(1);
        let timer = programs.attach_sampler(Program::Sample, event, cpu, flag::OVERDUE)?;
        lock(&self.timers).insert(cpu, timer);
        Ok(())
    }
}
