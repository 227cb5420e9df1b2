//! The stream of Intel's OA unit under i915.

mod constants;
mod i915;
mod stream;

use gputrace_counters::oa::Platform;

pub use self::stream::Stream;
use crate::devices::Device;

/// `None` unless i915 offers an OA unit that is understood. The GPU is not woken.
pub fn platform(device: &Device) -> Option<Platform> {
    let offered = device.path.join("metrics").is_dir();
    Platform::from_pci_id(device.pci.filter(|_| offered)?.device)
}
