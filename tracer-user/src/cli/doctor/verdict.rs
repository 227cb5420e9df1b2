//! What `doctor` leads with: whether each GPU's jobs can be traced.

use gputrace_record::drivers::{DRIVERS, shared};
use gputrace_record::sources::process;

use super::{DeviceFinding, SourceFinding};

/// The source without which nothing is recorded, if it cannot run.
pub fn refusal(sources: &[SourceFinding]) -> Option<&SourceFinding> {
    (sources.iter()).find(|source| source.name == process::SOURCE.name && !source.available)
}

pub fn of(devices: &[DeviceFinding], sources: &[SourceFinding]) -> Vec<String> {
    let why_not = |source: &SourceFinding| source.why_not().unwrap_or_default();
    let title = |gpu: &DeviceFinding| format!("GPU {}: {} ({})", gpu.bus_id, gpu.name, gpu.driver);
    if let Some(source) = refusal(sources) {
        let first = format!("Nothing can be traced: {}.", why_not(source));
        return [first]
            .into_iter()
            .chain(devices.iter().map(title))
            .collect();
    }
    if devices.is_empty() {
        return vec!["No GPU was found. The CPU side and a program's frames can be traced.".into()];
    }
    let named = |name| sources.iter().find(|source| source.name == name);
    let has_scheduler =
        named(shared::scheduler::SOURCE.name).is_some_and(|source| source.available);
    let verdict = |gpu: &DeviceFinding| {
        let driver = DRIVERS.iter().find(|driver| driver.name == gpu.driver);
        let outcome = match driver.and_then(|driver| named(driver.sources.first()?.name)) {
            Some(source) if source.available => "its jobs can be traced".into(),
            Some(source) => format!("its driver's source cannot run: {}", why_not(source)),
            None if has_scheduler => "its jobs can be traced if its driver uses the DRM scheduler".into(),
            None => "its jobs cannot be traced, as no source knows its driver; the CPU side and frames can".into(),
        };
        format!("{}: {outcome}.", title(gpu))
    };
    devices.iter().map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(name: &'static str, reason: Option<&str>) -> SourceFinding {
        SourceFinding {
            name,
            summary: "",
            available: reason.is_none(),
            reason: reason.map(Into::into),
            fix: reason.map(|_| "fix it".into()),
            notes: Vec::new(),
            absent: false,
        }
    }

    #[test]
    fn each_gpu_is_judged_by_its_own_drivers_source() {
        let gpus = ["amdgpu", "i915", "nvidia"].map(|driver| DeviceFinding {
            bus_id: "1".into(),
            name: "Card".into(),
            driver: driver.into(),
        });
        let sources = [
            source("process", None),
            source("amdgpu", None),
            source("i915", Some("no BTF")),
        ];
        let verdicts = of(&gpus, &sources);
        assert_eq!(verdicts[0], "GPU 1: Card (amdgpu): its jobs can be traced.");
        assert!(verdicts[1].ends_with("cannot run: no BTF; fix it."));
        assert!(verdicts[2].contains("its jobs cannot be traced"));
        assert_eq!(
            of(&gpus, &[source("process", Some("not root"))])[0],
            "Nothing can be traced: not root; fix it."
        );
    }
}
