//! A ring's bytes into batches: a pure function, which takes any bytes.

use bytemuck::pod_read_unaligned;
use gputrace_correlate::scopes::{Batch, GpuScope, SdkEvent};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Pid, ThreadId, Tid, Time};

use super::Switches;
use super::clock::Clock;
use super::layout::{Name, Record};
use super::names::Entry;

/// The SDK writes at most three numbers and 128 bytes of text.
const MAX_WORDS: u8 = 19;
/// The pipeline delivers items between batches.
const MAX_BATCH: usize = 512;

pub struct Parser<'a> {
    pub region: u64,
    pub pid: Pid,
    pub names: &'a [Entry],
    pub clock: &'a Clock,
}

impl Parser<'_> {
    /// Returns how many records' worth of bytes it gave up on, from the first that made no sense.
    pub fn parse(&self, mut bytes: &[u8], batches: &mut Vec<Batch>) -> u64 {
        let mut events = Vec::new();
        while let Some((record, rest)) = self.next(bytes, &mut events) {
            bytes = rest;
            let [low, middle, high] = record.tid;
            let thread = ThreadId {
                pid: self.pid,
                tid: Tid(u32::from_le_bytes([low, middle, high, 0])),
            };
            let time = self.clock.convert(record.time);
            for event in events.drain(..) {
                let continues = |last: &&mut Batch| {
                    last.thread == thread
                        && last.records.len() < MAX_BATCH
                        && !event.crosses_threads()
                };
                match batches.last_mut().filter(continues) {
                    Some(last) => last.records.push((time, event)),
                    None => batches.push(Batch {
                        region: self.region,
                        thread,
                        records: vec![(time, event)],
                    }),
                }
            }
        }
        bytes.len().div_ceil(size_of::<Record>()) as u64
    }

    #[inline]
    fn next<'b>(&self, bytes: &'b [u8], events: &mut Vec<SdkEvent>) -> Option<(Record, &'b [u8])> {
        let (record, rest) = bytes.split_at_checked(size_of::<Record>())?;
        let record = Some(pod_read_unaligned::<Record>(record)).filter(|r| r.words <= MAX_WORDS)?;
        let (mut payload, rest) = rest.split_at_checked(8 * usize::from(record.words))?;
        let mut number = || Some(pod_read_unaligned::<u64>(payload.split_off(..8)?));
        let (entry, depth) = (self.names.get(usize::from(record.name))?, record.depth);
        let one = match record.kind {
            Record::ENTER | Record::SPAN_BEGIN | Record::GPU if entry.is_off => {
                return Some((record, rest));
            }
            Record::ENTER => SdkEvent::Enter {
                site: entry.named(payload),
                depth,
            },
            Record::LEAVE => SdkEvent::Leave { depth },
            Record::COUNT => SdkEvent::Count {
                site: entry.site.clone(),
                depth,
                amount: number()? as i64,
            },
            Record::VALUE => {
                events.extend(entry.readings(number()?));
                return Some((record, rest));
            }
            Record::SPAN_BEGIN => SdkEvent::SpanBegin {
                id: number()?,
                site: entry.named(payload),
            },
            Record::SPAN_END => SdkEvent::SpanEnd { id: number()? },
            Record::FRAME => SdkEvent::Frame { number: number()? },
            Record::TRIGGER => SdkEvent::Trigger(kernel_text(payload).into()),
            Record::THREAD_NAME => SdkEvent::ThreadName(kernel_text(payload).into()),
            Record::GPU => {
                let (start, end, queue) = (number()?, number()?, number()?);
                SdkEvent::Gpu(Box::new(GpuScope {
                    site: entry.named(payload),
                    queue: self.names.get(usize::from(queue as u16))?.site.name.clone(),
                    depth,
                    start: self.clock.clamp(Time(start)),
                    end: self.clock.clamp(Time(end)),
                    measured: queue >> 16 != 0,
                }))
            }
            _ => return None,
        };
        events.push(one);
        Some((record, rest))
    }
}

/// For fuzzing. The first byte is a number of names; they follow, and then a ring's records.
pub fn parse_untrusted(bytes: &[u8]) -> Vec<Batch> {
    let (&count, bytes) = bytes.split_first().unwrap_or((&0, &[]));
    let table = bytes.chunks_exact(size_of::<Name>()).take(count.into());
    let table: Vec<Name> = table.map(pod_read_unaligned).collect();
    let (switches, mut batches) = (Switches::default(), Vec::new());
    let entry = |name| {
        Entry::new(name, Pid(1), &switches, |id| {
            table.get(id as usize).copied()
        })
    };
    let parser = Parser {
        region: 1,
        pid: Pid(1),
        names: &Vec::from_iter(table.iter().map(entry)),
        clock: &Clock::between((3000, Time(1000)), (6000, Time(2000))),
    };
    parser.parse(&bytes[size_of_val(&table[..])..], &mut batches);
    batches
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use gputrace_trace::Nanos;
    use proptest::prelude::*;

    use super::*;

    /// Two names, and records written as `gt_put` writes them.
    fn ring(records: &[(u64, u8, u8, u32, Vec<u64>)], kinds: [u8; 2]) -> Vec<u8> {
        let mut bytes = vec![2];
        for kind in kinds {
            bytes.extend([kind].into_iter().chain([0; 127]));
        }
        for (time, kind, depth, tid, payload) in records {
            let what = u64::from(*kind) | u64::from(*depth) << 8 | 1 << 16;
            let what = what | (payload.len() as u64) << 32 | u64::from(*tid) << 40;
            let words = [time, &what].into_iter().chain(payload);
            bytes.extend(words.flat_map(|word| word.to_le_bytes()));
        }
        bytes
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn whole_records_come_back_up_to_where_the_bytes_end(
            records in prop::collection::vec((0..1000u64, any::<u8>(), 1..1u32 << 22), 0..40),
            missing in 0..16usize,
        ) {
            let written = records.iter().map(|&(ns, depth, tid)| {
                ((3000 + 3 * ns) | Record::TSC, Record::LEAVE, depth, tid, Vec::new())
            });
            let bytes = ring(&Vec::from_iter(written), [0, Name::SCOPE]);
            let batches = parse_untrusted(&bytes[..bytes.len() - missing]);
            let read = batches.iter().flat_map(|batch| batch.records.iter().map(|record| (batch.thread.tid, record)));
            let whole = records.len().saturating_sub(usize::from(missing > 0));
            prop_assert_eq!(read.clone().count(), whole);
            for ((tid, (time, event)), &(ns, depth, own_tid)) in read.zip(&records) {
                prop_assert_eq!((tid, event), (Tid(own_tid), &SdkEvent::Leave { depth }));
                prop_assert!(time.abs_diff(Time(1000 + ns)) <= Nanos(1));
            }
        }

        #[test]
        fn scribbled_records_stay_within_the_recording(
            records in prop::collection::vec((any::<u64>(), 1..11u8, any::<u8>(), 0..3u32, prop::collection::vec(prop_oneof![0..2u64, any::<u64>()], 3..6)), 0..40),
            kinds in [0..6u8, 0..6u8],
            scribbles in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..8),
        ) {
            let mut bytes = ring(&records, kinds);
            scribbles.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            for (time, event) in parse_untrusted(&bytes).iter().flat_map(|batch| &batch.records) {
                let times = match event {
                    SdkEvent::Gpu(gpu) => [*time, gpu.start, gpu.end],
                    _ => [*time; 3],
                };
                prop_assert!(times.iter().all(|time| (1000..=2000).contains(&time.0)));
            }
        }
    }
}
