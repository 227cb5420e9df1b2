//! The rows of one profiled process, joined by their ids.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gputrace_trace::{Device, Pid, Text, ThreadId, Tid, Time};
use rustc_hash::FxHashMap;

use super::rows::{Agent, AgentId, Call, Row, Work};

/// The kind of file that a run came from.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    Tables,
    Json,
    #[cfg_attr(not(unix), expect(dead_code, reason = "its reader needs SQLite"))]
    Database,
    Pytorch,
}

#[derive(Default)]
pub struct Run {
    pub form: Form,
    /// For CSV files it is from their names, which begin with it by default.
    pub named_pid: Option<Pid>,
    pub host: Option<String>,
    pub agents: Vec<Agent>,
    pub works: Vec<Work>,
    /// By start, once linked.
    pub calls: Vec<Call>,
    /// Each process's name, with 0 as its `tid`, and then its threads'.
    pub names: Vec<(ThreadId, Text)>,
    /// What PyTorch says of the process, and of the GPUs by their numbers.
    pub rank: Option<i64>,
    pub gpu_names: BTreeMap<u32, String>,
    /// What the file holds and the trace would, if it could be read.
    pub notes: Vec<String>,
    /// The kinds of records in the file that a trace has no place for.
    pub unused: Vec<&'static str>,
    counted: FxHashMap<DispatchKey, (Work, Vec<(Text, f64)>)>,
}

/// More than the dispatch's id, so that files of different runs do not join by chance.
type DispatchKey = (u64, Tid, Text);

fn key(work: &Work) -> DispatchKey {
    (work.dispatch, work.thread.tid, work.name.clone())
}

impl Run {
    pub fn new(form: Form, pid: Pid) -> Self {
        Self {
            form,
            named_pid: Some(pid),
            ..Self::default()
        }
    }

    pub fn add(&mut self, row: Row) {
        match row {
            Row::Agent(agent) => self.agents.push(agent),
            Row::Work(work) => self.works.push(work),
            Row::Call(call) => {
                let order = self.calls.len() as u32;
                self.calls.push(Call { order, ..call });
            }
            Row::Count(work, name, value) => self.count(work, [(name, value)]),
        }
    }

    /// Adds counters to a dispatch, which may have a row of its own as well.
    pub fn count(&mut self, work: Work, counters: impl IntoIterator<Item = (Text, f64)>) {
        let counted = self.counted.entry(key(&work)).or_insert((work, Vec::new()));
        counted.1.extend(counters);
    }

    pub fn rows(&self) -> usize {
        self.agents.len() + self.works.len() + self.calls.len() + self.counted.len()
    }

    /// Gives each dispatch its counters, its launch and its process.
    pub fn link(&mut self) {
        for work in &mut self.works {
            if let Some((counted, counters)) = self.counted.remove(&key(work)) {
                (work.counters, work.thread) = (counters.into(), counted.thread);
            }
        }
        let alone = self.counted.drain().map(|(_, (work, counters))| Work {
            counters: counters.into(),
            ..work
        });
        self.works.extend(alone);
        // A stable sort would need half as much memory again.
        self.works.sort_unstable_by(|a, b| {
            let order = |work: &Work| (work.start(), work.dispatch, work.correlation, work.thread);
            order(a).cmp(&order(b)).then_with(|| a.name.cmp(&b.name))
        });
        self.calls.sort_unstable_by_key(|call| {
            (
                call.time.start,
                Reverse(call.time.end),
                call.correlation,
                call.order,
            )
        });
        self.find_launches();
        self.find_processes();
    }

    pub fn find_launches(&mut self) {
        self.works.iter_mut().for_each(|work| work.launch = None);
        let launches = (0..).zip(&self.calls).filter(|(_, call)| call.can_launch);
        let mut launches: Vec<u32> = launches.map(|(position, _)| position).collect();
        let call = |position: u32| &self.calls[position as usize];
        launches.sort_unstable_by_key(|&position| (call(position).correlation, position));
        for work in self.works.iter_mut().filter(|work| work.correlation != 0) {
            let Some(start) = work.start() else { continue };
            // Kineto converts the GPU's clock, and can put a kernel a little before its launch.
            let latest = if self.form == Form::Pytorch {
                Time::MAX
            } else {
                start
            };
            let before = launches.partition_point(|&position| {
                (call(position).correlation, call(position).time.start)
                    <= (work.correlation, latest)
            });
            let Some(&position) = launches[..before].last() else {
                continue;
            };
            let call = call(position);
            if call.correlation == work.correlation
                && [Tid::NONE, call.thread.tid].contains(&work.thread.tid)
            {
                (work.launch, work.thread) = (Some(position), call.thread);
            }
        }
    }

    pub fn launch(&self, work: &Work) -> Option<&Call> {
        work.launch.map(|position| &self.calls[position as usize])
    }

    /// From the first row's start to the last one's end.
    pub fn time(&self) -> Option<Range<Time>> {
        let works = self.works.iter().filter_map(|work| work.time.clone());
        let times = works.chain(self.calls.iter().map(|call| call.time.clone()));
        times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// Moves the rows to another clock.
    pub fn shift(&mut self, ns: i64) {
        let works = self.works.iter_mut().filter_map(|work| work.time.as_mut());
        for time in works.chain(self.calls.iter_mut().map(|call| &mut call.time)) {
            *time = time.start.shifted(ns)..time.end.shifted(ns);
        }
    }

    /// What two files of one run have in common, once linked: its first kernel, or else its first call.
    pub fn fingerprint(&self) -> Option<(Option<i64>, Time, Time, Tid)> {
        let is_kernel = |work: &&Work| work.kind == gputrace_trace::WorkKind::Kernel;
        let mut kernels = self.works.iter().filter(is_kernel);
        let kernel = kernels.find_map(|work| Some((work.time.clone()?, work.thread)));
        let call = || {
            self.calls
                .first()
                .map(|call| (call.time.clone(), call.thread))
        };
        let (time, thread) = kernel.or_else(call)?;
        Some((self.rank, time.start, time.end, thread.tid))
    }

    /// The table of kernels names only the thread, and that of copies not even that.
    fn find_processes(&mut self) {
        let pids: FxHashMap<Tid, Pid> = (self.threads().filter(|thread| thread.pid != Pid::NONE))
            .map(|thread| (thread.tid, thread.pid))
            .collect();
        let first = pids.values().next().copied();
        let only = first.filter(|first| pids.values().all(|pid| pid == first));
        for thread in self.works.iter_mut().map(|work| &mut work.thread) {
            if thread.pid == Pid::NONE {
                let known = pids.get(&thread.tid).copied().or(only).or(self.named_pid);
                thread.pid = known.unwrap_or(thread.tid.as_pid());
            }
        }
    }

    /// With repeats.
    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        let works = self.works.iter().map(|work| work.thread);
        works.chain(self.calls.iter().map(|call| call.thread))
    }

    pub fn rename_threads(&mut self, rename: impl Fn(ThreadId) -> ThreadId) {
        let works = self.works.iter_mut().map(|work| &mut work.thread);
        let works = works.chain(self.names.iter_mut().map(|name| &mut name.0));
        for thread in works.chain(self.calls.iter_mut().map(|call| &mut call.thread)) {
            *thread = rename(*thread);
        }
    }

    pub fn device(&self, id: AgentId) -> Option<Arc<Device>> {
        if let (Form::Pytorch, AgentId::Gpu(number)) = (self.form, id) {
            return Some(self.pytorch_device(number));
        }
        let mut gpus = self.agents.iter().filter(|agent| agent.device.is_some());
        let agent = match id {
            // The logical number is rocprofv3's default.
            AgentId::Node(node) => (gpus.clone().find(|agent| agent.logical_node == node))
                .or_else(|| gpus.find(|agent| agent.node == node)),
            AgentId::Gpu(index) => gpus.nth(index as usize),
            AgentId::Cpu => None,
        };
        agent?.device.clone()
    }

    /// PyTorch knows only a GPU's number, which is the same for GPUs on other hosts or in other
    /// containers. The rank keeps those apart.
    fn pytorch_device(&self, number: u32) -> Arc<Device> {
        // On ROCm, events give a KFD node and the list of GPUs a HIP ordinal.
        let name = (self.gpu_names.get(&number)).or(self.gpu_names.values().next());
        let name = name.map_or("GPU", |name| name);
        let is = |brands: &[&str]| brands.iter().any(|brand| name.contains(brand));
        let driver = if is(&["AMD", "Radeon", "Instinct"]) {
            super::DRIVER
        } else if is(&["NVIDIA", "Tesla", "GeForce", "Quadro", "A100"]) {
            "nvidia"
        } else {
            "unknown driver"
        };
        Arc::new(Device {
            bus_id: match self.rank {
                Some(rank) => format!("{number} of rank {rank}"),
                None => number.to_string(),
            },
            name: name.into(),
            driver: driver.into(),
        })
    }
}

/// Moves the ids of a run out of the way of other processes': 238 becomes 10000238, 20000238 and so
/// on, skipping the range that a recording gives to processes outside its namespace.
pub fn set_apart(thread: ThreadId, run: usize) -> ThreadId {
    const STEP: u32 = 10_000_000;
    let step = match (run % 200) as u32 {
        run @ ..9 => run + 1,
        run => run + 2,
    };
    let shift = |id| if id == 0 { 0 } else { id % STEP + step * STEP };
    ThreadId {
        pid: Pid(shift(thread.pid.0)),
        tid: Tid(shift(thread.tid.0)),
    }
}
