//! The properties of the device that OA formulas use.

use super::Generation;
use crate::Value;

/// Our name, the names that Intel's XML has for it, and a description.
#[rustfmt::skip]
const CONSTANTS: [(&str, &str, &str); 11] = [
    ("oa.eu_count", "EuCoresTotalCount VectorEngineTotalCount", "Execution units"),
    ("oa.eu_threads", "EuThreadsCount VectorEngineThreadsCount", "Threads that an execution unit holds"),
    ("oa.slice_count", "EuSlicesTotalCount SliceTotalCount", "Slices"),
    ("oa.subslice_count", "EuSubslicesTotalCount EuDualSubslicesTotalCount XeCoreTotalCount", "Subslices"),
    ("oa.slice_mask", "SliceMask GtSliceMask XeCoreMask GtXeCoreMask", "Bit mask of slices"),
    ("oa.subslice_mask", "SubsliceMask DualSubsliceMask GtSubsliceMask GtDualSubsliceMask", "Bit mask of subslices"),
    ("oa.timestamp_frequency", "GpuTimestampFrequency", "Timestamp ticks in a second"),
    ("oa.min_frequency", "GpuMinFrequency", "Lower limit of the clock, in Hz"),
    ("oa.max_frequency", "GpuMaxFrequency", "Upper limit of the clock, in Hz"),
    ("oa.revision", "SkuRevisionId", "PCI revision"),
    ("oa.query_mode", "QueryMode", "0, since sampling is periodic"),
];
/// Xe-HPG reports a flat list of cores, which its XML groups into slices.
pub const CORES_PER_SLICE: usize = 4;
const MAX_SLICES: usize = 8;

/// Each name and description.
pub fn names(generation: Generation) -> Vec<(String, &'static str)> {
    let mut names: Vec<_> = CONSTANTS.iter().map(|c| (c.0.to_owned(), c.2)).collect();
    if generation == Generation::XeHpg {
        let units = presence(&[]).into_iter();
        names.extend(units.map(|(name, _)| (name, "1 if the unit is present")));
    }
    names
}

/// The counter behind a `$Name` of Intel's XML.
pub fn for_variable(variable: &str) -> Option<String> {
    if let Some(unit) = variable
        .strip_prefix("GtSlice")
        .filter(|u| u.starts_with(char::is_numeric))
    {
        let unit = unit
            .replace("XeCore", ".core")
            .replace("DualSubslice", ".core");
        return Some(format!("oa.slice{unit}"));
    }
    let known = |constant: &&(_, &str, _)| constant.1.split(' ').any(|name| name == variable);
    CONSTANTS.iter().find(known).map(|c| c.0.to_owned())
}

/// A flag for each slice and core, given the (slice, core) pairs that the device has.
pub fn presence(subslices: &[(usize, usize)]) -> Vec<(String, Value)> {
    let mut flags = Vec::new();
    for slice in 0..MAX_SLICES {
        let present = subslices.iter().any(|unit| unit.0 == slice);
        flags.push((format!("oa.slice{slice}"), present.into()));
        for core in 0..CORES_PER_SLICE {
            let present = subslices.contains(&(slice, core));
            flags.push((format!("oa.slice{slice}.core{core}"), present.into()));
        }
    }
    flags
}
