//! Timeline items made up for a test. Times are milliseconds from the start of the recording.

use std::sync::Arc;

use gputrace_analysis::summary::{Options, Snapshot, Summary};
use gputrace_trace::perfetto::Writer;
use gputrace_trace::*;
use gputrace_trace::{Nanos, Pid, Tid, Time};
use tempfile::NamedTempFile;

pub const MS: u64 = 1_000_000;
pub const START: u64 = 1_000_000 * MS;
pub const GAME: ThreadId = ThreadId {
    pid: Pid(100),
    tid: Tid(100),
};
pub const HELPER: ThreadId = ThreadId {
    pid: Pid(100),
    tid: Tid(101),
};
pub const OTHER: ThreadId = ThreadId {
    pid: Pid(200),
    tid: Tid(200),
};

pub fn at(ms: u64) -> u64 {
    START + ms * MS
}

/// A seeded source of numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }
}

/// From the root to the leaf. `?` has no symbol, and a name that starts with `sys_` is the kernel's.
pub fn stack(names: &[&str]) -> Stack {
    let frames = names.iter().map(|&name| {
        let symbol = Symbol {
            function: name.into(),
            source: Some(("game.c".into(), 7)),
            inlined: false,
        };
        Arc::new(Frame {
            module: Module::pseudo(if name.starts_with("sys_") {
                Module::KERNEL
            } else {
                "/opt/game"
            }),
            address: 0x10,
            symbol: if name == "?" {
                Err(Unresolved::NoSymbol)
            } else {
                Ok(symbol)
            },
            instruction: None,
        })
    });
    Stack::new(frames.collect())
}

pub struct Scene {
    pub items: Vec<Item>,
    pub device: Arc<Device>,
    jobs: u64,
}

impl Scene {
    pub fn new(name: &str) -> Self {
        let device = Arc::new(Device {
            bus_id: "0000:03:00.0".into(),
            name: "Card".into(),
            driver: "xe".into(),
        });
        let session = Session {
            start: Time(START),
            realtime: Time(1_700_000_000_000 * MS),
            monotonic: Time(START),
            host: "desk".into(),
            kernel: "6.12".into(),
            cpus: 2,
            target: name.into(),
            sources: ["sched", "cpu", "blocking", "xe", "gpu-wait"]
                .map(Into::into)
                .into(),
            sample_hz: 1000,
            ..Session::default()
        };
        let mut items = vec![Item::Session(session.into()), Item::Device(device.clone())];
        for (id, name) in [(GAME, name), (HELPER, "helper"), (OTHER, "other")] {
            if id.pid.main_thread() == id.tid {
                let process = Process {
                    time: Time(START),
                    pid: id.pid,
                    parent: Pid(1),
                    name: name.into(),
                    arguments: Vec::new(),
                };
                items.push(Item::Process(process.into()));
            }
            items.push(Item::Thread(Thread {
                time: Time(START),
                id,
                name: name.into(),
            }));
        }
        Self {
            items,
            device,
            jobs: 0,
        }
    }

    /// A job with no submission. Its fence's context is the engine's number.
    pub fn bare_job(
        &mut self,
        thread: ThreadId,
        engine: u64,
        [submitted, start, end]: [u64; 3],
    ) -> Job {
        self.jobs += 1;
        let mut job = Job {
            submitted: Some((thread, Time(at(submitted)))),
            handed: Some(Time(at(start))),
            start: Time(at(start)),
            end: Time(at(end)),
            ..Job::new(
                JobId(self.jobs),
                Arc::new(Engine {
                    device: self.device.clone(),
                    name: format!("ring{engine}").into(),
                }),
                "job".into(),
                Default::default(),
            )
        };
        job.fence.context = engine;
        job
    }

    pub fn submission(&mut self, job: &Job, stack: Option<Stack>, origin: Option<Stack>) {
        let (thread, end) = job.submitted.unwrap();
        self.items.push(Item::Submission(
            Submission {
                job: job.id,
                thread,
                start: end - Nanos(10),
                end,
                stack,
                origin,
            }
            .into(),
        ));
    }

    /// `times` are of its submission, its start and its end.
    pub fn job(
        &mut self,
        thread: ThreadId,
        engine: u64,
        times: [u64; 3],
        from: &[&str],
    ) -> &mut Job {
        let job = self.bare_job(thread, engine, times);
        self.submission(&job, (!from.is_empty()).then(|| stack(from)), None);
        self.items.push(Item::Job(job.into()));
        let Some(Item::Job(job)) = self.items.last_mut() else {
            unreachable!()
        };
        job
    }

    pub fn switch(&mut self, cpu: u16, time: u64, next: u32) {
        self.items.push(Item::Switch(Switch {
            time: Time(at(time)),
            cpu,
            previous_state: 1,
            next: Tid(next),
            priority: 120,
        }));
    }

    pub fn samples(&mut self, thread: ThreadId, times: std::ops::Range<u64>, names: &[&str]) {
        let stack = stack(names);
        self.items.extend(times.map(|time| {
            Item::Sample(Sample {
                time: Time(at(time)),
                cpu: 0,
                thread,
                stack: stack.clone(),
            })
        }));
    }

    pub fn wait(&mut self, thread: ThreadId, [start, end]: [u64; 2], names: &[&str]) {
        let (start, end, stack) = (at(start), at(end), Some(stack(names)));
        self.items.push(Item::Wait(
            Wait {
                thread,
                start: Time(start),
                end: Time(end),
                job: None,
                waiter: None,
                cut: Cut::default(),
                stack,
            }
            .into(),
        ));
    }

    pub fn block(&mut self, thread: ThreadId, [start, end]: [u64; 2], names: &[&str]) {
        let (start, end, stack) = (at(start), at(end), Some(stack(names)));
        self.items.push(Item::Block(
            Block {
                thread,
                start: Time(start),
                end: Time(end),
                waker: None,
                holder: None,
                cut: Cut::default(),
                stack,
            }
            .into(),
        ));
    }

    pub fn end(mut self, time: u64) -> Self {
        self.items.push(Item::End(
            End {
                time: Time(at(time)),
                ..End::default()
            }
            .into(),
        ));
        self
    }

    pub fn summary(&self, options: Options) -> Snapshot {
        let mut summary = Summary::new(options);
        self.items.iter().for_each(|item| summary.add(item));
        summary.finish()
    }

    pub fn file(&self) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        let mut writer = Writer::new(file.as_file());
        for (index, item) in (0..).zip(&self.items) {
            writer.item(item.clone()).unwrap();
            // Many chunks and several segments.
            writer.progress(Time(at(index * 20))).unwrap();
        }
        file
    }
}

/// One second of a game. It draws for 75 ms and, through a helper thread, uploads for 25 ms.
pub fn game(name: &str) -> Scene {
    let mut scene = Scene::new(name);
    scene.job(OTHER, 0, [5, 6, 40], &[]);
    let draw = scene.job(GAME, 0, [10, 40, 115], &["main", "draw", "sys_ioctl"]);
    draw.behind = Some(JobRef {
        id: JobId(1),
        pid: Some(OTHER.pid),
    });
    // This job comes before its submission.
    let mut upload = scene.bare_job(HELPER, 1, [100, 120, 145]);
    (upload.ready, upload.depends_on) = (
        Some(Time(at(115))),
        Some(JobRef {
            id: JobId(2),
            pid: Some(GAME.pid),
        }),
    );
    scene.items.push(Item::Job(upload.clone().into()));
    scene.submission(
        &upload,
        Some(stack(&["worker", "sys_ioctl"])),
        Some(stack(&["main", "upload", "sys_futex"])),
    );
    scene.wait(GAME, [105, 146], &["main", "finish"]);
    scene.block(GAME, [150, 200], &["main", "nap"]);
    scene.switch(0, 200, GAME.tid.0);
    scene.samples(GAME, 200..260, &["main", "walk", "walk", "step"]);
    scene.samples(GAME, 260..290, &["main", "walk"]);
    scene.samples(GAME, 290..300, &["main", "?"]);
    scene.switch(0, 300, 0);
    scene.end(1000)
}
