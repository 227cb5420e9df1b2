//! Reads the properties of the device that OA formulas use.

use anyhow::{Context, Result};
use gputrace_counters::oa::{CORES_PER_SLICE, Generation, Platform, presence};
use gputrace_counters::{Value, Values};

use super::i915::{self, Node};
use crate::devices::{Device, sysfs};

pub fn read(
    node: &Node,
    device: &Device,
    platform: Platform,
    ticks_per_second: u64,
) -> Result<Values> {
    let topology = node.topology().context("cannot query the GPU's topology")?;
    let (mut subslices, eu_count) =
        parse_topology(&topology).context("the GPU's topology is malformed")?;
    if platform.generation == Generation::XeHpg {
        for (slice, core) in &mut subslices {
            (*slice, *core) = (*core / CORES_PER_SLICE, *core % CORES_PER_SLICE);
        }
    }
    let bits_per_slice = if platform.generation == Generation::Gen8 {
        3
    } else {
        8
    };
    let mask = |bit: &dyn Fn(usize, usize) -> usize| {
        let bits = subslices
            .iter()
            .filter_map(|&(s, ss)| 1u64.checked_shl(bit(s, ss) as u32));
        bits.fold(0, |mask, bit| mask | bit)
    };
    let hertz = |file| sysfs::number::<u64>(device.path.join(file)).map(|mhz| mhz * 1_000_000);
    let slice_mask = mask(&|slice, _| slice);
    let values = [
        ("oa.eu_count", Some(eu_count)),
        ("oa.eu_threads", Some(platform.threads_per_eu())),
        ("oa.slice_count", Some(slice_mask.count_ones().into())),
        ("oa.subslice_count", Some(subslices.len() as u64)),
        ("oa.slice_mask", Some(slice_mask)),
        (
            "oa.subslice_mask",
            Some(mask(&|s, ss| s * bits_per_slice + ss)),
        ),
        ("oa.timestamp_frequency", Some(ticks_per_second)),
        ("oa.min_frequency", hertz("gt_min_freq_mhz")),
        ("oa.max_frequency", hertz("gt_max_freq_mhz")),
        ("oa.revision", node.parameter(i915::PARAM_REVISION).ok()),
        ("oa.query_mode", Some(0)),
    ];
    let known = |(name, value): (&str, Option<u64>)| Some((name.to_owned(), Value::Int(value?)));
    Ok(values
        .into_iter()
        .filter_map(known)
        .chain(presence(&subslices))
        .collect())
}

/// The (slice, subslice) pairs that are present, and the number of execution units in them.
fn parse_topology(bytes: &[u8]) -> Option<(Vec<(usize, usize)>, u64)> {
    let (header, masks) = bytes.split_at_checked(16)?;
    let header = bytemuck::pod_read_unaligned::<[u16; 8]>(header).map(usize::from);
    let [
        _,
        slices,
        subslices,
        _,
        subslice_offset,
        subslice_stride,
        eu_offset,
        eu_stride,
    ] = header;
    let bit =
        |offset: usize, index: usize| Some(masks.get(offset + index / 8)? >> (index % 8) & 1 == 1);
    let (mut present, mut eu_count) = (Vec::new(), 0);
    for slice in 0..slices {
        for subslice in 0..subslices {
            if bit(0, slice)? && bit(subslice_offset + slice * subslice_stride, subslice)? {
                present.push((slice, subslice));
                let start = eu_offset + (slice * subslices + subslice) * eu_stride;
                let eus = masks.get(start..start + eu_stride)?;
                eu_count += eus
                    .iter()
                    .map(|byte| u64::from(byte.count_ones()))
                    .sum::<u64>();
            }
        }
    }
    Some((present, eu_count))
}
