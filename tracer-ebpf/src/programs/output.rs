//! The rings, and the counts of what went into them.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, PerCpuArray, RingBuf},
};
use bytemuck::{Pod, bytes_of};
use gputrace_ebpf::{
    program::Program,
    record::{Header, SchedRecord},
    tally::{Class, Tally},
};
use gputrace_primitives::{Tid, Time};

use crate::{
    kernel::{cpu, increment, now},
    lane,
};

/// Non-zero between the start and the end of the recording, so that all hooks begin together.
#[map]
static RECORDING: Array<u32> = Array::with_max_entries(1, 0);

#[map]
static TALLY: PerCpuArray<Tally> = PerCpuArray::with_max_entries(1, 0);

// The loader sizes the rings.
#[map]
static CONTROL_RING: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static STACK_RING: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Buffers, faults, markers and calls, any of which can come in a storm.
#[map]
static NOTE_RING: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Separate maps, because each update of a map of maps would wait for an RCU grace period.
macro_rules! sharded_ring {
    ($write:ident: $first:ident $(, $index:literal => $shard:ident)*) => {
        #[map]
        static $first: RingBuf = RingBuf::with_byte_size(4096, 0);
        $(
            #[map]
            static $shard: RingBuf = RingBuf::with_byte_size(4096, 0);
        )*

        #[inline(always)]
        fn $write(bytes: &[u8]) -> bool {
            let ring = match cpu() & config!(shard_mask) {
                $($index => &$shard,)*
                _ => &$first,
            };
            write(ring, bytes)
        }
    };
}

sharded_ring!(write_counts: COUNT_RING_0, 1 => COUNT_RING_1, 2 => COUNT_RING_2, 3 => COUNT_RING_3,
    4 => COUNT_RING_4, 5 => COUNT_RING_5, 6 => COUNT_RING_6, 7 => COUNT_RING_7);
sharded_ring!(write_sample: SAMPLE_RING_0, 1 => SAMPLE_RING_1, 2 => SAMPLE_RING_2, 3 => SAMPLE_RING_3,
    4 => SAMPLE_RING_4, 5 => SAMPLE_RING_5, 6 => SAMPLE_RING_6, 7 => SAMPLE_RING_7);

/// Wakes the reader only with the record that crosses the mark; otherwise its timer finds the data.
#[inline(always)]
fn write(ring: &RingBuf, bytes: &[u8]) -> bool {
    const RING_HEADER: u64 = 8;
    let room = u64::from(config!(wake_mark)).wrapping_sub(ring.query(BPF_RB_AVAIL_DATA.into()));
    // Without comparing the length: that makes the verifier of Linux 6.12 forget its bounds.
    let room_after = room.wrapping_sub(bytes.len() as u64 + RING_HEADER);
    let crosses = (room_after & !room) >> 63 != 0;
    let flags = if crosses {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    ring.output::<[u8]>(bytes, flags.into()).is_ok()
}

/// An empty record, for a writer whose data is not in a ring.
#[inline(always)]
pub fn wake_reader() {
    let _ = CONTROL_RING.output::<u64>(0u64, BPF_RB_FORCE_WAKEUP.into());
}

#[inline(always)]
pub fn is_recording() -> bool {
    RECORDING.get(0).is_some_and(|&gate| gate != 0)
}

/// One run of a program during the recording.
pub struct Output {
    pub time: u64,
    pub tally: &'static mut Tally,
}

impl Output {
    /// `None` outside the recording.
    #[inline(always)]
    pub fn open(program: Program) -> Option<Self> {
        if !is_recording() {
            return None;
        }
        // SAFETY: the slot is this CPU's, and programs that interrupt each other add atomically.
        let tally = unsafe { &mut *TALLY.get_ptr_mut(0)? };
        tally.fired[program as usize] = 1;
        Some(Self { time: now(), tally })
    }

    #[inline(always)]
    pub fn header(&self, kind: u8, flags: u8, tid: Tid) -> Header {
        Header {
            time: Time(self.time),
            kind,
            flags,
            cpu: cpu() as u16,
            tid,
        }
    }

    /// Returns whether the record fitted.
    #[inline(always)]
    pub fn send<T: Pod>(&mut self, class: Class, record: &T) -> bool {
        self.send_bytes(class, bytes_of(record))
    }

    #[inline(always)]
    pub fn send_bytes(&mut self, class: Class, bytes: &[u8]) -> bool {
        let fitted = match class {
            Class::Jobs | Class::Processes => write(&CONTROL_RING, bytes),
            Class::Stacks | Class::Blocks => write(&STACK_RING, bytes),
            Class::Memory | Class::Faults | Class::Markers | Class::Calls => {
                write(&NOTE_RING, bytes)
            }
            Class::Counters => write_counts(bytes),
            // These go through `send_sched`.
            Class::Sched => false,
            Class::Samples => write_sample(bytes),
        };
        if fitted {
            increment(&mut self.tally.classes[class as usize].sent);
        } else {
            self.lose(class);
        }
        fitted
    }

    /// Returns whether the record fitted.
    #[inline(always)]
    pub fn send_sched(&mut self, record: &SchedRecord) -> bool {
        let fitted = lane::write(record);
        if fitted {
            self.tally.classes[Class::Sched as usize].sent += 1;
        } else {
            self.lose(Class::Sched);
        }
        fitted
    }

    #[inline(always)]
    pub fn lose(&mut self, class: Class) {
        let tally = &mut self.tally.classes[class as usize];
        tally.last_loss_time = Time(self.time);
        increment(&mut tally.sent);
        increment(&mut tally.lost);
    }
}
