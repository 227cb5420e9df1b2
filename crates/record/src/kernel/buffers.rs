//! The maps through which records leave the kernel, sized for this machine.

use anyhow::{Context, Result};
use gputrace_ebpf::config::{SHARDS, TASK_SCRATCH_SLOTS};
use gputrace_ebpf::record::SchedRecord;

use super::object::{Maps, Unbound};

pub(super) const UNLOADABLE: &str =
    "cannot load the eBPF object; gputrace needs Linux 6.1 or later";

/// In the order in which an overloaded recording gives them up.
#[derive(Clone, Copy, PartialEq)]
pub enum RingKind {
    Samples,
    Stacks,
    Notes,
    Counts,
    Control,
}

pub struct Buffers {
    pub(super) object: Unbound,
    pub(super) rings: Vec<(RingKind, String)>,
    /// How many lanes there are, and how many records each holds.
    pub(super) lanes: (u32, u32),
    pub(super) shards: u32,
    pub(super) ring_bytes: u32,
}

impl Buffers {
    /// `ring_bytes` is a power of two. Most of the time goes to the kernel's zeroing of the rings.
    pub fn new(ring_bytes: u32, has_stacks: bool, has_counts: bool) -> Result<Self> {
        let possible = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let present = std::fs::read_to_string("/sys/devices/system/cpu/present")?;
        let cpus = buffered_cpus(&present, possible);
        let shards = cpus.next_power_of_two().min(SHARDS);
        // Together the lanes are as large as a set of sharded rings.
        let lane_bytes = u64::from(ring_bytes) * u64::from(shards) / u64::from(cpus);
        let lane_records = 1
            << (lane_bytes / size_of::<SchedRecord>() as u64)
                .max(64)
                .ilog2();
        let mut rings = vec![
            (RingKind::Control, "CONTROL_RING".to_owned()),
            (RingKind::Stacks, "STACK_RING".to_owned()),
            (RingKind::Notes, "NOTE_RING".to_owned()),
        ];
        let counts = (0..shards).filter(|_| has_counts);
        rings.extend(counts.map(|shard| (RingKind::Counts, format!("COUNT_RING_{shard}"))));
        rings.extend((0..shards).map(|shard| (RingKind::Samples, format!("SAMPLE_RING_{shard}"))));

        let size = |name: &str| match name {
            "TASK_SCRATCH" => has_stacks.then_some(cpus * TASK_SCRATCH_SLOTS),
            "SAMPLE_SCRATCH" | "LANE_ENDS" => Some(cpus),
            "LANE_RECORDS" => Some(cpus * lane_records),
            _ => (rings.iter().any(|ring| ring.1 == name)).then_some(ring_bytes),
        };
        Ok(Self {
            object: Unbound::new(&Maps::default(), size).context(UNLOADABLE)?,
            rings,
            lanes: (cpus, lane_records),
            shards,
            ring_bytes,
        })
    }
}

/// How many CPUs get buffers, from a list such as `0-3,8`. Firmware may declare hundreds of sockets
/// that stay empty. The events of a CPU that is added beyond the spare ones are counted as lost.
fn buffered_cpus(present: &str, possible: u32) -> u32 {
    const SPARE: u32 = 4;
    let last = present.trim().rsplit(['-', ',']).next();
    let last = last.and_then(|cpu| cpu.parse::<u32>().ok());
    last.map_or(possible, |last| possible.min(last + 1 + SPARE))
}

#[cfg(test)]
mod tests {
    #[test]
    fn buffers_follow_the_cpus_that_are_there() {
        let lists = [
            ("0-15\n", 256),
            ("0-15\n", 16),
            ("0\n", 2),
            ("0-3,64\n", 128),
        ];
        let cpus = lists.map(|(present, possible)| super::buffered_cpus(present, possible));
        assert_eq!(cpus, [20, 16, 2, 69]);
    }
}
