//! The raw counters that are known without looking at a machine.

use crate::oa::{self, Generation};
use crate::vendor::Library;
use crate::{Counter, Origin, cpu, dispatch, gpu_metrics, ibs, software};

/// The raw counters that a definition may name on any machine.
pub fn portable_counters() -> Vec<Counter> {
    let ibs = ibs::Unit::ALL.into_iter().flat_map(ibs::Unit::counters);
    let mut counters = vec![asleep()];
    counters.extend(gpu_metrics::every_counter());
    counters.extend(oa::counters(Generation::XeHpg));
    counters.extend(cpu::every_counter().into_iter().chain(ibs));
    counters.extend(software::counters());
    counters.extend(dispatch::counters());
    counters.extend(
        Library::WITH_COUNTERS
            .into_iter()
            .flat_map(Library::counters),
    );
    counters
}

pub fn asleep() -> Counter {
    Counter::new(
        "gpu.asleep",
        "",
        "1 while the GPU is suspended",
        Origin::PowerState,
    )
}
