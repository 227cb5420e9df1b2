//! Items that are written and read back are the same items, and a damaged file says so.

use std::sync::Arc;

use gputrace_testing::seeded;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;

use super::{Reader, Writer};
use crate::timeline::Fence;
use crate::timeline::*;
use crate::{Nanos, Pid, Tid, Time};

fn text() -> impl Strategy<Value = Text> {
    "[a-c/<\u{1b}é\n]{0,3}".prop_map(Text::from)
}

fn thread() -> impl Strategy<Value = ThreadId> {
    (1..4u32, 1..6u32).prop_map(|(pid, tid)| ThreadId {
        pid: Pid(pid),
        tid: Tid(tid),
    })
}

fn device(index: u8) -> Arc<Device> {
    Arc::new(Device {
        bus_id: format!("0000:0{index}:00.0"),
        name: "Card".into(),
        driver: "amdgpu".into(),
    })
}

fn owner() -> impl Strategy<Value = Owner> {
    prop_oneof![
        Just(Owner::System),
        (0..2u8).prop_map(|index| Owner::Device(device(index))),
        (1..4u32).prop_map(Pid).prop_map(Owner::Process),
        thread().prop_map(Owner::Thread),
    ]
}

fn stack() -> impl Strategy<Value = Stack> {
    let symbol = (text(), of((text(), any::<u32>())), any::<bool>()).prop_map(
        |(function, source, inlined)| Symbol {
            function,
            source,
            inlined,
        },
    );
    let symbol = proptest::result::maybe_ok(symbol, proptest::sample::select(&Unresolved::ALL[..]));
    let frame = (text(), vec(any::<u8>(), 0..3), 0..1u64 << 63, symbol).prop_map(
        |(path, build_id, address, symbol)| {
            Arc::new(Frame {
                module: Arc::new(Module { path, build_id }),
                address,
                symbol,
                instruction: (address % 2 == 1).then_some(address),
            })
        },
    );
    vec(frame, 0..4).prop_map(Stack::new)
}

fn cut() -> impl Strategy<Value = Cut> {
    any::<(bool, bool)>().prop_map(|(start, end)| Cut { start, end })
}

fn job(id: u64, start: u64) -> impl Strategy<Value = Box<Job>> {
    let reference = || {
        of(
            (any::<u64>(), of(any::<u32>())).prop_map(|(id, pid)| JobRef {
                id: JobId(id),
                pid: pid.map(Pid),
            }),
        )
    };
    let timing = proptest::sample::select(
        &[
            Timing::Measured,
            Timing::Estimated,
            Timing::SharedEnd,
            Timing::UpperBound,
        ][..],
    );
    let times = (
        of((thread(), 0..start)),
        of(0..start),
        of(0..start),
        0..5_000_000_000u64,
        timing,
        cut(),
    );
    let rest = (
        0..2u8,
        text(),
        text(),
        any::<(u64, u64, bool)>(),
        -200..1,
        0..4u8,
    );
    (times, rest, reference(), reference()).prop_map(move |(times, rest, depends_on, behind)| {
        let (submitted, handed, ready, length, timing, cut) = times;
        let (gpu, engine, name, (context, seqno, internal), error, waiters) = rest;
        let engine = Arc::new(Engine {
            device: device(gpu),
            name: engine,
        });
        let (fence, end) = (Fence { context, seqno }, start + length);
        Box::new(Job {
            id: JobId(id),
            engine,
            name,
            fence,
            submitted: submitted.map(|(thread, time)| (thread, Time(time))),
            handed: handed.map(Time),
            ready: ready.map(Time),
            start: Time(start),
            end: Time(end),
            timing,
            cut,
            internal,
            error,
            depends_on,
            behind,
            waiters,
            frame: submitted.map(|_| u64::from(waiters)),
            imported: None,
        })
    })
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<bool>().prop_map(Value::Flag),
        any::<i64>().prop_map(Value::Integer),
        (-1e9..1e9).prop_map(Value::Number),
        any::<u64>().prop_map(Value::Address),
        text().prop_map(Value::Text),
    ]
}

/// The item at one step of a recording. Steps are a second apart, so that segments end among them.
fn item(step: u64) -> impl Strategy<Value = Item> {
    let (time, cpu) = (step * 1_000_000_000, 0..3u16);
    let (start, end) = (time, time + step % 3);
    let waker = prop_oneof![
        Just(Waker::Interrupt),
        Just(Waker::Timer),
        (0..3u32).prop_map(Tid).prop_map(Waker::Thread)
    ];
    prop_oneof![
        (thread(), text(), vec("[a-c ]{0,3}", 0..3)).prop_map(move |(id, name, arguments)| {
            Item::Process(Box::new(Process {
                time: Time(time),
                pid: id.pid,
                parent: id.tid.as_pid(),
                name,
                arguments,
            }))
        }),
        (thread(), text()).prop_map(move |(id, name)| Item::Thread(Thread {
            time: Time(time),
            id,
            name
        })),
        (cpu.clone(), thread(), any::<bool>()).prop_map(move |(cpu, thread, last_thread)| {
            Item::Exit(Exit {
                time: Time(time),
                cpu,
                thread,
                last_thread,
            })
        }),
        (cpu.clone(), 0..=0x100u16, 0..3u32, -1..140i16).prop_map(
            move |(cpu, previous_state, next, priority)| {
                Item::Switch(Switch {
                    time: Time(time),
                    cpu,
                    previous_state,
                    next: Tid(next),
                    priority,
                })
            }
        ),
        (cpu.clone(), 1..6u32, cpu.clone(), -1..140i16, waker).prop_map(
            move |(cpu, tid, target_cpu, priority, waker)| {
                Item::Wakeup(Wakeup {
                    time: Time(time),
                    cpu,
                    tid: Tid(tid),
                    target_cpu,
                    priority,
                    waker,
                })
            }
        ),
        (cpu, thread(), stack()).prop_map(move |(cpu, thread, stack)| Item::Sample(Sample {
            time: Time(time),
            cpu,
            thread,
            stack
        })),
        (thread(), of((1..6u32).prop_map(Tid)), of(stack())).prop_map(
            move |(thread, waker, stack)| Item::Block(Box::new(Block {
                thread,
                start: Time(start),
                end: Time(end),
                waker,
                holder: waker.filter(|_| step.is_multiple_of(5)),
                cut: Cut {
                    start: step.is_multiple_of(2),
                    end: step.is_multiple_of(3)
                },
                stack
            }))
        ),
        (thread(), of(stack())).prop_map(move |(thread, stack)| {
            Item::ShortBlocks(Box::new(ShortBlocks {
                thread,
                start: Time(start),
                end: Time(end),
                blocked_ns: Nanos(step),
                stack,
            }))
        }),
        (thread(), of(stack()), of(stack())).prop_map(move |(thread, stack, origin)| {
            Item::Submission(Box::new(Submission {
                job: JobId(step),
                thread,
                start: Time(start),
                end: Time(end),
                stack,
                origin,
            }))
        }),
        job(step, time).prop_map(Item::Job),
        job(step, time).prop_map(Item::JobBegun),
        (
            thread(),
            of((
                1..99u64,
                of(
                    (1..=255u8, any::<u64>()).prop_map(|(number, job_start)| Waiter {
                        number,
                        job_start: Time(job_start)
                    })
                )
            )),
            cut(),
            of(stack())
        )
            .prop_map(move |(thread, job, cut, stack)| {
                let (job, waiter) = (job.map(|job| job.0), job.and_then(|job| job.1));
                Item::Wait(Box::new(Wait {
                    thread,
                    start: Time(start),
                    end: Time(end),
                    job: job.map(JobId),
                    waiter,
                    cut,
                    stack,
                }))
            }),
        (
            owner(),
            text(),
            text(),
            vec((text(), value()), 0..3),
            of(stack())
        )
            .prop_map(move |(owner, category, name, arguments, stack)| {
                Item::Span(Box::new(Span {
                    owner,
                    category: category.into(),
                    name,
                    start: Time(start),
                    end: Time(end),
                    arguments: Vec::from_iter(
                        arguments
                            .into_iter()
                            .map(|(key, value)| (key.into(), value)),
                    ),
                    stack,
                    flows: Vec::new(),
                }))
            }),
        (owner(), text(), text(), -1e9..1e9).prop_map(move |(owner, name, unit, value)| {
            Item::Counter(Counter {
                time: Time(time),
                track: Arc::new(CounterTrack { owner, name, unit }),
                value,
            })
        }),
        (text().prop_map(Into::into), any::<u64>()).prop_map(move |(class, count)| Item::Loss(
            Loss::new(class, count, Time(start)..Time(end))
        )),
    ]
}

fn recording() -> impl Strategy<Value = Vec<Item>> {
    (1..=40).map(item).collect::<Vec<_>>().prop_map(|mut body| {
        let mut finished = Vec::new();
        for item in &mut body {
            if let Item::JobBegun(job) = item {
                finished.push(Item::Job(job.clone()));
                let timing = if job.timing == Timing::Measured {
                    job.timing
                } else {
                    Timing::Estimated
                };
                (job.end, job.timing, job.cut, job.error, job.waiters) =
                    (job.start, timing, Cut::default(), 0, 0);
            }
        }
        let session = Session {
            start: Time(5),
            realtime: Time(7),
            monotonic: Time(3),
            host: "host".into(),
            kernel: "6.12.1".into(),
            cpus: 3,
            target: "all of them".into(),
            arguments: true,
            sources: vec!["cpu".into(), "sched".into()],
            sample_hz: 999,
            sample_cycles: Some(3_000_000),
        };
        let opening = [
            Item::Session(Box::new(session)),
            Item::Device(device(0)),
            Item::Device(device(1)),
        ];
        let end = Item::End(Box::new(End {
            time: Time(1 << 40),
            stats: [("jobs.sent".into(), 9)].into(),
            notes: vec!["first".into(), "second".into()],
        }));
        opening
            .into_iter()
            .chain(body)
            .chain(finished)
            .chain([end])
            .collect()
    })
}

fn write(items: &[Item]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes);
    for (step, item) in (0..).zip(items) {
        writer.item(item.clone()).unwrap();
        if step % 4 == 0 {
            writer.progress(Time(step * 1_000_000_000)).unwrap();
        }
    }
    drop(writer);
    bytes
}

fn read(bytes: &[u8]) -> anyhow::Result<Vec<Item>> {
    Reader::new(bytes)?.collect()
}

/// Scheduling is stored by CPU, so the order may differ.
fn sorted(items: &[Item]) -> Vec<String> {
    let mut lines: Vec<String> = items.iter().map(|item| format!("{item:?}")).collect();
    lines.sort();
    lines
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn items_survive_the_round_trip(items in recording()) {
        prop_assert_eq!(sorted(&read(&write(&items)).unwrap()), sorted(&items));
    }

    #[test]
    fn a_cut_file_gives_a_prefix_and_no_end(items in recording(), keep in 0.2..1.0) {
        let bytes = write(&items);
        let whole = read(&bytes).unwrap();
        let part = read(&bytes[..(bytes.len() as f64 * keep) as usize]).unwrap();
        prop_assert!(part.len() < whole.len());
        prop_assert_eq!(&part[..], &whole[..part.len()]);
    }
}

#[test]
fn a_file_that_is_not_ours_is_named_for_what_it_is() {
    let message = |bytes: &[u8]| format!("{:#}", read(bytes).unwrap_err());
    assert!(message(b"").contains("empty"));
    assert!(message(b"PERFILE2").contains("not a Perfetto trace"));
    assert!(message(b"\x1f\x8b\x08").contains("gzip"));
    assert!(message(b"\x0a\x02\x40\x01").contains("another tool"));
}

#[test]
fn a_damaged_chunk_is_an_error_with_its_place() {
    let loss = Loss {
        class: "jobs".into(),
        count: 1,
        start: Time(1),
        end: Time(2),
    };
    let opening = write(&[Item::Session(Box::default())]).len();
    let mut bytes = write(&[
        Item::Session(Box::default()),
        Item::Loss(Box::new(loss)),
        Item::End(Box::default()),
    ]);
    bytes[opening + 20] ^= 0xff;
    assert!(format!("{:#}", read(&bytes).unwrap_err()).contains("corrupt near byte"));
}

#[test]
fn a_kernel_frame_that_was_never_named_is_written_without_its_address() {
    let frame = Frame {
        module: Module::pseudo(Module::KERNEL),
        address: 0xffff_ffff_8123_4567,
        symbol: Err(Unresolved::NotLookedUp),
        instruction: None,
    };
    let sample = Sample {
        time: Time(1),
        cpu: 0,
        thread: ThreadId::default(),
        stack: Stack::new(vec![frame.into()]),
    };
    let (session, end) = (Item::Session(Box::default()), Item::End(Box::default()));
    let bytes = write(&[session, Item::Sample(sample), end]);
    let mut packets = super::framing::Packets::new(&bytes[..]);
    let interned = std::iter::from_fn(|| {
        super::framing::decode::<gputrace_proto::TracePacket>(packets.next().unwrap()?).ok()
    })
    .find_map(|own| own.interned_data);
    let interned = interned.unwrap();
    assert_eq!(interned.frames[0].rel_pc, Some(0));
    assert_eq!(interned.function_names[0].text(), b"[kernel]+0x0");
}

#[test]
fn no_flipped_bit_passes_for_a_whole_trace() {
    let whole = write(&[
        Item::Session(Box::default()),
        Item::Device(device(0)),
        Item::End(Box::default()),
    ]);
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        // A length that has grown past the end of the file reads as a cut.
        let items = read(&bytes).unwrap_or_default();
        assert!(!matches!(items.last(), Some(Item::End(_))), "bit {bit}");
    }
}
