//! Generated chains of waits, with a delay planted in one of their threads.

mod scenes;

use gputrace_trace::{Nanos, Tid, Time};

use super::*;

const HOG: u32 = 900;

#[derive(Clone, Copy, Debug)]
enum Delay {
    Work,
    Disk,
    Stop,
    Hog,
}

/// Each thread has a CPU of its own. One of another process has no stacks.
#[derive(Clone, Copy, Debug)]
struct Server {
    is_foreign: bool,
    by_futex: bool,
    work_ms: u64,
}

struct Simulation {
    replay: Replay,
    servers: Vec<Server>,
    asleep_since: Vec<u64>,
}

impl Simulation {
    fn thread(&self, position: usize) -> ThreadId {
        let tid = Tid(GAME.tid.0 + position as u32);
        let pid = if self.servers[position].is_foreign {
            tid.as_pid()
        } else {
            GAME.pid
        };
        ThreadId { pid, tid }
    }

    fn switch(&mut self, position: usize, previous_state: u16, next: u32) {
        let (time, cpu) = (self.replay.now, position as u16);
        let switch = Switch {
            time: Time(time),
            cpu,
            previous_state,
            next: Tid(next),
            priority: 120,
        };
        self.replay.items.push(Item::Switch(switch));
    }

    fn run(&mut self, position: usize, ms: u64, code: &str) {
        for _ in 0..ms {
            if !self.servers[position].is_foreign {
                self.replay.items.push(Item::Sample(Sample {
                    time: Time(self.replay.now + MS / 2),
                    cpu: position as u16,
                    thread: self.thread(position),
                    stack: stack(code),
                }));
            }
            self.replay.now += MS;
        }
    }

    fn sleep(&mut self, position: usize, state: u16) {
        self.switch(position, state, 0);
        self.asleep_since[position] = self.replay.now;
    }

    fn wake(&mut self, position: usize, waker: Option<Tid>, code: &str) {
        let (thread, time, cpu) = (self.thread(position), self.replay.now, position as u16);
        self.replay.items.push(Item::Wakeup(Wakeup {
            time: Time(time),
            cpu,
            tid: thread.tid,
            target_cpu: cpu,
            priority: 120,
            waker: waker.map_or(Waker::Interrupt, Waker::Thread),
        }));
        self.switch(position, Switch::RUNNABLE, thread.tid.0);
        if !self.servers[position].is_foreign {
            self.replay.items.push(Item::Block(Box::new(Block {
                thread,
                start: Time(self.asleep_since[position]),
                end: Time(time),
                waker,
                holder: None,
                cut: Default::default(),
                stack: Some(stack(code)),
            })));
        }
    }

    fn hand_over(&mut self, from: usize, to: usize, code: &str) {
        let call = if self.servers[to].by_futex {
            "futex_wait"
        } else {
            "pipe_read"
        };
        self.wake(to, Some(self.thread(from).tid), &format!("{code} k:{call}"));
        self.sleep(from, 1);
    }

    /// Works, asks the next thread and waits for its answer, and works again.
    fn serve(&mut self, position: usize, planted: Option<(usize, Delay, u64)>) {
        self.run(position, self.servers[position].work_ms, "main serve");
        if let Some((_, delay, ms)) = planted.filter(|planted| planted.0 == position) {
            self.delay(position, delay, ms);
        }
        self.run(position, 1, "main serve");
        if position + 1 < self.servers.len() {
            self.hand_over(position, position + 1, "main idle");
            self.serve(position + 1, planted);
            self.hand_over(position + 1, position, "main ask");
        }
        self.run(position, 1, "main answer");
    }

    fn delay(&mut self, position: usize, delay: Delay, ms: u64) {
        match delay {
            Delay::Work => return self.run(position, ms, "main planted"),
            Delay::Disk => self.sleep(position, Switch::UNINTERRUPTIBLE),
            Delay::Stop => self.sleep(position, Switch::STOPPED),
            Delay::Hog => self.switch(position, Switch::PREEMPTED, HOG),
        }
        self.replay.now += ms * MS;
        match delay {
            Delay::Hog => self.switch(position, 1, self.thread(position).tid.0),
            _ => self.wake(position, None, "main planted k:io_schedule"),
        }
    }
}

fn simulation(servers: Vec<Server>) -> Simulation {
    let asleep_since = vec![0; servers.len()];
    let mut simulation = Simulation {
        replay: Replay::new(),
        servers,
        asleep_since,
    };
    for position in 0..simulation.servers.len() {
        let (id, name) = (
            simulation.thread(position),
            format!("worker {position}").into(),
        );
        (simulation.replay.items).push(Item::Thread(gputrace_trace::Thread {
            time: Time::ZERO,
            id,
            name,
        }));
    }
    simulation
}

fn server() -> impl Strategy<Value = Server> {
    (any::<bool>(), any::<bool>(), 1..4u64).prop_map(|(is_foreign, by_futex, work_ms)| Server {
        is_foreign,
        by_futex,
        work_ms,
    })
}

proptest! {
    #![proptest_config(seeded(96))]

    /// `explain` checks that the parts add up.
    #[test]
    fn the_walk_finds_a_root_planted_anywhere_in_a_chain_of_threads_and_processes(
        mut servers in prop::collection::vec(server(), 1..12),
        position in any::<prop::sample::Index>(),
        delay in prop::sample::select(&[Delay::Work, Delay::Disk, Delay::Stop, Delay::Hog][..]),
        ms in 40..400u64,
    ) {
        servers[0].is_foreign = false;
        let position = position.index(servers.len());
        let mut simulation = simulation(servers);
        for frame in 1..=24 {
            simulation.serve(0, Some((position, delay, ms)).filter(|_| frame == 12));
            simulation.replay.present();
        }
        let late = explain(&simulation.replay.items, Options::default());
        prop_assert_eq!(Vec::from_iter(late.iter().map(|late| late.frame.index)), [12]);
        let verdict = late[0].verdict.as_ref().unwrap();
        let chain = Vec::from_iter(verdict.chain.iter().map(|link| link.tid));
        prop_assert_eq!(chain, Vec::from_iter((0..=position).map(|own| simulation.thread(own).tid)));
        let is_locked = position > 0 && simulation.servers[0].by_futex;
        let cause = match delay {
            Delay::Work | Delay::Disk if is_locked => Cause::Lock,
            Delay::Work => Cause::Cpu,
            Delay::Disk => Cause::Io,
            Delay::Stop => Cause::Stopped,
            Delay::Hog => Cause::Preempted,
        };
        prop_assert_eq!((verdict.cause, verdict.excess_ns), (cause, Nanos::millis(ms)));
        let has_stack = matches!(delay, Delay::Work | Delay::Disk) && !simulation.servers[position].is_foreign;
        prop_assert_eq!(verdict.story.contains("planted"), has_stack, "{}", verdict.story);
    }
}
