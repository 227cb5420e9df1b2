//! The named events of IBS. One sample counts toward every event that it meets.

use super::{Registers, Unit};

pub struct Event {
    pub name: &'static str,
    pub description: &'static str,
    /// Fields that must all be set.
    flags: &'static [&'static str],
    amount: Amount,
}

enum Amount {
    One,
    /// The value of a field, in cycles.
    Cycles(&'static str),
    /// One, if the CPU has the Zen 4 fields.
    OneOnZen4,
    /// One, if a load missed the core's caches and has one of these codes, before and from Zen 4.
    Source(&'static [u64], &'static [u64]),
    /// One, if the load came from another NUMA node.
    Remote,
}

const fn event(
    name: &'static str,
    flags: &'static [&'static str],
    amount: Amount,
    description: &'static str,
) -> Event {
    Event {
        name,
        description,
        flags,
        amount,
    }
}

use Amount::{Cycles, One, OneOnZen4, Remote, Source};

const LOAD_MISS: &[&str] = &["LdOp", "DcMiss"];

#[rustfmt::skip]
const OP: &[Event] = &[
    event("ibs.op.samples", &[], One, "Sampled operations"),
    event("ibs.op.tag_to_retire", &[], Cycles("TagToRetCtr"), "Time from tagging to retirement"),
    event("ibs.op.completion_to_retire", &[], Cycles("CompToRetCtr"), "Time from completion to retirement"),
    event("ibs.op.microcode", &["Microcode"], One, "Operations from microcode"),
    event("ibs.op.branch", &["BrnRet"], One, "Branches"),
    event("ibs.op.branch_taken", &["BrnRet", "OpBrnTaken"], One, "Taken branches"),
    event("ibs.op.mispredict", &["BrnRet", "OpBrnMisp"], One, "Mispredicted branches"),
    event("ibs.op.return", &["BrnRet", "OpReturn"], One, "Returns"),
    event("ibs.op.load", &["LdOp"], One, "Loads"),
    event("ibs.op.store", &["StOp"], One, "Stores"),
    event("ibs.op.cache_miss", &["DcMiss"], One, "Loads and stores that missed the L1 data cache"),
    event("ibs.op.l2_miss", &["DcMiss", "L2Miss"], One, "Loads and stores that missed the L2 cache"),
    event("ibs.op.load_miss", LOAD_MISS, One, "Loads that missed the L1 data cache"),
    event("ibs.op.load_miss_latency", LOAD_MISS, Cycles("DcMissLat"), "Time that those loads waited"),
    event("ibs.op.l1_tlb_miss", &["DcLinAddrValid", "DcL1TlbMiss"], One, "Misses of the L1 data TLB"),
    event("ibs.op.tlb_miss", &["DcLinAddrValid", "DcL2TlbMiss"], One, "Misses of both data TLBs"),
    event("ibs.op.tlb_refill_latency", &["DcLinAddrValid", "DcL1TlbMiss"], Cycles("TlbRefillLat"), "Time to refill the L1 data TLB"),
    event("ibs.op.misaligned", &["DcMisAcc"], One, "Misaligned accesses"),
    event("ibs.op.locked", &["DcLockedOp"], One, "Locked accesses"),
    event("ibs.op.uncached", &["DcUcMemAcc"], One, "Accesses to uncached memory"),
    event("ibs.op.write_combining", &["DcWcMemAcc"], One, "Accesses to write-combining memory, as mapped VRAM is"),
    event("ibs.op.source.near_cache", LOAD_MISS, Source(&[2], &[1, 2]), "Loads served by the L3 or a nearby core's cache"),
    event("ibs.op.source.far_cache", LOAD_MISS, Source(&[4], &[5]), "Loads served by a distant cache"),
    event("ibs.op.source.dram", LOAD_MISS, Source(&[3], &[3]), "Loads served by DRAM"),
    event("ibs.op.source.other", LOAD_MISS, Source(&[7], &[6, 7, 8, 12]), "Loads served by I/O or extension memory"),
    event("ibs.op.source.remote", LOAD_MISS, Remote, "Loads served by another NUMA node"),
];

#[rustfmt::skip]
const FETCH: &[Event] = &[
    event("ibs.fetch.samples", &[], One, "Sampled instruction fetches"),
    event("ibs.fetch.completed", &["Comp"], One, "Fetches that completed"),
    event("ibs.fetch.latency", &[], Cycles("Lat"), "Time until a fetch completed or was dropped"),
    event("ibs.fetch.cache_miss", &["IcMiss"], One, "Misses of the instruction cache"),
    event("ibs.fetch.l2_miss", &["Comp", "L2Miss"], One, "Misses of the L2 cache"),
    event("ibs.fetch.l3_miss", &["FetchL3Miss"], OneOnZen4, "Misses of the L3 cache, from Zen 4"),
    event("ibs.fetch.op_cache_miss", &["FetchOcMiss"], OneOnZen4, "Misses of the op cache, from Zen 4"),
    event("ibs.fetch.l1_tlb_miss", &["L1TlbMiss"], One, "Misses of the L1 instruction TLB"),
    event("ibs.fetch.tlb_miss", &["L2TlbMiss"], One, "Misses of both instruction TLBs"),
];

impl Unit {
    pub fn events(self) -> &'static [Event] {
        match self {
            Self::Op => OP,
            Self::Fetch => FETCH,
        }
    }
}

impl Event {
    pub fn unit(&self) -> &'static str {
        if matches!(self.amount, Cycles(_)) {
            "cycles"
        } else {
            ""
        }
    }

    fn amount(&self, sample: &Registers) -> u64 {
        // Of an uncached access, only the source "I/O" among the cache fields means anything.
        let from_io = matches!(self.amount, Source(..)) && sample.field("DataSrc") == Some(7);
        let void = self.flags.contains(&"DcMiss") && sample.is("DcUcMemAcc") && !from_io;
        if void || !self.flags.iter().all(|flag| sample.is(flag)) {
            return 0;
        }
        let source = || sample.field("DataSrc").unwrap_or(0);
        match self.amount {
            One => 1,
            Cycles(field) => sample.field(field).unwrap_or(0),
            OneOnZen4 => sample.is_zen4().into(),
            Source(_, codes) if sample.is_zen4() => codes.contains(&source()).into(),
            Source(codes, _) => codes.contains(&source()).into(),
            Remote => (source() != 0 && sample.is("RmtNode")).into(),
        }
    }
}

impl Registers {
    /// The events that the sample meets, with what it adds to each.
    pub fn events(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let events = self.unit.events().iter();
        let amounts = events.map(|event| (event.name, event.amount(self)));
        amounts.filter(|&(_, amount)| amount > 0)
    }
}
