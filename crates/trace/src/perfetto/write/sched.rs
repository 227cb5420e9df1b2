//! Scheduling, gathered per CPU in Perfetto's compact form.

use gputrace_proto::{FtraceEvent, FtraceEventBundle, ftrace_event};
use prost::Message;
use rustc_hash::FxHashMap;

use super::columns::{Column, Columns};
use super::{Chunk, tasks::Tasks};
use crate::perfetto::wire::{Value::Bytes, put};
use crate::perfetto::{HARD_INTERRUPT, TIMER_INTERRUPT};
use crate::timeline::{Exit, Switch, Waker, Wakeup};
use crate::{Nanos, Tid, Time};

const BYTES_PER_EVENT: usize = 10;
/// `TracePacket.ftrace_events`, and its `compact_sched`.
const BUNDLE_FIELD: u32 = 1;
const COMPACT_FIELD: u32 = 4;

#[derive(Default)]
pub struct Bundles {
    cpus: Vec<Cpu>,
    events: usize,
}

#[derive(Default)]
struct Cpu {
    /// The running thread, from the first switch on.
    current: Option<Tid>,
    compact: Columns,
    full: Vec<FtraceEvent>,
    name_index: FxHashMap<Tid, u32>,
    last_switch: Time,
    last_waking: Time,
}

impl Bundles {
    pub fn switch(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, switch: &Switch) {
        let cpu = self.cpu(switch.cpu);
        cpu.prime(chunk, tasks, switch.time);
        cpu.switch(chunk, tasks, switch);
    }

    pub fn wakeup(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, wakeup: &Wakeup) {
        let cpu = self.cpu(wakeup.cpu);
        cpu.prime(chunk, tasks, wakeup.time);
        let (waker, flags) = match wakeup.waker {
            Waker::Thread(tid) => (tid, 0),
            Waker::Timer => (Tid::NONE, HARD_INTERRUPT | TIMER_INTERRUPT),
            Waker::Interrupt => (Tid::NONE, HARD_INTERRUPT),
        };
        // The compact form has no waker: Perfetto blames whichever thread has the CPU.
        if cpu.current != Some(waker) || wakeup.time < cpu.last_waking {
            let waking = ftrace_event::Waking {
                comm: Some(tasks.mention(chunk, wakeup.tid).to_owned()),
                pid: Some(wakeup.tid.0 as i32),
                prio: Some(wakeup.priority.into()),
                target_cpu: Some(wakeup.target_cpu.into()),
                common_flags: Some(flags),
            };
            return cpu.full.push(FtraceEvent {
                timestamp: Some(wakeup.time.0),
                pid: Some(waker.0),
                sched_waking: Some(waking),
                ..FtraceEvent::default()
            });
        }
        let name = cpu.name(chunk, tasks, wakeup.tid);
        let compact = &mut cpu.compact;
        compact.push(Column::WakingTime, (wakeup.time - cpu.last_waking).0 as i64);
        compact.push(Column::WakingThread, wakeup.tid.0 as i32);
        compact.push(Column::WakingTargetCpu, wakeup.target_cpu);
        compact.push(Column::WakingPriority, wakeup.priority);
        compact.push(Column::WakingName, name);
        compact.push(Column::WakingFlags, flags);
        cpu.last_waking = wakeup.time;
    }

    pub fn exit(&mut self, exit: &Exit) {
        let event = ftrace_event::Exit {
            pid: Some(exit.thread.tid.0 as i32),
            tgid: Some(exit.thread.pid.0 as i32),
            last_thread: Some(exit.last_thread),
        };
        self.cpu(exit.cpu).full.push(FtraceEvent {
            timestamp: Some(exit.time.0),
            pid: Some(exit.thread.tid.0),
            sched_process_exit: Some(event),
            ..FtraceEvent::default()
        });
    }

    /// Only this ends a task for Perfetto, which would otherwise take the id's next owner for it.
    pub fn free(&mut self, tid: Tid, time: Time) {
        self.cpu(0).full.push(FtraceEvent {
            timestamp: Some(time.0),
            pid: Some(0),
            sched_process_free: Some(ftrace_event::Free {
                pid: Some(tid.0 as i32),
            }),
            ..FtraceEvent::default()
        });
    }

    pub fn forget_name(&mut self, tid: Tid) {
        for cpu in &mut self.cpus {
            cpu.name_index.remove(&tid);
        }
    }

    pub fn estimated_bytes(&self) -> usize {
        self.events * BYTES_PER_EVENT
    }

    pub fn drain_into(&mut self, chunk: &mut Chunk) {
        self.events = 0;
        let (mut compact, mut bundle) = (Vec::new(), Vec::new());
        for (index, cpu) in (0..).zip(&mut self.cpus) {
            if cpu.compact.is_empty() && cpu.full.is_empty() {
                continue;
            }
            let whole = FtraceEventBundle {
                cpu: Some(index),
                event: std::mem::take(&mut cpu.full),
                compact_sched: None,
            };
            whole.encode_raw(&mut bundle);
            cpu.compact.drain_into(&mut compact);
            put(COMPACT_FIELD, Bytes(&compact), &mut bundle);
            chunk.push_encoded(BUNDLE_FIELD, &bundle);
            compact.clear();
            bundle.clear();
            cpu.name_index.clear();
            (cpu.last_switch, cpu.last_waking) = (Time::ZERO, Time::ZERO);
        }
    }

    fn cpu(&mut self, index: u16) -> &mut Cpu {
        let index = usize::from(index);
        if self.cpus.len() <= index {
            self.cpus.resize_with(index + 1, Cpu::default);
        }
        self.events += 1;
        &mut self.cpus[index]
    }
}

impl Cpu {
    /// Perfetto uses up each CPU's first switch to learn which thread is running.
    fn prime(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, before: Time) {
        if self.current.is_none() {
            let time = before - Nanos(1);
            self.switch(
                chunk,
                tasks,
                &Switch {
                    time,
                    cpu: 0,
                    previous_state: 0,
                    next: Tid::NONE,
                    priority: 120,
                },
            );
        }
    }

    fn switch(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, switch: &Switch) {
        let name = self.name(chunk, tasks, switch.next);
        let compact = &mut self.compact;
        compact.push(
            Column::SwitchTime,
            (switch.time - self.last_switch).0 as i64,
        );
        compact.push(Column::SwitchPreviousState, switch.previous_state);
        compact.push(Column::SwitchNext, switch.next.0 as i32);
        compact.push(Column::SwitchPriority, switch.priority);
        compact.push(Column::SwitchName, name);
        self.last_switch = self.last_switch.max(switch.time);
        self.current = Some(switch.next);
    }

    fn name(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, tid: Tid) -> u32 {
        if let Some(&index) = self.name_index.get(&tid) {
            return index;
        }
        let index = self.compact.add_name(tasks.mention(chunk, tid));
        self.name_index.insert(tid, index);
        index
    }
}
