//! The registers of an IBS sample. Field names are perf's, which follow AMD's manuals.

use anyhow::{Context, Result, ensure};

const CAP_RIP_INVALID: u32 = 1 << 7;
const CAP_FETCH_EXTENSION: u32 = 1 << 9;
const CAP_ZEN4: u32 = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Op,
    Fetch,
}

/// Name, register, first bit and number of bits.
type Field = (&'static str, usize, u32, u32);

#[rustfmt::skip]
const OP_FIELDS: &[Field] = &[
    ("L3MissOnly", 0, 16, 1), ("En", 0, 17, 1), ("Val", 0, 18, 1), ("CntCtl", 0, 19, 1),
    ("CurCnt", 0, 32, 27),
    ("IbsOpRip", 1, 0, 64),
    ("CompToRetCtr", 2, 0, 16), ("TagToRetCtr", 2, 16, 16), ("OpReturn", 2, 34, 1),
    ("OpBrnTaken", 2, 35, 1), ("OpBrnMisp", 2, 36, 1), ("BrnRet", 2, 37, 1),
    ("RipInvalid", 2, 38, 1), ("BrnFuse", 2, 39, 1), ("Microcode", 2, 40, 1),
    ("RmtNode", 3, 4, 1), ("CacheHitSt", 3, 5, 1),
    ("LdOp", 4, 0, 1), ("StOp", 4, 1, 1), ("DcL1TlbMiss", 4, 2, 1), ("DcL2TlbMiss", 4, 3, 1),
    ("DcL1TlbHit2M", 4, 4, 1), ("DcL1TlbHit1G", 4, 5, 1), ("DcL2TlbHit2M", 4, 6, 1),
    ("DcMiss", 4, 7, 1), ("DcMisAcc", 4, 8, 1), ("DcWcMemAcc", 4, 13, 1), ("DcUcMemAcc", 4, 14, 1),
    ("DcLockedOp", 4, 15, 1), ("DcMissNoMabAlloc", 4, 16, 1), ("DcLinAddrValid", 4, 17, 1),
    ("DcPhyAddrValid", 4, 18, 1), ("DcL2TlbHit1G", 4, 19, 1), ("L2Miss", 4, 20, 1),
    ("SwPf", 4, 21, 1), ("OpDcMissOpenMemReqs", 4, 26, 6), ("DcMissLat", 4, 32, 16),
    ("TlbRefillLat", 4, 48, 16),
    ("IbsDCLinAd", 5, 0, 64), ("IbsDCPhysAd", 6, 0, 64),
];

#[rustfmt::skip]
const FETCH_FIELDS: &[Field] = &[
    ("Lat", 0, 32, 16), ("En", 0, 48, 1), ("Val", 0, 49, 1), ("Comp", 0, 50, 1),
    ("IcMiss", 0, 51, 1), ("PhyAddrValid", 0, 52, 1), ("L1TlbPgSz", 0, 53, 2),
    ("L1TlbMiss", 0, 55, 1), ("L2TlbMiss", 0, 56, 1), ("RandEn", 0, 57, 1), ("L2Miss", 0, 58, 1),
    ("L3MissOnly", 0, 59, 1), ("FetchOcMiss", 0, 60, 1), ("FetchL3Miss", 0, 61, 1),
    ("IbsFetchLinAd", 1, 0, 64), ("IbsFetchPhysAd", 2, 0, 64),
    ("IbsItlbRefillLat", 3, 0, 16),
];

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub unit: Unit,
    capabilities: u32,
    values: [u64; 7],
}

impl Registers {
    /// Takes the payload of `PERF_SAMPLE_RAW`: the CPU's capabilities, then the registers.
    pub fn parse(unit: Unit, raw: &[u8]) -> Result<Self> {
        let (capabilities, rest) = raw.split_first_chunk().context("an IBS sample is empty")?;
        let capabilities = u32::from_le_bytes(*capabilities);
        let needed = match unit {
            Unit::Op => 7,
            Unit::Fetch if capabilities & CAP_FETCH_EXTENSION != 0 => 4,
            Unit::Fetch => 3,
        };
        let (words, _) = rest.as_chunks();
        let found = words.len();
        ensure!(
            found >= needed,
            "an IBS sample has {found} of its {needed} registers"
        );
        let mut values = [0; 7];
        for (value, word) in values.iter_mut().zip(&words[..needed]) {
            *value = u64::from_le_bytes(*word);
        }
        Ok(Self {
            unit,
            capabilities,
            values,
        })
    }

    pub fn is_zen4(&self) -> bool {
        self.capabilities & CAP_ZEN4 != 0
    }

    /// The address of the sampled instruction, if the sample is valid.
    pub fn address(&self) -> Option<u64> {
        let flagged = self.capabilities & CAP_RIP_INVALID != 0 && self.is("RipInvalid");
        (self.is("Val") && !flagged).then_some(self.values[1])
    }

    pub fn is(&self, flag: &str) -> bool {
        self.field(flag) == Some(1)
    }

    /// `None` if this unit has no such field. Counts are in events and widths in bytes.
    pub fn field(&self, name: &str) -> Option<u64> {
        let bits = |register: usize, first, count| {
            self.values[register] >> first & u64::MAX >> (64 - count)
        };
        let listed = |fields: &[Field]| {
            let &(_, register, first, count) = fields.iter().find(|field| field.0 == name)?;
            Some(bits(register, first, count))
        };
        match (self.unit, name) {
            (Unit::Op, "MaxCnt") => Some(bits(0, 20, 7) << 20 | bits(0, 0, 16) << 4),
            (Unit::Op, "DataSrc") if self.is_zen4() => Some(bits(3, 6, 2) << 3 | bits(3, 0, 3)),
            (Unit::Op, "DataSrc") => Some(bits(3, 0, 3)),
            (Unit::Op, "OpMemWidth") => Some(1 << bits(4, 22, 4) >> 1),
            (Unit::Op, _) => listed(OP_FIELDS),
            (Unit::Fetch, "MaxCnt") => Some(bits(0, 0, 16) << 4),
            (Unit::Fetch, "Cnt") => Some(bits(0, 16, 16) << 4),
            (Unit::Fetch, _) => listed(FETCH_FIELDS),
        }
    }
}
