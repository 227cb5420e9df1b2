//! Steps as frames, in a profiler's trace and in a recording.

use std::ops::Range;

use gputrace_trace::{Category, Imported, Key, Nanos, Pid, SourceName, Tid, Time, WorkKind};

use super::*;
use crate::compute::steps::Steps;
use crate::summary::{self, Summary};

const BACKWARD: ThreadId = ThreadId {
    pid: Pid(10),
    tid: Tid(11),
};

fn scope(thread: ThreadId, name: &str, time: Range<u64>) -> Item {
    let (category, group) = match name {
        _ if name.starts_with("hip") => (Category::Api, "hip"),
        _ if name.starts_with("a") => (Category::Scope, "operator"),
        _ if name.ends_with('>') || name.contains("): ") || name == "Python GC" => {
            (Category::Function, "python")
        }
        _ => (Category::Scope, "annotation"),
    };
    let mut span = Span::new(
        Owner::Thread(thread),
        category,
        name,
        Time(time.start)..Time(time.end),
    );
    span.set_text(Key::Group, group);
    span.into()
}

/// What PyTorch's profiler leaves of a job.
struct Training(Replay);

impl Training {
    fn new(sources: &[SourceName]) -> Self {
        let mut replay = Replay::default();
        replay.items.push(Item::Session(Box::new(Session {
            sources: sources.into(),
            sample_hz: 1000 * u64::from(sources.contains(&SourceName::Sched)),
            ..Session::default()
        })));
        Self(replay)
    }

    /// The calls are open for the next `ms`, the outermost first.
    fn calls(&mut self, thread: ThreadId, ms: u64, names: &[&str]) {
        let time = self.0.now..self.0.now + ms * MS;
        self.0.now = time.end;
        (self.0.items).extend(
            names
                .iter()
                .rev()
                .map(|name| scope(thread, name, time.clone())),
        );
    }

    /// It is launched now, and runs for `ms`.
    fn kernel(&mut self, name: &str, ms: u64) {
        let job = Job {
            name: name.into(),
            imported: Some(Box::new(Imported {
                kind: WorkKind::Kernel,
                thread: Some(GAME),
                arguments: Vec::new(),
            })),
            ..self.0.job(GAME.pid.0, "queue 0", (0, ms))
        };
        self.0.items.push(Item::Job(Box::new(job)));
    }

    /// A call that lasts as long as the kernel.
    fn wait(&mut self, call: &str, kernel: &str, ms: u64) {
        self.kernel(kernel, ms);
        self.calls(GAME, ms, &[call]);
    }

    fn step(&mut self, scale: u64, odd: impl FnOnce(&mut Self)) {
        let start = self.0.now;
        self.calls(GAME, 2 * scale, &LOADING);
        self.calls(GAME, 3 * scale, &["train.py(20): forward", "aten::mm"]);
        self.wait("hipStreamSynchronize", "gemm", 5 * scale);
        odd(self);
        self.0
            .items
            .push(scope(GAME, "ProfilerStep#7", start..self.0.now));
        self.0
            .items
            .push(Item::Complete(Complete::until(Time(self.0.now))));
    }

    /// Usual steps take `scale` times 10 ms.
    fn of(count: u64, slow: u64, scale: u64, odd: impl Fn(&mut Self)) -> Vec<Item> {
        let mut job = Self::new(&[SourceName::Pytorch]);
        for step in 0..count {
            job.step(scale, |job| {
                if step == slow {
                    odd(job);
                }
            });
        }
        job.0.now += 1000 * scale * MS;
        job.0
            .items
            .push(scope(GAME, "train.py(1): <module>", 0..job.0.now));
        job.finish(None)
    }

    fn finish(mut self, glob: Option<&str>) -> Vec<Item> {
        self.0.items.push(Item::End(Box::new(End {
            time: Time(self.0.now),
            ..End::default()
        })));
        let mut steps = Steps::new(glob.map(|glob| Steps::pattern(glob).unwrap()));
        self.0
            .items
            .into_iter()
            .flat_map(|item| steps.adapt(item))
            .collect()
    }
}

const LOADING: [&str; 3] = [
    "torch/utils/data/dataloader.py(720): __next__",
    "data.py(9): __getitem__",
    "<built-in function read>",
];

/// Without the list of scopes that grew.
fn said(items: &[Item], options: Options) -> Vec<(Cause, String)> {
    let words = |mut frame: Explanation| {
        frame.scopes.clear();
        (frame.verdict.as_ref().unwrap().cause, frame.sentence())
    };
    explain(items, options).into_iter().map(words).collect()
}

#[test]
fn a_slow_step_is_explained_from_scopes_and_kernels() {
    type Odd = fn(&mut Training);
    let cases: [(Odd, Cause, &str); 8] = [
        (
            |job| job.calls(GAME, 50, &LOADING),
            Cause::CpuSide,
            "loading data in __getitem__ (data.py:9) > <built-in function read>",
        ),
        (
            |job| job.calls(GAME, 50, &["log.py(4): flush", "Python GC"]),
            Cause::CpuSide,
            "collecting garbage in flush (log.py:4) > Python GC",
        ),
        (
            |job| job.calls(GAME, 50, &[]),
            Cause::CpuSide,
            "in code outside any scope",
        ),
        (
            |job| {
                job.calls(
                    BACKWARD,
                    50,
                    &[
                        "autograd::engine::evaluate_function: MmBackward0",
                        "hipMalloc",
                    ],
                )
            },
            Cause::CpuSide,
            "allocating or freeing GPU memory in hipMalloc",
        ),
        (
            |job| job.wait("hipDeviceSynchronize", "void sort<int>(int*)", 50),
            Cause::Gpu,
            "on the GPU, above all in void sort<…> from draw",
        ),
        (
            |job| job.wait("hipLaunchKernel", "scan", 50),
            Cause::Gpu,
            "on the GPU, above all in scan from draw",
        ),
        (
            |job| job.wait("hipMemcpyWithStream", "ncclDevKernel", 50),
            Cause::Collective,
            "waiting for the collective ncclDevKernel from draw",
        ),
        // The kernel only runs meanwhile.
        (
            |job| job.wait("log.py(4): flush", "scan", 50),
            Cause::CpuSide,
            "in flush (log.py:4)",
        ),
    ];
    for (odd, cause, story) in cases {
        let sentence = format!("Frame 10 took 60.0 ms (usually 10.0): 50.0 ms {story}.");
        assert_eq!(
            said(&Training::of(20, 10, 1, odd), Options::default()),
            [(cause, sentence)]
        );
    }
}

#[test]
fn a_slow_step_is_found_at_any_place_among_few_or_long_ones() {
    for (count, scale) in [(3, 1), (5, 1), (5, 2000), (40, 2000)] {
        for slow in [0, count / 2, count - 1] {
            let items = Training::of(count, slow, scale, |job| {
                job.calls(GAME, 6 * scale, &["log.py(4): flush"])
            });
            let [took, usual, lost] =
                [16, 10, 6].map(|ms| gputrace_trace::units::milliseconds(Nanos(ms * scale * MS)));
            let sentence = format!(
                "Frame {slow} took {took} ms (usually {usual}): {lost} ms in flush (log.py:4)."
            );
            assert_eq!(
                said(&items, Options::default()),
                [(Cause::CpuSide, sentence)]
            );
        }
    }
}

#[test]
fn only_a_step_that_never_ends_is_a_freeze() {
    let recording = |hangs: bool| {
        let mut job = Training::new(&[SourceName::Sched]);
        job.0.switch(GAME.tid.0);
        for _ in 0..5 {
            job.0.run(10, "main train");
            job.0
                .items
                .push(scope(GAME, "step", job.0.now - 10 * MS..job.0.now));
        }
        job.0.block(3000, "main save k:vfs_write");
        let mut open = Span::new(
            Owner::Thread(GAME),
            Category::Scope,
            "step",
            Time(50 * MS)..Time(job.0.now),
        );
        open.set_cut(true);
        job.0.items.extend(hangs.then(|| open.into()));
        let options = Options {
            steps: true,
            ..Options::default()
        };
        said(&job.finish(Some("step")), options)
    };
    assert_eq!(recording(false), []);
    let sentence =
        "Frame 5 froze for 3000.0 ms or more (usually 10.0): 2990.0 ms waiting to write in save.";
    assert_eq!(recording(true), [(Cause::Io, sentence.into())]);
}

fn summarise(items: &[Item]) -> summary::Snapshot {
    let mut summary = Summary::new(summary::Options::default());
    items.iter().for_each(|item| summary.add(item));
    summary.finish()
}

#[test]
fn steps_are_bound_by_the_side_that_has_most_of_their_time() {
    for scale in [1, 2000] {
        for (call, bound) in [
            ("hipDeviceSynchronize", Bound::Gpu),
            ("log.py(4): flush", Bound::Cpu),
        ] {
            let mut job = Training::new(&[SourceName::Pytorch]);
            (0..5).for_each(|_| job.step(scale, |job| job.wait(call, "scan", 3 * scale)));
            let frames = summarise(&job.finish(None))
                .processes
                .remove(0)
                .frames
                .unwrap();
            assert_eq!(frames.bound_percent.unwrap()[&bound], 100.0);
        }
    }
}

#[test]
fn an_idle_gap_in_a_recording_is_walked() {
    let mut job = Training::new(&[SourceName::Sched, SourceName::Rocprof]);
    job.0.switch(GAME.tid.0);
    job.kernel("gemm", 5);
    job.0.run(5, "main train");
    job.0
        .block(40, "main _MapDatasetFetcher.fetch read_sample k:vfs_read");
    job.kernel("gemm", 5);
    job.0.run(5, "main train");
    job.0.run(20, "main train gc_collect_main");
    job.kernel("gemm", 5);
    job.0.run(5, "main train");
    let gaps = summarise(&job.finish(None)).idle_gaps;
    let found = gaps.iter().map(|gap| {
        (
            gap.cause.unwrap(),
            gap.activity.as_deref().unwrap(),
            gap.explanation.as_deref().unwrap(),
        )
    });
    assert_eq!(
        Vec::from_iter(found),
        [
            (
                Cause::Io,
                "loading-data",
                "40.0 ms waiting to read while loading data in read_sample"
            ),
            (
                Cause::Cpu,
                "garbage-collection",
                "20.0 ms collecting garbage in gc_collect_main"
            ),
        ]
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn stacks_of_scopes_are_those_open_in_each_nanosecond(times in prop::collection::btree_map(0..100u64, 0..40u64, 0..12)) {
        let names = Vec::from_iter(times.keys().map(|start| gputrace_trace::Text::from((start % 3).to_string())));
        let scopes = Vec::from_iter(times.iter().zip(&names).map(|((&start, ns), name)| nesting::Scope {
            time: Time(start)..Time(start + ns),
            category: &Category::Scope,
            group: "",
            name,
        }));
        let pieces = [10..50, 60..120];
        let mut expected = BTreeMap::new();
        for time in pieces.iter().cloned().flatten() {
            let open = scopes.iter().filter(|scope| scope.time.contains(&Time(time)));
            *expected.entry(String::from_iter(open.map(|scope| &**scope.name))).or_insert(0) += 1;
        }
        let text = |stack: Stack| String::from_iter(stack.frames().iter().map(|frame| frame.name())).replace(nesting::OUTSIDE, "");
        let found = nesting::stacks(scopes, &pieces.map(|piece| Time(piece.start)..Time(piece.end))).into_iter().map(|(stack, ns)| (text(stack), ns.0));
        prop_assert_eq!(BTreeMap::from_iter(found), expected);
    }
}
