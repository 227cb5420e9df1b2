//! The sysfs files of a GT, which i915 and xe both have under different names.

use std::path::Path;

use gputrace_counters::{Counter, SysfsFile};

use crate::sensors::files;

/// Paths inside a GT's folder.
pub struct GtFiles {
    pub actual_clock: &'static str,
    pub requested_clock: &'static str,
    pub max_clock: &'static str,
    pub idle_time: &'static str,
    /// Each reason's file is this, `_` and the reason.
    pub throttle_reason: &'static str,
}

const THROTTLE_REASONS: &str = "pl1 pl2 pl4 thermal prochot ratl vr_thermalert vr_tdc";

impl GtFiles {
    pub fn counters(&self, gt: u32, folder: &Path) -> Vec<Counter> {
        let counter = |name: &str, file: &str, unit, description: &str| {
            let file = SysfsFile {
                path: folder.join(file),
                divisor: 1,
                wakes: true,
            };
            files::counter(file, &format!("intel.gt{gt}.{name}"), unit, description)
        };
        #[rustfmt::skip]
        let levels = [
            counter("actual_clock", self.actual_clock, "MHz", "Clock, or 0 while parked"),
            counter("requested_clock", self.requested_clock, "MHz", "Requested clock"),
            counter("max_clock", self.max_clock, "MHz", "Upper limit of the clock"),
            counter("idle_time", self.idle_time, "ms", "Total time in the RC6 idle state"),
        ];
        let reasons = THROTTLE_REASONS.split(' ').map(|reason| {
            let file = format!("{}_{reason}", self.throttle_reason);
            let description = format!("1 while the {reason} limit holds the clock down");
            counter(&format!("throttle.{reason}"), &file, "", &description)
        });
        levels.into_iter().chain(reasons).flatten().collect()
    }
}
