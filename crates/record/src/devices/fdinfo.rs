//! Parses what a DRM driver prints in `/proc/PID/fdinfo/FD`.
//!
//! The format is in the kernel's `Documentation/gpu/drm-usage-stats.rst`.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FdInfo {
    pub driver: String,
    pub bus_id: Option<String>,
    pub client_id: Option<u64>,
    pub engines: BTreeMap<String, Engine>,
    pub regions: BTreeMap<String, Region>,
}

/// One class of engine. Its counters are cumulative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Engine {
    pub busy_ns: Option<u64>,
    pub cycles: Option<u64>,
    pub total_cycles: Option<u64>,
    pub max_hz: Option<u64>,
    /// How many engines the class has; absent means one.
    pub capacity: Option<u64>,
}

/// One memory region, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// amdgpu's older name for the resident size.
    pub memory: Option<u64>,
    pub total: Option<u64>,
    pub resident: Option<u64>,
}

impl FdInfo {
    /// `None` when the text is not a DRM client's. A line that makes no sense is skipped.
    pub fn parse(text: &str) -> Option<Self> {
        let mut info = Self::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let value = value.trim();
            match key.strip_prefix("drm-") {
                Some("driver") => info.driver = value.to_owned(),
                Some("pdev") => info.bus_id = Some(value.to_owned()),
                Some("client-id") => info.client_id = value.parse().ok(),
                Some(key) => {
                    if let Some(amount) = amount(value) {
                        info.store(key, amount);
                    }
                }
                None => {}
            }
        }
        (!info.driver.is_empty()).then_some(info)
    }

    fn store(&mut self, key: &str, amount: u64) {
        let engine = |prefix| key.strip_prefix(prefix).map(str::to_owned);
        let region = engine;
        // The longer prefixes go first: `total-cycles-rcs` is not the size of a region.
        let field = if let Some(name) = engine("engine-capacity-") {
            &mut self.engines.entry(name).or_default().capacity
        } else if let Some(name) = engine("engine-") {
            &mut self.engines.entry(name).or_default().busy_ns
        } else if let Some(name) = engine("total-cycles-") {
            &mut self.engines.entry(name).or_default().total_cycles
        } else if let Some(name) = engine("cycles-") {
            &mut self.engines.entry(name).or_default().cycles
        } else if let Some(name) = engine("maxfreq-") {
            &mut self.engines.entry(name).or_default().max_hz
        } else if let Some(name) = region("memory-") {
            &mut self.regions.entry(name).or_default().memory
        } else if let Some(name) = region("total-") {
            &mut self.regions.entry(name).or_default().total
        } else if let Some(name) = region("resident-") {
            &mut self.regions.entry(name).or_default().resident
        } else {
            return;
        };
        *field = Some(amount);
    }

    /// Bytes in the card's own memory.
    pub fn vram(&self) -> Option<u64> {
        self.bytes_in(&["vram", "local"])
    }

    /// Bytes of system memory that the GPU can reach.
    pub fn gtt(&self) -> Option<u64> {
        self.bytes_in(&["gtt", "system", "memory"])
    }

    fn bytes_in(&self, kinds: &[&str]) -> Option<u64> {
        self.regions
            .iter()
            .filter(|(name, _)| kinds.contains(&name.trim_end_matches(char::is_numeric)))
            .filter_map(|(_, region)| region.memory.or(region.total).or(region.resident))
            .reduce(u64::saturating_add)
    }
}

fn amount(value: &str) -> Option<u64> {
    let mut words = value.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    let scale = match words.next() {
        None | Some("ns" | "Hz") => 1,
        Some("KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        Some("GiB") => 1 << 30,
        Some("KHz" | "kHz") => 1_000,
        Some("MHz") => 1_000_000,
        Some(_) => return None,
    };
    number.checked_mul(scale)
}
