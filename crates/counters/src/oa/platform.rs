//! Which Intel GPU a PCI id is, as far as its OA unit is concerned.

use super::report::Format;
use super::{MetricSet, RegisterList, Registers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// Broadwell to Comet Lake.
    Gen8,
    Gen11,
    Gen12,
    /// Alchemist, Meteor Lake and Arrow Lake.
    XeHpg,
}

#[derive(Clone, Copy, Debug)]
pub struct Platform {
    /// How the `chipset` of its metric sets begins.
    pub chipset: &'static str,
    pub generation: Generation,
}

impl Platform {
    pub fn from_pci_id(id: u16) -> Option<Self> {
        use Generation::{Gen8, Gen11, Gen12, XeHpg};
        let (chipset, generation) = match id >> 4 {
            0x160..=0x163 => ("BDW", Gen8),
            0x22b => ("CHV", Gen8),
            0x190..=0x193 => ("SKL", Gen8),
            0x0a8 | 0x1a8 | 0x5a8 => ("BXT", Gen8),
            0x318 => ("GLK", Gen8),
            0x3e9 | 0x3ea | 0x9b2..=0x9bf => ("CFL", Gen8),
            0x87c if id == 0x87ca => ("CFL", Gen8),
            0x590..=0x593 | 0x87c => ("KBL", Gen8),
            0x8a5..=0x8a7 => ("ICL", Gen11),
            0x454..=0x457 | 0x4e5..=0x4e7 => ("EHL", Gen11),
            0x9a4..=0x9af => ("TGL", Gen12),
            0x4c8 | 0x4c9 => ("RKL", Gen12),
            0x490 => ("DG1", Gen12),
            0x462..=0x46d | 0xa72..=0xa7a => ("ADL", Gen12),
            0x569..=0x56c => ("ACM", XeHpg),
            0x7d4..=0x7dd | 0xb64 => ("MTL", XeHpg),
            _ => return None,
        };
        Some(Self {
            chipset,
            generation,
        })
    }

    pub fn threads_per_eu(self) -> u64 {
        match (self.generation, self.chipset) {
            (Generation::XeHpg, _) => 8,
            (_, "BXT" | "GLK") => 6,
            _ => 7,
        }
    }
}

impl Generation {
    /// As the `only` key of a counter definition spells it.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Gen8 => "gen8",
            Self::Gen11 => "gen11",
            Self::Gen12 => "gen12",
            Self::XeHpg => "xehpg",
        }
    }

    pub fn format(self) -> Format {
        match self {
            Self::XeHpg => Format::A24u40A14u32,
            _ => Format::A32u40A4u32,
        }
    }

    /// Selects "EU active" and "EU stalled" as the events of the flexible EU counters.
    pub fn basic_set(self) -> MetricSet {
        let addresses = [0xe458, 0xe558, 0xe658, 0xe758];
        let values: &[u32] = match self {
            Self::Gen8 | Self::Gen11 => &[0x0000_5004, 0x0001_0003],
            Self::Gen12 => &[0x0080_4704, 0x00a0_4904, 0x0080_5705, 0x00a0_5905],
            Self::XeHpg => &[0x0000_5004, 0x0000_3008],
        };
        let writes = addresses.into_iter().zip(values);
        MetricSet {
            name: "the built-in set".to_owned(),
            chipset: String::new(),
            guid: "b70cbd1f-5a3e-4c56-9d0b-677075747263".to_owned(),
            registers: vec![Registers {
                list: RegisterList::Flex,
                availability: None,
                writes: writes.map(|(address, &value)| [address, value]).collect(),
            }],
        }
    }
}
