//! Decodes amdgpu's `gpu_metrics` table.

mod attributes;
mod layouts;
mod quantities;
mod throttle;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Counter, Origin, Value};
use layouts::{Layout, Slot};
use quantities::Quantity;

const HEADER_SIZE: usize = 4;

pub struct Table {
    pub format: u8,
    pub content: u8,
    /// The fields that the firmware filled in.
    fields: Vec<Field>,
}

struct Field {
    slot: Slot,
    raw: u64,
    negative: bool,
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        // One read takes it all; the header cannot state a larger size.
        let mut bytes = Vec::with_capacity(1 << 16);
        std::fs::File::open(path)?
            .take(1 << 16)
            .read_to_end(&mut bytes)?;
        Self::decode(&bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let length = bytes.len();
        let &[low, high, format, content] = bytes.first_chunk().with_context(|| {
            format!("the table is truncated: {length} bytes, and its header alone takes 4")
        })?;
        let size = usize::from(u16::from_le_bytes([low, high]));
        let fixed = Layout::of(format, content);
        ensure!(
            fixed.is_some() || (format, content) == (1, 9),
            "unknown gpu_metrics revision v{format}.{content}: v1.0 to v1.9, v2.0 to v2.4 and v3.0 \
             are understood. Is this a copy of /sys/class/drm/cardN/device/gpu_metrics?"
        );
        let table = bytes.get(..size).with_context(|| {
            format!("the table is truncated: {length} bytes of the {size} that its header states")
        })?;
        let (layout, signed) = match fixed {
            Some(layout) => (layout, Vec::new()),
            None => attributes::layout(table)?,
        };
        ensure!(
            layout.end <= size,
            "the table is truncated: its header states {size} bytes, and v{format}.{content} needs {}",
            layout.end
        );
        let field = |slot: Slot| {
            let raw = little_endian(table, slot.offset, slot.width)?;
            let all_ones = u64::MAX >> (64 - 8 * slot.width);
            let negative = signed.contains(&slot.field) && raw > all_ones / 2;
            // The driver fills the table with ones before the firmware's values go in.
            (raw != all_ones).then(|| Field {
                slot,
                raw: if negative { all_ones - raw + 1 } else { raw },
                negative,
            })
        };
        Ok(Self {
            format,
            content,
            fields: layout.slots.into_iter().filter_map(field).collect(),
        })
    }

    /// Each field as the firmware wrote it, under the kernel's name.
    pub fn raw_fields(&self) -> impl Iterator<Item = (&str, u64)> {
        self.fields.iter().map(|f| (&*f.slot.name, f.raw))
    }

    /// Each counter's name, unit and value.
    pub fn readings(&self) -> Vec<(String, &'static str, Value)> {
        let mut readings = Vec::new();
        for field in &self.fields {
            let quantity = Quantity::of(field.slot.field);
            let (multiplier, divisor) = self.scale(field, quantity);
            let value = Value::scaled(field.raw.saturating_mul(multiplier), divisor);
            let value = match field.negative {
                true => Value::Float(-value.as_f64()),
                false => value,
            };
            let name = format!("gpu_metrics.{}", field.slot.name);
            readings.push((name, quantity.unit(), value));
        }
        if let Some(status) = self.raw("indep_throttle_status") {
            for (reason, set) in throttle::flags(status, self.raw("temperature_hotspot")) {
                readings.push((format!("gpu_metrics.throttle.{reason}"), "", set.into()));
            }
        }
        readings
    }

    pub fn counters(&self) -> Vec<Counter> {
        let counter = |(name, unit, value): (String, &str, Value)| {
            let description = match name.strip_prefix("gpu_metrics.throttle.") {
                Some(limit) => format!("1 while the firmware throttles for the {limit} limit"),
                None => "A field of the firmware's metrics table".to_owned(),
            };
            Counter::new(&name, unit, &description, Origin::GpuMetrics)
                .float_if(matches!(value, Value::Float(_)))
        };
        self.readings().into_iter().map(counter).collect()
    }

    fn raw(&self, name: &str) -> Option<u64> {
        let mut fields = self.raw_fields();
        fields.find(|field| field.0 == name).map(|field| field.1)
    }

    /// The driver copies firmware values unscaled, so on APUs the revision does not fix every unit.
    fn scale(&self, field: &Field, quantity: Quantity) -> (u64, u32) {
        let apu = self.format > 1;
        if apu && quantity == Quantity::Activity && !self.activity_is_in_percent() {
            return (1, 100);
        }
        // Newer Renoir firmware gives the socket's power in W; in mW it could not be below a part's.
        let soc_power = || self.raw("average_soc_power").unwrap_or(0);
        if field.slot.field == "average_socket_power" && apu && field.raw < soc_power().min(256) {
            return (1, 1);
        }
        quantity.scale(apu)
    }

    fn activity_is_in_percent(&self) -> bool {
        // Van Gogh is the one v2 chip with four cores, and its older firmware, which counts in
        // hundredths as the other v2 chips do, has no current clocks.
        let newer_van_gogh = self.content >= 2
            && self.raw("temperature_core.4").is_none()
            && self.raw("current_gfxclk").is_some();
        let is_activity = |field: &&Field| Quantity::of(field.slot.field) == Quantity::Activity;
        (self.format == 3 || newer_van_gogh)
            && self.fields.iter().filter(is_activity).all(|f| f.raw <= 100)
    }
}

/// The counters of all revisions, for when the table cannot be read without waking the GPU.
pub fn every_counter() -> Vec<Counter> {
    let revisions = (1..=3).flat_map(|format| (0..9).map(move |content| (format, content)));
    let layouts = revisions.filter_map(|(format, content)| Layout::of(format, content));
    let slots = layouts
        .chain([attributes::every_attribute()])
        .flat_map(|layout| layout.slots);
    let slots: BTreeMap<_, _> = slots.map(|slot| (slot.name.clone(), slot)).collect();
    let field = |slot| Field {
        slot,
        raw: 0,
        negative: false,
    };
    let table = Table {
        format: 2,
        content: 0,
        fields: slots.into_values().map(field).collect(),
    };
    table.counters()
}

fn little_endian(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..width].copy_from_slice(bytes.get(offset..offset + width)?);
    Some(u64::from_le_bytes(word))
}
