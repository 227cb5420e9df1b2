//! IBS samples from real CPUs, against perf's decoding of them.

use std::collections::BTreeMap;

use gputrace_counters::ibs::{Registers, Sample, Unit};
use gputrace_trace::Time;
use proptest::prelude::*;

use crate::{seeded, shared_data};

const BEFORE_ZEN4: u32 = 0x3ff;
const ZEN4: u32 = 0xbff;
const OP_REGISTERS: [&str; 7] = [
    "ibs_op_ctl",
    "IbsOpRip",
    "ibs_op_data",
    "ibs_op_data2",
    "ibs_op_data3",
    "IbsDCLinAd",
    "IbsDCPhysAd",
];
const FETCH_REGISTERS: [&str; 4] = [
    "ibs_fetch_ctl",
    "IbsFetchLinAd",
    "IbsFetchPhysAd",
    "ic_ibs_ext_ctl",
];

fn registers(unit: Unit, capabilities: u32, values: &[u64]) -> Registers {
    let raw = [&capabilities.to_le_bytes(), bytemuck::cast_slice(values)].concat();
    Registers::parse(unit, &raw).unwrap()
}

/// One sample of `perf report -D`: its registers, and each field as perf decoded it.
fn transcript(text: &str, capabilities: u32) -> (Registers, Vec<(&str, u64)>) {
    let (unit, names) = match text.starts_with("ibs_op") {
        true => (Unit::Op, &OP_REGISTERS[..]),
        false => (Unit::Fetch, &FETCH_REGISTERS[..]),
    };
    let (mut values, mut fields) = (vec![0; names.len()], Vec::new());
    for line in text.lines() {
        let (register, rest) = line.split_once(":\t").unwrap();
        let value = u64::from_str_radix(&rest[..16], 16).unwrap();
        values[names.iter().position(|name| *name == register).unwrap()] = value;
        let words: Vec<_> = rest[16..].split_whitespace().collect();
        if words.is_empty() {
            fields.push((register, value));
        }
        for pair in words.windows(2) {
            let number = match pair[1] {
                "4KB" => Some(0),
                word => word.split('=').next().unwrap().parse().ok(),
            };
            fields.extend(number.map(|number| (pair[0], number)));
        }
    }
    (registers(unit, capabilities, &values), fields)
}

fn events(sample: &Registers) -> String {
    let short =
        |(name, amount): (&str, u64)| format!("{}={amount}", name.splitn(3, '.').last().unwrap());
    sample.events().map(short).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_field_matches_perf_and_each_sample_meets_its_events() {
    let Some(folder) = shared_data("ibs") else {
        return;
    };
    let (mut checked, mut met) = (0, BTreeMap::new());
    for (file, capabilities) in [
        ("op-fetch-pre-zen4", BEFORE_ZEN4),
        ("op-fetch-zen4", ZEN4),
        ("op-load-genoa", ZEN4),
        ("op-store-remote-dram", ZEN4),
    ] {
        let text = std::fs::read_to_string(folder.join(format!("{file}.txt"))).unwrap();
        for text in text.split("\n\n") {
            let (sample, fields) = transcript(text, capabilities);
            for (name, value) in fields {
                assert_eq!(sample.field(name), Some(value), "{name} in {file}");
                checked += 1;
            }
            met.insert((file, sample.unit), events(&sample));
        }
    }
    assert_eq!(checked, 186);
    let expected = [
        "samples=1 tag_to_retire=11 completion_to_retire=2 store=1",
        "samples=1 completed=1 latency=7",
        "samples=1 tag_to_retire=113 completion_to_retire=2 load=1 cache_miss=1 l2_miss=1 \
         load_miss=1 load_miss_latency=104 source.near_cache=1",
        "samples=1 completed=1 latency=199 cache_miss=1 l2_miss=1 l3_miss=1 op_cache_miss=1",
        "samples=1 tag_to_retire=1271 completion_to_retire=512 load=1 cache_miss=1 l2_miss=1 \
         load_miss=1 load_miss_latency=476 source.dram=1",
        // The data source is defined for loads only.
        "samples=1 tag_to_retire=597 completion_to_retire=1 microcode=1 store=1 cache_miss=1 l2_miss=1",
    ];
    assert_eq!(Vec::from_iter(met.into_values()), expected);
}

#[test]
fn a_whole_perf_record_decodes_as_its_transcript() {
    let Some(folder) = shared_data("ibs") else {
        return;
    };
    let record = std::fs::read(folder.join("op-load-genoa.record.bin")).unwrap();
    let (_header, record) = record.split_at(8);
    let text = std::fs::read_to_string(folder.join("op-load-genoa.txt")).unwrap();
    let sample = Sample::parse(Unit::Op, record).unwrap();
    assert_eq!(sample.time_ns, Time(118_629_299_983_995));
    assert_eq!(sample.registers.address(), Some(0xffff_ffff_8114_3526));
    for (name, value) in transcript(&text, ZEN4).1 {
        assert_eq!(sample.registers.field(name), Some(value), "{name}");
    }
    for length in 0..record.len() {
        assert!(Sample::parse(Unit::Op, &record[..length]).is_err());
    }
}

/// The bit positions are those of the kernel's `asm/amd/ibs.h`.
#[test]
fn a_flag_counts_only_with_its_valid_bit() {
    let op =
        |data: u64, data3: u64| registers(Unit::Op, ZEN4, &[1 << 18, 0x1000, data, 0, data3, 0, 0]);
    assert_eq!(events(&op(1 << 36, 0)), "samples=1");
    assert_eq!(
        events(&op(1 << 37 | 1 << 36, 0)),
        "samples=1 branch=1 mispredict=1"
    );
    assert_eq!(events(&op(0, 0b1100)), "samples=1");
    assert_eq!(
        events(&op(0, 1 << 17 | 0b1100)),
        "samples=1 l1_tlb_miss=1 tlb_miss=1"
    );
    assert_eq!(
        events(&op(0, 1 << 14 | 1 << 7 | 1)),
        "samples=1 load=1 uncached=1"
    );
    assert_eq!(
        (op(0, 0).address(), op(1 << 38, 0).address()),
        (Some(0x1000), None)
    );
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_registers_give_one_sample_and_at_most_one_source(capabilities: u32, values: [u64; 7]) {
        let text = events(&registers(Unit::Op, capabilities, &values));
        prop_assert!(text.starts_with("samples=1"));
        prop_assert!(text.matches("source.").count() - text.matches("source.remote").count() <= 1);
    }
}
