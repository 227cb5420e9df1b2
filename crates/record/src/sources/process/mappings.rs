//! Executable mappings as they are made, from perf's side band. A target's files are opened at
//! once, on a thread of their own, since a file system can be slow and a process brief.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, pod_read_unaligned};
use gputrace_stacks::{Change, Inode, Mapping};
use gputrace_trace::{Loss, LossClass, Nanos, Pid, ThreadId, Tid, Time};
use perf_event_open_sys::bindings as sys;

use crate::event::Event;
use crate::kernel::{clock, perf};
use crate::pipeline::{PerfRings, Worker};
use crate::sources::Start;

const RING_PAGES: usize = 64;
/// A program that ends and is deleted before the thread has opened it gets no names.
const NICENESS: i32 = -20;
/// Every process on the machine wakes the thread, about seven times as it starts and ends. So once the
/// targets have been quiet for this long, the thread lets strangers' records gather for a moment.
const QUIET: Nanos = Nanos::millis(200);
const GATHER: Duration = Duration::from_millis(1);

/// PERF_RECORD_MMAP2, up to the path.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Mmap2 {
    pid: Pid,
    tid: Tid,
    address: u64,
    length: u64,
    offset: u64,
    major: u32,
    minor: u32,
    inode: u64,
    generation: u64,
    protection: u32,
    flags: u32,
}

pub fn open(cpu: u32) -> Result<perf::Ring> {
    let open = || perf::Ring::new(perf::open_on_cpu(attributes(), cpu)?, RING_PAGES);
    open().context("cannot watch mappings through perf events")
}

pub fn watch(start: &Start, system_wide: bool, mut rings: PerfRings<u32>) -> Result<Worker<()>> {
    let (producer, files, targets) = (
        start.feed.producer(),
        start.files.clone(),
        start.programs.targets.clone(),
    );
    Worker::spawn("mappings", move |waiter| {
        crate::process::set_niceness(NICENESS);
        let is_target = |pid| system_wide || targets.state(pid).is_some();
        let (mut previous, mut target_seen) = (clock::now(), clock::now());
        loop {
            let rings = rings.current(waiter)?;
            let running = waiter.tick(producer.feed().tick());
            let now = clock::now();
            let mut changes = Vec::new();
            let mut events: Vec<_> = (rings.values_mut().flat_map(perf::Ring::drain))
                .inspect(|record| {
                    changes.extend(change(record));
                    if target_seen < now && actor(record).is_some_and(is_target) {
                        target_seen = now;
                    }
                })
                .filter_map(|record| decode(&record, previous))
                .collect();
            for event in &mut events {
                if let Event::Mapping(mapping) = event
                    && is_target(mapping.pid)
                {
                    files.attach(mapping, &[]);
                }
            }
            changes
                .into_iter()
                .for_each(|change| files.watchers.tell(change));
            producer.send_or_lose(LossClass::Mappings, events, now);
            previous = now;
            if !running {
                return Ok(());
            }
            if waiter.was_woken.get() && now > target_seen + QUIET {
                thread::sleep(GATHER);
            }
        }
    })
}

fn attributes() -> sys::perf_event_attr {
    let mut attributes = sys::perf_event_attr {
        sample_type: sys::PERF_SAMPLE_TIME.into(),
        clockid: libc::CLOCK_BOOTTIME,
        ..perf::dummy()
    };
    attributes.wakeup_watermark = 1;
    attributes.set_watermark(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes
}

/// The process that did what a record tells of. A new child is not yet known as a target.
fn actor(record: &perf::Record) -> Option<Pid> {
    let [pid, parent] = pod_read_unaligned::<[Pid; 2]>(record.body.get(..8)?);
    Some(match record.kind {
        sys::PERF_RECORD_FORK => parent,
        _ => pid,
    })
}

/// The side band also reports each task's beginning and end.
fn change(record: &perf::Record) -> Option<Change> {
    let (pid, parent, tid) = pod_read_unaligned::<[u32; 3]>(record.body.get(..12)?).into();
    let (pid, parent, tid) = (Pid(pid), Pid(parent), Tid(tid));
    let time = Time(u64::from_ne_bytes(*record.body.last_chunk()?));
    match record.kind {
        sys::PERF_RECORD_FORK if pid.main_thread() == tid => Some(Change::Forked {
            time,
            parent,
            child: pid,
        }),
        sys::PERF_RECORD_EXIT => Some(Change::Exited {
            time,
            thread: ThreadId { pid, tid },
        }),
        _ => None,
    }
}

fn decode(record: &perf::Record, previous_drain: Time) -> Option<Event> {
    let (body, time) = record.body.split_last_chunk()?;
    let time = Time(u64::from_ne_bytes(*time));
    match record.kind {
        sys::PERF_RECORD_MMAP2 => {
            let (map, path) = body.split_at_checked(size_of::<Mmap2>())?;
            let map: Mmap2 = pod_read_unaligned(map);
            Some(Event::Mapping(Box::new(Mapping {
                time,
                pid: map.pid,
                range: map.address..map.address.checked_add(map.length)?,
                offset: map.offset,
                inode: Inode {
                    device: (map.major, map.minor),
                    number: map.inode,
                },
                path: path.split(|&byte| byte == 0).next()?.to_vec(),
                backing: None,
            })))
        }
        // Unlike the exec tracepoint, this comes before the new program's mappings.
        sys::PERF_RECORD_COMM if u32::from(record.misc) & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Some(Event::Unmapped {
                time,
                pid: Pid(u32::from_ne_bytes(*body.first_chunk()?)),
            })
        }
        sys::PERF_RECORD_LOST => {
            let count = u64::from_ne_bytes(*body.last_chunk()?);
            Some(Event::Loss(Loss::new(
                LossClass::Mappings,
                count,
                previous_drain..time,
            )))
        }
        _ => None,
    }
}
