//! Moves one input's packets to their host and onto the merged clock. The numbers are those of the
//! fields in Perfetto's schema.

use anyhow::{Result, ensure};
use gputrace_proto::{ChromeEventBundle, ClockSnapshot};
use prost::Message;
use rustc_hash::FxHashMap;

use super::private::{without_arguments, without_kernel_addresses};
use crate::perfetto::framing::{PACKET, decode};
use crate::perfetto::wire::{self, Value, Value::*, decode_varint, encode_varint, put, rewrite};
use crate::perfetto::{drop_unasked_arguments, metadata};
use crate::{JobKey, TimeKey};

pub const CHROME_EVENTS: u32 = 5;
pub const CLOCK_SNAPSHOT: u32 = 6;
pub const SESSION: u32 = 47000;
const FTRACE_EVENTS: u32 = 1;
const PROCESS_TREE: u32 = 2;
const TIMESTAMP: u32 = 8;
const SEQUENCE_ID: u32 = 10;
const TRACK_EVENT: u32 = 11;
const INTERNED_DATA: u32 = 12;
const SEQUENCE_FLAGS: u32 = 13;
const STATE_CLEARED: u32 = 41;
const CLOCK_ID: u32 = 58;
const DEFAULTS: u32 = 59;
const TRACK_DESCRIPTOR: u32 = 60;
const MACHINE_ID: u32 = 98;
/// In an ftrace bundle.
const COMPACT_SCHED: u32 = 4;
/// In a track event.
const ARGUMENT: u32 = 4;

pub const BOOTTIME: u64 = 6;
/// Each host's job ids begin at a multiple of this.
const JOBS_PER_HOST: u64 = 1_000_000_000;
const MAX_TABLE: usize = 1 << 20;

/// What outlasts an input.
#[derive(Default)]
pub struct Shared {
    last_sequence: u64,
    /// The last machine id given out.
    pub last_machine: u64,
    /// The latest snapshot of each machine and set of clocks.
    snapshots: FxHashMap<(u64, Vec<u32>), u64>,
}

struct Sequence {
    id: u64,
    default_clock: Option<u64>,
}

pub struct Mover<'a> {
    shared: &'a mut Shared,
    machine: u64,
    shift: i64,
    /// Set for a recording, whose tracks and jobs must not be taken for another host's.
    host: Option<&'a str>,
    pub drops_arguments: bool,
    sequences: FxHashMap<(u64, u64), Sequence>,
    /// Another tool's trace may hold several machines itself.
    machines: FxHashMap<u64, u64>,
    /// What to add to the arguments of each interned name.
    offsets: FxHashMap<u64, i64>,
}

impl<'a> Mover<'a> {
    pub fn new(shared: &'a mut Shared, machine: u64, shift: i64, host: Option<&'a str>) -> Self {
        Self {
            shared,
            machine,
            shift,
            host,
            drops_arguments: false,
            sequences: FxHashMap::default(),
            machines: FxHashMap::from_iter([(0, machine)]),
            offsets: FxHashMap::default(),
        }
    }

    pub fn packet(&mut self, packet: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (machine, sequence, on_boot_clock) = self.context(packet)?;
        let mut moved = Vec::with_capacity(packet.len() + 16);
        let is_ours = self.host.is_some();
        for field in wire::fields(packet) {
            let out = &mut moved;
            match field? {
                (MACHINE_ID, _) => {}
                (SEQUENCE_ID, _) => put(SEQUENCE_ID, Varint(sequence), out),
                (TIMESTAMP, time) if on_boot_clock => put(TIMESTAMP, self.later(time), out),
                (CLOCK_SNAPSHOT, Bytes(clocks)) => self.snapshot(machine, clocks, out)?,
                (FTRACE_EVENTS, Bytes(bundle)) if self.shift != 0 => self.ftrace(bundle, out)?,
                (SESSION, Bytes(bundle)) if is_ours => {
                    put(SESSION, Bytes(&self.metadata(bundle)?.encode_to_vec()), out)
                }
                (PROCESS_TREE, Bytes(tree)) if self.drops_arguments => {
                    put(PROCESS_TREE, Bytes(&without_arguments(tree)?), out)
                }
                (INTERNED_DATA, Bytes(data)) if is_ours => {
                    put(INTERNED_DATA, Bytes(&without_kernel_addresses(data)?), out)
                }
                (TRACK_DESCRIPTOR, Bytes(track)) if is_ours => self.track(track, out)?,
                (TRACK_EVENT, Bytes(event)) if is_ours => self.event(event, out)?,
                (number, value) => put(number, value, out),
            }
        }
        if machine != 0 {
            put(MACHINE_ID, Varint(machine), &mut moved);
        }
        put(PACKET, Bytes(&moved), out);
        Ok(())
    }

    /// The packet's new machine and sequence, and whether its time is CLOCK_BOOTTIME. Other clocks
    /// move with the snapshots.
    fn context(&mut self, packet: &[u8]) -> Result<(u64, u64, bool)> {
        let (mut ids, mut clock, mut cleared) = ((0, 0), None, false);
        let (mut defaults, mut interned) = (None, None);
        for field in wire::fields(packet) {
            match field? {
                (MACHINE_ID, Varint(id)) => ids.0 = id,
                (SEQUENCE_ID, Varint(id)) => ids.1 = id,
                (CLOCK_ID, Varint(id)) => clock = Some(id),
                (SEQUENCE_FLAGS | STATE_CLEARED, Varint(flags)) => cleared |= flags & 1 != 0,
                (DEFAULTS, Bytes(bytes)) => defaults = Some(bytes),
                (INTERNED_DATA, Bytes(bytes)) => interned = Some(bytes),
                _ => {}
            }
        }
        if self.host.is_some() {
            self.learn_names(interned.unwrap_or_default(), cleared);
        }
        ensure!(
            self.sequences.len() + self.offsets.len() + self.shared.snapshots.len() < MAX_TABLE,
            "it has over {MAX_TABLE} sequences, clocks or names of times"
        );
        let next = |last: &mut u64| {
            *last += 1;
            *last
        };
        let machine = self.machines.entry(ids.0);
        let machine = *machine.or_insert_with(|| next(&mut self.shared.last_machine));
        let sequence = self.sequences.entry(ids).or_insert_with(|| Sequence {
            id: next(&mut self.shared.last_sequence),
            default_clock: None,
        });
        if cleared || defaults.is_some() {
            sequence.default_clock = defaults.and_then(|own| wire::varint(own, CLOCK_ID));
        }
        let clock = clock.or(sequence.default_clock).unwrap_or(0);
        Ok((machine, sequence.id, clock == 0 || clock == BOOTTIME))
    }

    fn learn_names(&mut self, interned: &[u8], cleared: bool) {
        const ARGUMENT_NAMES: u32 = 3;
        if cleared {
            self.offsets.clear();
        }
        for entry in wire::messages(interned, ARGUMENT_NAMES) {
            let name = String::from_utf8_lossy(wire::messages(entry, 2).next().unwrap_or_default());
            let offset = match (TimeKey::from(&*name), JobKey::from(&*name)) {
                (TimeKey::Other(_), JobKey::Other(_)) => continue,
                (TimeKey::Other(_), _) => (self.machine * JOBS_PER_HOST) as i64,
                _ => self.shift,
            };
            (self.offsets).extend(wire::varint(entry, 1).map(|id| (id, offset)));
        }
    }

    fn later<'v>(&self, time: Value<'v>) -> Value<'v> {
        match time {
            Varint(time) => Varint(time.saturating_add_signed(self.shift)),
            other => other,
        }
    }

    pub fn metadata(&self, bundle: &[u8]) -> Result<ChromeEventBundle> {
        let mut bundle: ChromeEventBundle = decode(bundle)?;
        drop_unasked_arguments(&mut bundle);
        for entry in &mut bundle.metadata {
            if [metadata::START, metadata::END_TIME].contains(&entry.name()) {
                entry.int_value = Some(entry.int_value().saturating_add(self.shift));
            }
        }
        Ok(bundle)
    }

    fn snapshot(&mut self, machine: u64, snapshot: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const FIRST_PRIVATE_CLOCK: u32 = 64;
        const CLOCKS: u32 = 1;
        const PRIMARY_CLOCK: u32 = 2;
        const ID: u32 = 1;
        const TIME: u32 = 2;
        let clocks = decode::<ClockSnapshot>(snapshot)?.clocks;
        let boot = clocks
            .iter()
            .find(|clock| u64::from(clock.clock_id()) == BOOTTIME);
        let mut ids: Vec<_> = clocks.iter().map(|clock| clock.clock_id()).collect();
        ids.sort_unstable();
        // Perfetto refuses a snapshot from before an earlier input's, which says the same.
        if let Some(boot) = boot.filter(|_| ids.iter().all(|&id| id < FIRST_PRIVATE_CLOCK)) {
            let latest = self.shared.snapshots.entry((machine, ids)).or_default();
            if boot.timestamp() < *latest {
                return Ok(());
            }
            *latest = boot.timestamp();
        }
        rewrite(CLOCK_SNAPSHOT, snapshot, out, |number, value, out| {
            match (number, value) {
                (CLOCKS, Bytes(clock)) if wire::varint(clock, ID) == Some(BOOTTIME) => {
                    return self.with_times(CLOCKS, clock, &[TIME], out);
                }
                // The primary clock is BOOTTIME for all.
                (PRIMARY_CLOCK, _) => {}
                _ => put(number, value, out),
            }
            Ok(())
        })
    }

    fn with_times(
        &self,
        field: u32,
        message: &[u8],
        times: &[u32],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        rewrite(field, message, out, |number, value, out| {
            let is_time = times.contains(&number);
            put(number, if is_time { self.later(value) } else { value }, out);
            Ok(())
        })
    }

    fn ftrace(&self, bundle: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const FTRACE_CLOCK: u32 = 5;
        const BOOT_TIMESTAMP: u32 = 7;
        const EVENT: u32 = 2;
        const EVENT_TIME: u32 = 1;
        const LAST_READ_TIME: u32 = 9;
        const PREVIOUS_END_TIME: u32 = 10;
        if wire::varint(bundle, FTRACE_CLOCK).is_some_and(|clock| clock != 0) {
            return self.with_times(FTRACE_EVENTS, bundle, &[BOOT_TIMESTAMP], out);
        }
        rewrite(FTRACE_EVENTS, bundle, out, |number, value, out| {
            match (number, value) {
                (EVENT, Bytes(event)) => return self.with_times(EVENT, event, &[EVENT_TIME], out),
                (COMPACT_SCHED, Bytes(compact)) => return self.compact_sched(compact, out),
                (LAST_READ_TIME | PREVIOUS_END_TIME, time) => put(number, self.later(time), out),
                _ => put(number, value, out),
            }
            Ok(())
        })
    }

    /// In the lists of switches' and wake-ups' times, all but the first are differences.
    fn compact_sched(&self, compact: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const SWITCH_TIMES: u32 = 1;
        const WAKING_TIMES: u32 = 7;
        rewrite(COMPACT_SCHED, compact, out, |number, value, out| {
            match (number, value) {
                (SWITCH_TIMES | WAKING_TIMES, Bytes(mut times @ [_, ..])) => {
                    let mut moved = Vec::with_capacity(times.len() + 10);
                    let first = decode_varint(&mut times)?;
                    encode_varint(first.saturating_add_signed(self.shift), &mut moved);
                    moved.extend(times);
                    put(number, Bytes(&moved), out);
                }
                _ => put(number, value, out),
            }
            Ok(())
        })
    }

    /// For track and flow ids, whose top bits a recording leaves to chance or to zero.
    fn own_id(&self, id: u64) -> u64 {
        id ^ (self.machine + 1) << 48
    }

    fn track(&self, track: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const UUID: u32 = 1;
        const NAME: u32 = 2;
        const PARENT: u32 = 5;
        let is_root = wire::varint(track, PARENT).is_none();
        rewrite(TRACK_DESCRIPTOR, track, out, |number, value, out| {
            match (number, value, self.host) {
                (UUID | PARENT, Varint(uuid), _) => put(number, Varint(self.own_id(uuid)), out),
                (NAME, Bytes(name), Some(host)) if is_root => {
                    put(number, Bytes(&[host.as_bytes(), b": ", name].concat()), out)
                }
                _ => put(number, value, out),
            }
            Ok(())
        })
    }

    fn event(&self, event: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const TRACK: u32 = 11;
        const FLOWS_OUT: u32 = 47;
        const FLOWS_IN: u32 = 48;
        rewrite(TRACK_EVENT, event, out, |number, value, out| {
            match (number, value) {
                (ARGUMENT, Bytes(argument)) => return self.argument(argument, out),
                (TRACK, Varint(track)) => put(number, Varint(self.own_id(track)), out),
                (FLOWS_OUT | FLOWS_IN, Fixed64(flow)) => {
                    put(number, Fixed64(self.own_id(flow)), out)
                }
                _ => put(number, value, out),
            }
            Ok(())
        })
    }

    /// Moves a time or a job's id. A span's integers are signed.
    fn argument(&self, argument: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const NAME_ID: u32 = 1;
        const UNSIGNED: u32 = 3;
        const SIGNED: u32 = 4;
        let Some(&offset) =
            wire::varint(argument, NAME_ID).and_then(|name| self.offsets.get(&name))
        else {
            put(ARGUMENT, Bytes(argument), out);
            return Ok(());
        };
        rewrite(ARGUMENT, argument, out, |number, value, out| {
            match (number, value) {
                (UNSIGNED | SIGNED, Varint(own)) => {
                    put(number, Varint(own.saturating_add_signed(offset)), out)
                }
                _ => put(number, value, out),
            }
            Ok(())
        })
    }
}
