//! Scheduling, gathered per CPU in Perfetto's compact form.

use gputrace_proto::{
    CompactSched, FtraceEvent, FtraceEventBundle, ftrace_event, trace_packet::Data,
};
use rustc_hash::FxHashMap;

use super::{Chunk, tasks::Tasks};
use crate::perfetto::HARD_INTERRUPT;
use crate::timeline::{Exit, Switch, Waker, Wakeup};

const BYTES_PER_EVENT: usize = 10;

#[derive(Default)]
pub struct Bundles {
    cpus: Vec<Cpu>,
    events: usize,
}

#[derive(Default)]
struct Cpu {
    /// The running thread, from the first switch on.
    current: Option<u32>,
    compact: CompactSched,
    full: Vec<FtraceEvent>,
    name_index: FxHashMap<u32, u32>,
    last_switch: u64,
    last_waking: u64,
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
            Waker::Interrupt => (0, HARD_INTERRUPT),
        };
        // The compact form has no waker: Perfetto blames whichever thread has the CPU.
        if cpu.current != Some(waker) || wakeup.time < cpu.last_waking {
            let waking = ftrace_event::Waking {
                comm: Some(tasks.mention(chunk, wakeup.tid).to_owned()),
                pid: Some(wakeup.tid as i32),
                prio: Some(wakeup.priority.into()),
                target_cpu: Some(wakeup.target_cpu.into()),
                common_flags: Some(flags),
            };
            return cpu.full.push(FtraceEvent {
                timestamp: Some(wakeup.time),
                pid: Some(waker),
                sched_waking: Some(waking),
                sched_process_exit: None,
            });
        }
        let name = cpu.name(chunk, tasks, wakeup.tid);
        let compact = &mut cpu.compact;
        compact.waking_timestamp.push(wakeup.time - cpu.last_waking);
        compact.waking_pid.push(wakeup.tid as i32);
        compact.waking_target_cpu.push(wakeup.target_cpu.into());
        compact.waking_prio.push(wakeup.priority.into());
        compact.waking_comm_index.push(name);
        compact.waking_common_flags.push(flags);
        cpu.last_waking = wakeup.time;
    }

    pub fn exit(&mut self, exit: &Exit) {
        let event = ftrace_event::Exit {
            pid: Some(exit.thread.tid as i32),
            tgid: Some(exit.thread.pid as i32),
            last_thread: Some(exit.last_thread),
        };
        self.cpu(exit.cpu).full.push(FtraceEvent {
            timestamp: Some(exit.time),
            pid: Some(exit.thread.tid),
            sched_process_exit: Some(event),
            ..FtraceEvent::default()
        });
    }

    pub fn forget_name(&mut self, tid: u32) {
        for cpu in &mut self.cpus {
            cpu.name_index.remove(&tid);
        }
    }

    pub fn estimated_bytes(&self) -> usize {
        self.events * BYTES_PER_EVENT
    }

    pub fn drain_into(&mut self, chunk: &mut Chunk) {
        self.events = 0;
        for (index, cpu) in (0..).zip(&mut self.cpus) {
            if cpu.compact.intern_table.is_empty() && cpu.full.is_empty() {
                continue;
            }
            let bundle = FtraceEventBundle {
                cpu: Some(index),
                event: std::mem::take(&mut cpu.full),
                compact_sched: Some(std::mem::take(&mut cpu.compact)),
            };
            chunk.push(None, Data::FtraceEvents(bundle));
            cpu.name_index.clear();
            (cpu.last_switch, cpu.last_waking) = (0, 0);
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
    fn prime(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, before: u64) {
        if self.current.is_none() {
            let time = before.saturating_sub(1);
            self.switch(
                chunk,
                tasks,
                &Switch {
                    time,
                    cpu: 0,
                    previous_state: 0,
                    next: 0,
                    priority: 120,
                },
            );
        }
    }

    fn switch(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, switch: &Switch) {
        let name = self.name(chunk, tasks, switch.next);
        let compact = &mut self.compact;
        compact
            .switch_timestamp
            .push(switch.time.saturating_sub(self.last_switch));
        compact.switch_prev_state.push(switch.previous_state.into());
        compact.switch_next_pid.push(switch.next as i32);
        compact.switch_next_prio.push(switch.priority.into());
        compact.switch_next_comm_index.push(name);
        self.last_switch = self.last_switch.max(switch.time);
        self.current = Some(switch.next);
    }

    fn name(&mut self, chunk: &mut Chunk, tasks: &mut Tasks, tid: u32) -> u32 {
        let table = &mut self.compact.intern_table;
        *self.name_index.entry(tid).or_insert_with(|| {
            table.push(tasks.mention(chunk, tid).to_owned());
            table.len() as u32 - 1
        })
    }
}
