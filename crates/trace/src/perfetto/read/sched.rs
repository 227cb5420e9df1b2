//! Switches, wake-ups and exits, from per-CPU bundles.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use gputrace_proto::{CompactSched, FtraceEvent, FtraceEventBundle};
use rustc_hash::FxHashMap;

use crate::perfetto::{HARD_INTERRUPT, TIMER_INTERRUPT};
use crate::timeline::{Exit, Item, Switch, ThreadId, Waker, Wakeup};
use crate::{Nanos, Pid, Tid, Time};

/// The thread that runs on each CPU, from its priming switch on.
#[derive(Default)]
pub struct Cpus(FxHashMap<u16, Option<Tid>>);

fn waker(tid: Tid, flags: u32) -> Waker {
    if flags & HARD_INTERRUPT == 0 {
        Waker::Thread(tid)
    } else if flags & TIMER_INTERRUPT == 0 {
        Waker::Interrupt
    } else {
        Waker::Timer
    }
}

fn running_sum(deltas: &[u64]) -> impl Iterator<Item = Time> {
    deltas.iter().scan(Time::ZERO, |time, &delta| {
        *time += Nanos(delta);
        Some(*time)
    })
}

impl Cpus {
    pub fn decode(&mut self, bundle: FtraceEventBundle, items: &mut VecDeque<Item>) -> Result<()> {
        let cpu = u16::try_from(bundle.cpu()).context("a CPU number is out of range")?;
        let compact = bundle.compact_sched.unwrap_or_default();
        check_lengths(&compact)?;
        let current = self.0.entry(cpu).or_default();
        let mut switches = running_sum(&compact.switch_timestamp)
            .enumerate()
            .peekable();
        // A compact wake-up's waker is whichever thread the switches before it left running.
        let mut switch_until = |limit: Time, items: &mut VecDeque<Item>| {
            while let Some((index, time)) = switches.next_if(|&(_, time)| time <= limit) {
                let next = compact.switch_next_pid[index] as u32;
                if current.replace(Tid(next)).is_some() {
                    let previous_state = compact.switch_prev_state[index] as u16;
                    let priority = compact.switch_next_prio[index] as i16;
                    items.push_back(Item::Switch(Switch {
                        time,
                        cpu,
                        previous_state,
                        next: Tid(next),
                        priority,
                    }));
                }
            }
            current.unwrap_or(Tid::NONE)
        };
        for (index, time) in running_sum(&compact.waking_timestamp).enumerate() {
            let running = switch_until(time, items);
            items.push_back(Item::Wakeup(Wakeup {
                time,
                cpu,
                tid: Tid(compact.waking_pid[index] as u32),
                target_cpu: compact.waking_target_cpu[index] as u16,
                priority: compact.waking_prio[index] as i16,
                waker: waker(running, compact.waking_common_flags[index]),
            }));
        }
        switch_until(Time::MAX, items);
        items.extend(
            bundle
                .event
                .iter()
                .filter_map(|event| full_event(cpu, event)),
        );
        Ok(())
    }
}

fn check_lengths(compact: &CompactSched) -> Result<()> {
    let switches = [
        compact.switch_prev_state.len(),
        compact.switch_next_pid.len(),
        compact.switch_next_prio.len(),
    ];
    let wakings = [
        compact.waking_pid.len(),
        compact.waking_target_cpu.len(),
        compact.waking_prio.len(),
        compact.waking_common_flags.len(),
    ];
    ensure!(
        switches == [compact.switch_timestamp.len(); 3]
            && wakings == [compact.waking_timestamp.len(); 4],
        "the columns of a scheduling bundle differ in length"
    );
    Ok(())
}

fn full_event(cpu: u16, event: &FtraceEvent) -> Option<Item> {
    let time = event.timestamp();
    if let Some(exit) = &event.sched_process_exit {
        let thread = ThreadId {
            pid: Pid(exit.tgid() as u32),
            tid: Tid(exit.pid() as u32),
        };
        return Some(Item::Exit(Exit {
            time: Time(time),
            cpu,
            thread,
            last_thread: exit.last_thread(),
        }));
    }
    let waking = event.sched_waking.as_ref()?;
    Some(Item::Wakeup(Wakeup {
        time: Time(time),
        cpu,
        tid: Tid(waking.pid() as u32),
        target_cpu: waking.target_cpu() as u16,
        priority: waking.prio() as i16,
        waker: waker(Tid(event.pid()), waking.common_flags()),
    }))
}
