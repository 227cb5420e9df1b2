//! A made-up game, and the items that it would leave.

use gputrace_trace::{Pid, Tid, Time};

use super::*;

pub const MS: u64 = 1_000_000;
pub const GAME: ThreadId = ThreadId {
    pid: Pid(10),
    tid: Tid(10),
};
pub const OTHER: u32 = 4411;
pub const NORMAL_FRAMES: u64 = 40;

/// Names that begin with `k:` are the kernel's.
pub fn stack(names: &str) -> Stack {
    let frame = |name: &str| {
        let kernel = name.strip_prefix("k:");
        let symbol = Symbol {
            function: kernel.unwrap_or(name).into(),
            source: None,
            inlined: false,
        };
        Arc::new(Frame {
            module: Module::pseudo(kernel.map_or("game", |_| Module::KERNEL)),
            address: 0,
            symbol: Ok(symbol),
            instruction: None,
        })
    };
    Stack::new(names.split(' ').map(frame).collect())
}

/// One thread's life, written forward in time.
#[derive(Default)]
pub struct Replay {
    pub now: u64,
    pub frame_start: u64,
    pub frames: u64,
    pub jobs: u64,
    pub device: Arc<Device>,
    pub items: Vec<Item>,
}

impl Replay {
    pub fn new() -> Self {
        let mut replay = Self::default();
        replay.items.push(Item::Session(Box::new(Session {
            sources: vec!["sched".into(), "cpu".into()],
            sample_hz: 1000,
            ..Session::default()
        })));
        replay.items.push(Item::Process(Box::new(Process {
            time: Time::ZERO,
            pid: Pid(OTHER),
            parent: Pid(1),
            name: "ffmpeg".into(),
            arguments: Vec::new(),
        })));
        replay.switch(GAME.tid.0);
        replay.present();
        replay
    }

    pub fn switch(&mut self, next: u32) {
        self.items.push(Item::Switch(Switch {
            time: Time(self.now),
            cpu: 0,
            previous_state: 1,
            next: Tid(next),
            priority: 120,
        }));
    }

    pub fn run(&mut self, ms: u64, code: &str) {
        for _ in 0..ms {
            self.items.push(Item::Sample(Sample {
                time: Time(self.now + MS / 2),
                cpu: 0,
                thread: GAME,
                stack: stack(code),
            }));
            self.now += MS;
        }
    }

    /// Submitted now; `from` and `to` are milliseconds from now.
    pub fn job(&mut self, pid: u32, engine: &str, (from, to): (u64, u64)) -> Job {
        self.jobs += 1;
        let thread = ThreadId {
            pid: Pid(pid),
            tid: Tid(pid),
        };
        self.items.push(Item::Submission(Box::new(Submission {
            job: gputrace_trace::JobId(self.jobs),
            thread,
            start: Time(self.now),
            end: Time(self.now),
            stack: (pid == GAME.pid.0).then(|| stack("main draw")),
            origin: None,
        })));
        let mut job = Job {
            submitted: Some((thread, Time(self.now))),
            start: Time(self.now + from * MS),
            end: Time(self.now + to * MS),
            ..Job::new(
                gputrace_trace::JobId(self.jobs),
                Arc::new(Engine {
                    device: self.device.clone(),
                    name: engine.into(),
                }),
                "job".into(),
                Default::default(),
            )
        };
        (job.fence.context, job.fence.seqno) = (pid.into(), self.jobs);
        job
    }

    pub fn finish(&mut self, job: Job) {
        self.items.push(Item::Job(Box::new(job)));
    }

    /// Returns when it began.
    pub fn sleep_until(&mut self, time: u64) -> u64 {
        self.switch(0);
        let start = std::mem::replace(&mut self.now, time);
        self.items.push(Item::Wakeup(Wakeup {
            time: Time(time),
            cpu: 0,
            tid: GAME.tid,
            target_cpu: 0,
            priority: 120,
            waker: Waker::Interrupt,
        }));
        self.switch(GAME.tid.0);
        start
    }

    pub fn wait(&mut self, job: Job) {
        let start = self.sleep_until(job.end.0);
        self.items.push(Item::Wait(Box::new(Wait {
            thread: GAME,
            start: Time(start),
            end: Time(self.now),
            job: Some(job.id),
            waiter: None,
            cut: Default::default(),
            stack: None,
        })));
        self.finish(job);
    }

    pub fn block(&mut self, ms: u64, code: &str) {
        let start = self.sleep_until(self.now + ms * MS);
        self.items.push(Item::Block(Box::new(Block {
            thread: GAME,
            start: Time(start),
            end: Time(self.now),
            waker: None,
            holder: None,
            cut: Default::default(),
            stack: Some(stack(code)),
        })));
    }

    pub fn span(&mut self, category: &str, name: &str, time: u64, arguments: &[(&str, i64)]) {
        let argument = |&(name, value): &(&str, i64)| (name.into(), Value::Integer(value));
        self.items.push(Item::Span(Box::new(Span {
            owner: Owner::Device(self.device.clone()),
            category: category.into(),
            name: name.into(),
            start: Time(time),
            end: Time(time),
            arguments: arguments.iter().map(argument).collect(),
            stack: None,
            flows: Vec::new(),
        })));
    }

    pub fn counter(&mut self, name: &str, value: f64) {
        let track = Arc::new(CounterTrack {
            owner: Owner::Device(self.device.clone()),
            name: name.into(),
            unit: "".into(),
        });
        let time = self.now;
        self.items.push(Item::Counter(Counter {
            time: Time(time),
            track,
            value,
        }));
    }

    pub fn present(&mut self) {
        self.present_with(None);
    }

    pub fn present_with(&mut self, fate: Option<gputrace_trace::Fate>) {
        let time = std::mem::replace(&mut self.frame_start, self.now)..self.now;
        let frame = Presented {
            cut: self.frames == 0,
            fate,
            ..Presented::new(
                GAME,
                self.frames,
                Time(time.start)..Time(time.end),
                "egl".into(),
            )
        };
        self.frames += 1;
        self.items.push(Item::Span(frame.into_span()));
    }

    /// 6 ms on the CPU, then a job that it waits for.
    pub fn draw(&mut self, gpu_ms: u64, megahertz: f64) {
        self.run(6, "main update");
        self.counter("gpu.clock", megahertz);
        let job = self.job(GAME.pid.0, "gfx", (0, gpu_ms));
        self.wait(job);
    }

    pub fn draw_normally(&mut self) {
        self.draw(10, 2000.0);
    }

    /// Works, then waits in its swap for a vblank, which comes every 16 ms.
    pub fn draw_in_step(&mut self, work_ms: u64, refreshes: u64) {
        let start = self.now;
        self.run(work_ms, "main update");
        self.block(16 * refreshes - work_ms, "main eglSwapBuffers k:do_poll");
        for time in (1..=refreshes).map(|refresh| start + refresh * 16 * MS) {
            self.span(
                "display.vblank",
                "vblank",
                time,
                &[("crtc", 1), ("sequence", (time / MS / 16) as i64)],
            );
        }
        self.span("display.flip", "flip", self.now, &[]);
    }

    pub fn around(normal: impl Fn(&mut Self), odd: impl FnOnce(&mut Self)) -> Vec<Item> {
        let mut replay = Self::new();
        let normal_frames = |replay: &mut Self| {
            for _ in 0..NORMAL_FRAMES {
                normal(replay);
                replay.present();
            }
        };
        normal_frames(&mut replay);
        odd(&mut replay);
        replay.present();
        normal_frames(&mut replay);
        replay.items
    }
}
