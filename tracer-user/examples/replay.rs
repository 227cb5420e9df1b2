//! Plays a made-up machine's records through the pipeline of `record`, from ring bytes to a
//! compressed trace, as fast as it takes them. `cargo xtask bench` times this.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::{Zeroable, bytes_of, cast_slice};
use clap::Parser;
use gputrace_analysis::why::Explaining;
use gputrace_correlate::Setup;
use gputrace_ebpf::config::call_graph;
use gputrace_ebpf::record::{Header, SchedRecord, StackRecord, TaskRecord, kind};
use gputrace_record::event::Event;
use gputrace_record::pipeline::{Feed, Pipeline};
use gputrace_stacks::{Backing, Mapping};
use gputrace_trace::perfetto::Writer;
use gputrace_trace::text::kernel_buffer;
use gputrace_trace::{End, Module, Pid, Session, Tid, Time};

const START: u64 = 1_000_000_000;
/// As often as the rings are drained.
const TICK_NS: u64 = 50_000_000;
const SAMPLE_NS: u64 = 1_000_000;
const FIRST_TID: u32 = 1000;
const THREADS_PER_PROCESS: u32 = 10;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Parser)]
struct Machine {
    #[arg(long)]
    cpus: u16,
    /// Switches and wake-ups in all
    #[arg(long)]
    events: u64,
    /// Switches and wake-ups a second
    #[arg(long, default_value_t = 2_000_000)]
    rate: u64,
    #[arg(long, default_value_t = 1024)]
    threads: u32,
    /// With this many distinct stacks, each CPU is also sampled at 1 kHz
    #[arg(long, default_value_t = 0)]
    stacks: u64,
    #[arg(long)]
    output: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct Cpu {
    time: u64,
    running: u32,
    random: u64,
}

impl Cpu {
    fn below(&mut self, limit: u64) -> u64 {
        self.random = (self.random.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        ((self.random >> 32) * limit) >> 32
    }

    fn header(&self, cpu: u16, kind: u8) -> Header {
        Header {
            time: Time(self.time),
            kind,
            flags: 0,
            cpu,
            tid: Tid(self.running),
        }
    }
}

fn process_of(tid: u32) -> u32 {
    tid - tid % THREADS_PER_PROCESS
}

impl Machine {
    fn names(&self) -> Vec<Event> {
        let named = |tid| TaskRecord {
            header: Header {
                time: Time(START),
                kind: kind::SEEN,
                tid,
                ..Header::zeroed()
            },
            pid: Pid(process_of(tid.0)),
            parent: Pid(1),
            thread_name: kernel_buffer(format!("worker {tid}").as_bytes()),
            process_name: kernel_buffer(b"server"),
        };
        let threads = FIRST_TID..FIRST_TID + self.threads;
        let module = Module::pseudo("server");
        let mapped = |pid| Mapping {
            time: Time(START),
            pid,
            range: 0..1 << 20,
            offset: 0,
            inode: Default::default(),
            path: Vec::new(),
            backing: Some(Backing::Unreadable(module.clone())),
        };
        let processes = threads.clone().step_by(THREADS_PER_PROCESS as usize);
        let names = threads.filter_map(|tid| Event::decode(bytes_of(&named(Tid(tid)))));
        names
            .chain(processes.map(|pid| Event::Mapping(mapped(Pid(pid)).into())))
            .collect()
    }

    /// At uneven times, the running thread wakes another of its CPU's and gives way to it.
    fn run(&self, index: u16, cpu: &mut Cpu, until: u64, events: &mut Vec<Event>) {
        let cpus = u64::from(self.cpus);
        let gap = 2_000_000_000 * cpus / self.rate;
        while cpu.time < until {
            let next = cpu.below(u64::from(self.threads) / cpus) * cpus + u64::from(index);
            let (subject, before) = (FIRST_TID + next as u32, cpu.time);
            for (kind, detail) in [(kind::WAKING, index), (kind::SWITCH, 1)] {
                cpu.time += 1 + cpu.below(gap);
                let record = SchedRecord {
                    header: cpu.header(index, kind),
                    subject: Tid(subject),
                    priority: 120,
                    detail,
                };
                events.push(Event::Sched(record));
            }
            cpu.running = subject;
            if self.stacks > 0 && before / SAMPLE_NS != cpu.time / SAMPLE_NS {
                events.extend(self.sample(index, cpu));
            }
        }
    }

    /// Sixteen frames, of which the last four tell the stacks apart.
    fn sample(&self, index: u16, cpu: &mut Cpu) -> Option<Event> {
        let which = cpu.below(self.stacks);
        let frames: [u64; 16] =
            std::array::from_fn(|depth| 0x1000 * (1 + depth as u64) + (which >> (4 * depth)) % 16);
        let record = StackRecord {
            header: cpu.header(index, kind::SAMPLE),
            pid: Pid(process_of(cpu.running)),
            ip: frames[0],
            user_bytes: size_of_val(&frames) as u32,
            ..StackRecord::zeroed()
        };
        Event::decode(&[bytes_of(&record), cast_slice(&frames)].concat())
    }

    fn play(&self, feed: &Feed) {
        let producer = feed.producer();
        producer.send(self.names(), Some(Time::ZERO));
        let cpu = |index| Cpu {
            time: START,
            running: 0,
            random: u64::from(index),
        };
        let mut cpus: Vec<Cpu> = (0..self.cpus).map(cpu).collect();
        let (end, mut time) = (START + self.events * 1_000_000_000 / self.rate, START);
        while time < end {
            time = end.min(time + TICK_NS);
            let mut events = Vec::with_capacity((self.rate * TICK_NS / 900_000_000) as usize);
            (0..)
                .zip(&mut cpus)
                .for_each(|(index, cpu)| self.run(index, cpu, time, &mut events));
            while feed.queued_bytes() > 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
            producer.send(events, Some(Time(time)));
        }
        drop(producer);
        feed.finish(End {
            time: Time(end + SAMPLE_NS),
            ..End::default()
        });
    }
}

fn main() -> Result<()> {
    let machine = Machine::parse();
    let output: Box<dyn Write + Send> = match &machine.output {
        Some(path) => Box::new(std::fs::File::create(path)?),
        None => Box::new(std::io::sink()),
    };
    let setup = Setup {
        start: Time(START),
        sched: true,
        ..Setup::default()
    };
    let session = Session {
        start: Time(START),
        cpus: machine.cpus.into(),
        sources: vec!["sched".into()],
        sample_hz: 1000,
        ..Session::default()
    };
    let (feed, inbox) = Feed::new(std::time::Duration::ZERO);
    let sink = Box::new(Explaining::new(Writer::new(output)));
    let pipeline = Pipeline::new(
        feed.clone(),
        Default::default(),
        call_graph::FRAME_POINTERS,
        setup,
        sink,
    )?;
    let pipeline = std::thread::spawn(move || pipeline.run(session, inbox));
    machine.play(&feed);
    let stats = pipeline.join().expect("the pipeline panicked")?.stats;
    ensure!(
        stats["late_events"] + stats["unseen_switches"] == 0,
        "{stats:?}"
    );
    println!("allocations: {}", ALLOCATIONS.load(Relaxed));
    Ok(())
}
