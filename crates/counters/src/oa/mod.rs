//! Intel's observation architecture (OA) under i915: counters that the GPU samples by itself.

mod constants;
mod platform;
pub mod report;

use super::formula::Formula;
use super::{Counter, Origin, Values};
pub use constants::{CORES_PER_SLICE, for_variable, presence};
pub use platform::{Generation, Platform};

/// A programming of the OA unit. A GPU runs one at a time.
#[derive(Debug)]
pub struct MetricSet {
    pub name: String,
    pub chipset: String,
    pub guid: String,
    pub registers: Vec<Registers>,
}

#[derive(Debug)]
pub struct Registers {
    pub list: RegisterList,
    /// They are left out on a device for which this is zero.
    pub availability: Option<Formula>,
    /// Address and value.
    pub writes: Vec<[u32; 2]>,
}

/// In the order of the kernel's configuration.
#[derive(Clone, Copy, Debug)]
pub enum RegisterList {
    Mux,
    Boolean,
    Flex,
}

impl MetricSet {
    /// The mux, boolean and flex registers for a device with these constants.
    pub fn register_lists(&self, constants: &Values) -> [Vec<[u32; 2]>; 3] {
        let holds = |test: &Formula| {
            let input = |index: usize| constants.get(&test.inputs()[index]).copied();
            test.evaluate(&input)
                .is_some_and(|value| value.as_u64() != 0)
        };
        let mut lists: [Vec<_>; 3] = Default::default();
        for registers in &self.registers {
            if registers.availability.as_ref().is_none_or(holds) {
                lists[registers.list as usize].extend(&registers.writes);
            }
        }
        lists
    }
}

pub fn counters(generation: Generation) -> Vec<Counter> {
    let in_reports = generation.format().counter_names().into_iter();
    in_reports
        .map(|name| (name, "Increase of a counter in the OA reports"))
        .chain(constants::names(generation))
        .map(|(name, description)| Counter::new(&name, "", description, Origin::Oa))
        .collect()
}
