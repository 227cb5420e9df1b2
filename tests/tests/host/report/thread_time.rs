//! Each thread's running, preempted and blocked time adds up to the window. Threads' lives are made
//! up, turned into the records that the kernel would send, and correlated.

use std::ops::Range;

use bytemuck::Zeroable;
use gputrace_analysis::summary::{Options, Snapshot, Summary};
use gputrace_correlate::{Correlators, Setup};
use gputrace_ebpf::record::*;
use gputrace_trace::perfetto::{Reader, Writer};
use gputrace_trace::{End, Item, Loss, Nanos, Pid, Session, Sink, Tid, Time, Unfinished};

use super::scene::{Dice, MS, START};

const END: u64 = START + 2000 * MS;
const PID: u32 = 100;
const CENSUS_NS: u64 = 250 * MS;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    Preempted,
    Blocked,
    GpuWait,
    /// Blocked, and reported only in a sum.
    Short,
}

struct Life {
    tid: u32,
    /// Every other one is `Running`. The first may begin before the start, and the last outlast the end.
    stretches: Vec<(State, Range<u64>)>,
}

enum Record {
    Task(TaskRecord),
    Sched(SchedRecord),
    WaitBegun(FenceRecord),
    Block(BlockRecord),
    Sum(ShortBlocksRecord),
    Census(CensusRecord),
    CensusTaken,
    Loss(Loss),
}

impl Life {
    fn new(tid: u32, dice: &mut Dice) -> Self {
        use State::*;
        let is_new = dice.below(3) == 0;
        let mut time = if is_new {
            START + MS + dice.below(1000 * MS)
        } else {
            START - 1
        };
        let exit = if dice.below(3) == 0 {
            time + dice.below(1500 * MS)
        } else {
            u64::MAX
        };
        let mut state = match is_new {
            true => Preempted,
            false => [Running, Preempted, Blocked, GpuWait][dice.below(4) as usize],
        };
        let mut stretches = Vec::new();
        while time < END {
            let longest = match state {
                Short => MS - 2000,
                Blocked | GpuWait if dice.below(40) == 0 => 4000 * MS,
                Preempted if dice.below(40) == 0 => 300 * MS,
                _ => 8 * MS,
            };
            let least = if matches!(state, Blocked | GpuWait) {
                MS
            } else {
                1000
            };
            let end = time + least + dice.below(longest);
            stretches.push((state, time..end));
            if state == Running && end > exit {
                break;
            }
            time = end;
            state = match state {
                Running => [Preempted, Blocked, GpuWait, Short, Short][dice.below(5) as usize],
                _ => Running,
            };
        }
        Self { tid, stretches }
    }

    fn ns(&self, window: &Range<u64>, counts: impl Fn(State) -> bool) -> u64 {
        let own = self.stretches.iter().filter(|(state, _)| counts(*state));
        own.map(|(_, time)| (time.end.min(window.end)).saturating_sub(time.start.max(window.start)))
            .sum()
    }

    /// A thread has two CPUs to itself and moves between them, so its switches are not in order in a file.
    fn records(&self, dice: &mut Dice) -> Vec<(Time, Record)> {
        let tid = self.tid;
        let header = |time, kind, flags, cpu, tid| Header {
            time,
            kind,
            flags,
            cpu,
            tid,
        };
        let task = |time, kind| {
            let header = header(time, kind, flag::TARGET, 0, Tid(tid));
            (
                time,
                Record::Task(TaskRecord {
                    header,
                    pid: Pid(PID),
                    ..Zeroable::zeroed()
                }),
            )
        };
        let sched = |time, kind, cpu, tid, subject, detail| {
            let header = header(time, kind, 0, cpu, tid);
            (
                time,
                Record::Sched(SchedRecord {
                    header,
                    subject,
                    priority: 120,
                    detail,
                }),
            )
        };
        let born = self.stretches[0].1.start;
        let mut records = match born < START {
            true => vec![task(Time(START), kind::SEEN)],
            false => vec![
                task(Time(born), kind::FORK),
                sched(Time(born + 10), kind::WAKING, 0, Tid::NONE, Tid(tid), 0),
            ],
        };
        let mut sum = BlockSum::zeroed();
        let mut censuses = (START..=END).step_by(CENSUS_NS as usize).skip(1).peekable();
        for (index, (state, time)) in self.stretches.iter().enumerate() {
            let (next, is_old) = (self.stretches.get(index + 1), time.start < START);
            let since = if is_old {
                BEFORE_RECORDING
            } else {
                Time(time.start)
            };
            let in_wait = u8::from(*state == State::GpuWait) * flag::IN_GPU_WAIT;
            let is_asleep = !matches!(state, State::Running | State::Preempted);
            while let Some(now) = censuses.next_if(|&now| now < time.end) {
                let record = CensusRecord {
                    header: header(Time(now), 0, in_wait * u8::from(is_old), 0, Tid(tid)),
                    blocked_since: if is_asleep { since } else { Time::ZERO },
                    short_blocks: sum,
                    pid: Pid(PID),
                    holder: Tid::NONE,
                };
                records.push((Time(now), Record::Census(record)));
            }
            if is_asleep {
                records.push(sched(
                    Time(time.end - 500),
                    kind::WAKING,
                    0,
                    Tid::NONE,
                    Tid(tid),
                    0,
                ));
            }
            match state {
                State::Running => {
                    let cpu = (tid - PID + 1) as u16 * 2 + dice.below(2) as u16;
                    let left_as = match next {
                        Some((State::Preempted, _)) => 0x100,
                        Some(_) => 1,
                        None => 0x10,
                    };
                    records.extend((!is_old).then(|| {
                        sched(Time(time.start), kind::SWITCH, cpu, Tid::NONE, Tid(tid), 0)
                    }));
                    records.push(sched(
                        Time(time.end),
                        kind::SWITCH,
                        cpu,
                        Tid(tid),
                        Tid::NONE,
                        left_as,
                    ));
                }
                State::Preempted => {}
                State::Short => {
                    sum.since = if sum.ns == Nanos::ZERO {
                        Time(time.start)
                    } else {
                        sum.since
                    };
                    (sum.until, sum.ns) = (Time(time.end), sum.ns + Nanos(time.end - time.start));
                }
                State::Blocked | State::GpuWait => {
                    if *state == State::GpuWait && !is_old {
                        let header = header(
                            Time(time.start),
                            kind::WAIT_BEGUN,
                            flag::IN_GPU_WAIT,
                            0,
                            Tid(tid),
                        );
                        let record = FenceRecord {
                            header,
                            pid: Pid(PID),
                            ..Zeroable::zeroed()
                        };
                        records.push((Time(time.start), Record::WaitBegun(record)));
                    }
                    let header = header(Time(time.end), kind::BLOCK, in_wait, 0, Tid(tid));
                    let record = BlockRecord {
                        header,
                        since,
                        until: Time(time.end),
                        pid: Pid(PID),
                        ..Zeroable::zeroed()
                    };
                    records.push((Time(time.end), Record::Block(record)));
                }
            }
            if sum.ns > Nanos(MS) || (sum.ns > Nanos::ZERO && next.is_none()) {
                let header = header(Time(time.end), kind::SHORT_BLOCKS, 0, 0, Tid(tid));
                let record = ShortBlocksRecord {
                    header,
                    sum,
                    pid: Pid(PID),
                    padding: 0,
                };
                records.push((Time(time.end), Record::Sum(record)));
                sum.ns = Nanos::ZERO;
            }
            records.extend(next.is_none().then(|| task(Time(time.end), kind::EXIT)));
        }
        records
    }
}

/// Returns the recording's items, and its intervals as `top` would show them.
fn record(lives: &[Life], lost: &Range<u64>, dice: &mut Dice) -> (Vec<Item>, Vec<Snapshot>) {
    let mut records: Vec<_> = lives.iter().flat_map(|life| life.records(dice)).collect();
    records.extend(
        (START..END)
            .step_by(CENSUS_NS as usize)
            .map(|time| (Time(time), Record::CensusTaken)),
    );
    let (start, end) = (lost.start, lost.end);
    let loss = Loss {
        class: "sched".into(),
        count: 1,
        start: Time(start),
        end: Time(end),
    };
    records.extend((!lost.is_empty()).then_some((Time(start), Record::Loss(loss))));
    records.retain(|(time, _)| *time <= Time(END));
    records.sort_by_key(|(time, _)| *time);

    let session = Session {
        start: Time(START),
        sources: ["sched", "blocking", "gpu-wait"].map(Into::into).into(),
        ..Session::default()
    };
    let mut correlators = Correlators::new(Setup {
        start: Time(START),
        sched: true,
        ..Setup::default()
    });
    correlators.items.push(Item::Session(session.into()));
    let mut live = Summary::every(Nanos(CENSUS_NS), Options::default());
    let (mut items, mut intervals, mut after_loss) = (Vec::new(), Vec::new(), [false; 64]);
    for (time, record) in records {
        match record {
            Record::Task(record) => correlators.task(&record, &[]),
            Record::Sched(mut record) => {
                let is_lost = lost.contains(&time.0);
                let was_lost =
                    std::mem::replace(&mut after_loss[record.header.cpu as usize], is_lost);
                record.header.flags = u8::from(was_lost) * flag::AFTER_LOSS;
                if !is_lost {
                    correlators.sched(&record);
                }
            }
            Record::WaitBegun(record) => correlators.fence(&record),
            Record::Block(record) => correlators.block(&record),
            Record::Sum(record) => correlators.short_blocks(&record),
            Record::Census(record) => correlators.census(&record, None),
            Record::CensusTaken => live.unfinished(Unfinished::new(
                Time(time.0),
                correlators.unfinished(Time(time.0)),
            )),
            Record::Loss(loss) => correlators.loss(loss.into()),
        }
        correlators.items.iter().for_each(|item| live.add(item));
        items.append(&mut correlators.items);
        intervals.extend(live.next_interval(correlators.complete_until(Time(time.0))));
    }
    correlators.finish(Time(END));
    items.append(&mut correlators.items);
    items.push(Item::End(
        End {
            time: Time(END),
            ..End::default()
        }
        .into(),
    ));
    (items, intervals)
}

#[track_caller]
fn check(lives: &[Life], summary: &Snapshot, is_whole: bool, seed: u64) {
    let window = START + summary.from_ns.0..START + summary.from_ns.0 + summary.duration_ns.0;
    for life in lives {
        let mut threads = summary
            .processes
            .iter()
            .flat_map(|process| &process.threads);
        let thread = threads.find(|thread| thread.tid == Tid(life.tid));
        let parts = thread.map(|t| [t.cpu_ns, t.preempted_ns, t.gpu_wait_ns, t.blocked_ns]);
        let parts = parts.unwrap_or_default().map(|ns| ns.unwrap_or_default().0);
        let sum: u64 = parts.iter().sum();
        let context = format!("seed {seed}, {window:?}: {thread:?}");
        assert!(sum <= summary.duration_ns.0, "{context}");
        if !is_whole {
            continue;
        }
        // Only a sum that crosses the window's edge is an estimate, and it holds less than 2 ms.
        let blocked = life.ns(&window, |state| {
            matches!(state, State::Blocked | State::Short)
        });
        let exact = [State::Running, State::Preempted, State::GpuWait];
        assert_eq!(
            parts[..3],
            exact.map(|own| life.ns(&window, |state| state == own)),
            "{context}"
        );
        assert!(
            parts[3].abs_diff(Nanos(blocked).0) < Nanos::millis(4).0,
            "{blocked} blocked; {context}"
        );
        if life.ns(&window, |_| true) == summary.duration_ns.0 {
            assert!(sum >= (summary.duration_ns * 95 / 100).0, "{context}");
        }
    }
}

#[test]
fn a_thread_s_time_adds_up_to_any_window() {
    for seed in 0..60 {
        let dice = &mut Dice(seed);
        let lives = Vec::from_iter((PID..PID + 6).map(|tid| Life::new(tid, dice)));
        let from = START + dice.below(1500 * MS);
        let lost = from..from + u64::from(seed % 4 == 0) * dice.below(200 * MS);
        let (items, intervals) = record(&lives, &lost, dice);
        assert!(intervals.len() >= 4);
        for interval in &intervals {
            check(&lives, interval, lost.is_empty(), seed);
        }

        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file);
        items
            .into_iter()
            .for_each(|item| writer.item(item).unwrap());
        drop(writer);
        let items = Vec::from_iter(Reader::new(&file[..]).unwrap().map(Result::unwrap));
        let from = dice.below(1800 * MS);
        let to = from + 100 * MS + dice.below(500 * MS);
        for (from_ns, to_ns) in [(None, None), (Some(from), None), (Some(from), Some(to))] {
            let mut summary = Summary::new(Options {
                from_ns: from_ns.map(Nanos),
                to_ns: to_ns.map(Nanos),
                ..Options::default()
            });
            items.iter().for_each(|item| summary.add(item));
            check(&lives, &summary.finish(), lost.is_empty(), seed);
        }
    }
}
