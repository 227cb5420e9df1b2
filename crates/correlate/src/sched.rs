//! Which thread has each CPU. A thread is shown as running only for time in which it is known to.

use gputrace_ebpf::record::{SchedRecord, flag, kind};
use gputrace_trace::{Item, Nanos, Switch, Tid, Time, Waker, Wakeup};

const DEFAULT_PRIORITY: i16 = 120;
const DEAD_OR_ZOMBIE: u16 = 0x30;

#[derive(Default)]
pub struct Sched {
    start: Time,
    lost_until: Time,
    cpus: Vec<Cpu>,
    /// How often a CPU was found with another thread than its last switch gave it, with no loss.
    pub unseen_switches: u64,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    /// `None` before the first event, and after a loss.
    running: Option<Tid>,
    /// The time of the last record, or 0.
    known_until: Time,
}

impl Cpu {
    fn switch(&mut self, switch: Switch, items: &mut Vec<Item>) {
        self.running = Some(switch.next);
        items.push(Item::Switch(switch));
    }

    /// A switch that the kernel did not report, but that is known to have the same effect.
    fn assume(
        &mut self,
        time: Time,
        cpu: u16,
        next: Tid,
        previous_state: u16,
        items: &mut Vec<Item>,
    ) {
        if self.running.unwrap_or(Tid::NONE) != next {
            self.switch(
                Switch {
                    time,
                    cpu,
                    previous_state,
                    next,
                    priority: DEFAULT_PRIORITY,
                },
                items,
            );
            self.known_until = self.known_until.max(time);
        }
        self.running = Some(next);
    }
}

impl Sched {
    pub fn new(start: Time) -> Self {
        Self {
            start,
            ..Self::default()
        }
    }

    #[inline]
    pub fn record(&mut self, record: &SchedRecord, items: &mut Vec<Item>) {
        let header = record.header;
        let (time, index, priority) = (header.time, header.cpu, record.priority);
        let after_loss = header.flags & flag::AFTER_LOSS != 0;
        // A dead thread may have lost its id by its last switch.
        let has_id = header.kind == kind::SWITCH && record.detail & DEAD_OR_ZOMBIE == 0;
        let unexpected = has_id && self.cpu(index).running.is_some_and(|tid| tid != header.tid);
        self.unseen_switches += u64::from(unexpected && !after_loss);
        if after_loss || unexpected {
            let cpu = self.cpu(index);
            cpu.assume(
                cpu.known_until + Nanos(1),
                index,
                Tid::NONE,
                Switch::UNKNOWN,
                items,
            );
            cpu.assume(time - Nanos(1), index, header.tid, Switch::RUNNABLE, items);
        }
        self.observe(time, index, header.tid, items);
        let cpu = self.cpu(index);
        cpu.known_until = time;
        if header.kind == kind::SWITCH {
            let (previous_state, next) = (record.detail, record.subject);
            return cpu.switch(
                Switch {
                    time,
                    cpu: index,
                    previous_state,
                    next,
                    priority,
                },
                items,
            );
        }
        let interrupt = header.flags & flag::INTERRUPT != 0;
        let waker = if header.flags & flag::TIMER != 0 {
            Waker::Timer
        } else if interrupt {
            Waker::Interrupt
        } else {
            Waker::Thread(header.tid)
        };
        let (tid, target_cpu) = (record.subject, record.detail);
        items.push(Item::Wakeup(Wakeup {
            time,
            cpu: index,
            tid,
            target_cpu,
            priority,
            waker,
        }));
    }

    /// `tid` is on the CPU. If the CPU has not switched yet, it has been since the start.
    #[inline]
    pub fn observe(&mut self, time: Time, index: u16, tid: Tid, items: &mut Vec<Item>) {
        let since = self.start.max(self.lost_until).min(time - Nanos(1));
        let cpu = self.cpu(index);
        if cpu.running.is_none() {
            cpu.assume(since, index, tid, Switch::RUNNABLE, items);
        }
    }

    pub fn lost(&mut self, until: Time) {
        self.lost_until = until;
    }

    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        for (index, cpu) in (0..).zip(&mut self.cpus) {
            // No later record has said whether that loss was on this CPU.
            let (end, state) = match cpu.known_until < self.lost_until {
                true => (cpu.known_until + Nanos(1), Switch::UNKNOWN),
                false => (time.max(cpu.known_until + Nanos(1)), Switch::PREEMPTED),
            };
            cpu.assume(end, index, Tid::NONE, state, items);
        }
    }

    #[inline]
    fn cpu(&mut self, index: u16) -> &mut Cpu {
        let index = usize::from(index);
        if self.cpus.len() <= index {
            self.cpus.resize(index + 1, Cpu::default());
        }
        &mut self.cpus[index]
    }
}

#[cfg(test)]
mod tests {
    use gputrace_ebpf::record::Header;
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    const START: u64 = 100;
    const FIRST_THREAD: u32 = 7;

    /// `(start, end, tid)` of each slice that the items draw.
    fn slices(items: &[Item]) -> Vec<(u64, u64, u32)> {
        let switches: Vec<_> = (items.iter())
            .filter_map(|item| {
                if let Item::Switch(switch) = item {
                    Some(switch)
                } else {
                    None
                }
            })
            .collect();
        let slices = switches
            .windows(2)
            .map(|pair| (pair[0].time.0, pair[1].time.0, pair[0].next.0));
        slices.filter(|slice| slice.2 != 0).collect()
    }

    /// Plays `(thread, lost)` turns of 10 ns on one CPU. Returns what is drawn, and the truth.
    fn play(turns: &[(u32, bool)]) -> [Vec<(u64, u64, u32)>; 2] {
        let (mut sched, mut items) = (Sched::new(Time(START)), Vec::new());
        let mut truth = vec![(START, START + 10, FIRST_THREAD)];
        let mut after_loss = false;
        for &(next, lost) in turns {
            let (_, time, previous) = truth[truth.len() - 1];
            truth.push((time, time + 10, next));
            if lost {
                sched.lost(Time(time));
            } else {
                let flags = u8::from(after_loss) * flag::AFTER_LOSS;
                let header = Header {
                    time: Time(time),
                    kind: kind::SWITCH,
                    flags,
                    cpu: 0,
                    tid: Tid(previous),
                };
                sched.record(
                    &SchedRecord {
                        header,
                        subject: Tid(next),
                        priority: 120,
                        detail: 1,
                    },
                    &mut items,
                );
            }
            after_loss = lost;
        }
        sched.finish(Time(truth[truth.len() - 1].1), &mut items);
        truth.retain(|slice| slice.2 != 0);
        [slices(&items), truth]
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn without_loss_every_slice_is_exact(threads in prop::collection::vec(0..4u32, 1..30)) {
            let [drawn, truth] = play(&threads.iter().map(|&tid| (tid, false)).collect::<Vec<_>>());
            prop_assert_eq!(drawn, truth);
        }

        #[test]
        fn with_loss_no_thread_is_drawn_while_it_was_off(
            turns in prop::collection::vec((0..4u32, prop::bool::weighted(0.3)), 1..30)
        ) {
            let [drawn, truth] = play(&turns);
            for (start, end, tid) in drawn {
                let inside = |real: &(u64, u64, u32)| real.0 <= start && end <= real.1 && real.2 == tid;
                prop_assert!(truth.iter().any(inside), "{tid} drawn from {start} to {end}");
            }
        }
    }

    #[test]
    fn a_switch_that_the_kernel_does_not_report_stretches_no_slice() {
        let (mut sched, mut items) = (Sched::new(Time(START)), Vec::new());
        // Thread 1 gave way to thread 2 somewhere between the two.
        for (time, tid, subject) in [(110, 0, 1), (200, 2, 0)] {
            let header = Header {
                time: Time(time),
                kind: kind::SWITCH,
                flags: 0,
                cpu: 0,
                tid: Tid(tid),
            };
            sched.record(
                &SchedRecord {
                    header,
                    subject: Tid(subject),
                    priority: 120,
                    detail: 1,
                },
                &mut items,
            );
        }
        assert_eq!(slices(&items), [(110, 111, 1), (199, 200, 2)]);
        assert_eq!(sched.unseen_switches, 1);
    }
}
