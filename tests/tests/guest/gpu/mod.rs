//! GPU jobs, waits and their causes, from real drivers on mock hardware.
//! Each kernel boots once, and its tests share the traces.

mod causes;
mod ftrace;
mod jobs;
mod virtio;

use std::collections::HashMap;
use std::sync::LazyLock;

use gputrace_tests::{
    Gpu, Guest, Kernel, Outcome, compile, gpu_program, gputrace, query_clean, quote,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A job's finished fence: context and seqno.
type Fence = (u64, u64);

/// A row of the workload's record, with the mock's times in it.
#[derive(Debug, Deserialize)]
struct TrueJob {
    pid: u32,
    tid: u32,
    engine: String,
    context: u64,
    seqno: u64,
    submitted_ns: i64,
    start_ns: i64,
    end_ns: i64,
}

impl TrueJob {
    fn fence(&self) -> Fence {
        (self.context, self.seqno)
    }
}

/// A job as the trace processor shows it.
#[derive(Debug, Deserialize)]
struct Job {
    id: u64,
    context: u64,
    seqno: u64,
    start: i64,
    end: i64,
    device: String,
    engine: String,
    pid: Option<u32>,
    tid: Option<u32>,
    cut: Option<u8>,
    internal: Option<u8>,
    shared_end: Option<u8>,
    submitted: Option<i64>,
    ready: Option<i64>,
    depends_on: Option<u64>,
    behind_pid: Option<u32>,
    /// The thread on which the flow to it starts, and the stacks there.
    flow_tid: Option<u32>,
    stack: Option<String>,
}

const JOBS: &str = "
    select extract_arg(job.arg_set_id, 'debug.job') as id,
        extract_arg(job.arg_set_id, 'debug.context') as context,
        extract_arg(job.arg_set_id, 'debug.seqno') as seqno,
        job.ts as start, job.ts + job.dur as end, device.name as device, engine.name as engine,
        extract_arg(job.arg_set_id, 'debug.pid') as pid,
        extract_arg(job.arg_set_id, 'debug.tid') as tid,
        extract_arg(job.arg_set_id, 'debug.cut') as cut,
        extract_arg(job.arg_set_id, 'debug.internal') as internal,
        extract_arg(job.arg_set_id, 'debug.shared_end') as shared_end,
        extract_arg(job.arg_set_id, 'debug.submitted_ns') as submitted,
        extract_arg(job.arg_set_id, 'debug.ready_ns') as ready,
        extract_arg(job.arg_set_id, 'debug.depends_on') as depends_on,
        extract_arg(job.arg_set_id, 'debug.behind_pid') as behind_pid,
        thread.tid as flow_tid, extract_arg(submit.arg_set_id, 'debug.stack') as stack
    from slice job
    join track engine on engine.id = job.track_id
    join track device on device.id = engine.parent_id
    left join flow on flow.slice_in = job.id
        and flow.slice_out in (select id from slice where category = 'gpu.submit')
    left join slice submit on submit.id = flow.slice_out
    left join thread_track on thread_track.id = submit.track_id
    left join thread using (utid)
    where job.category = 'gpu.job'";

#[derive(Debug, Deserialize)]
struct Wait {
    tid: u32,
    start: i64,
    end: i64,
    job: Option<u64>,
    /// The job from which a flow comes.
    flow_job: Option<u64>,
    stack: Option<String>,
}

const WAITS: &str = "
    select tid, wait.ts as start, wait.ts + wait.dur as end,
        extract_arg(wait.arg_set_id, 'debug.job') as job,
        extract_arg(job.arg_set_id, 'debug.job') as flow_job,
        extract_arg(wait.arg_set_id, 'debug.stack') as stack
    from slice wait
    join thread_track on thread_track.id = wait.track_id
    join thread using (utid)
    left join slice wake on wake.parent_id = wait.id and wake.category = 'gpu.wake'
    left join flow on flow.slice_in = ifnull(wake.id, wait.id)
    left join slice job on job.id = flow.slice_out and job.category = 'gpu.job'
    where wait.category = 'gpu.wait'";

struct Trace {
    jobs: HashMap<Fence, Job>,
    waits: Vec<Wait>,
    start: i64,
    end: i64,
}

impl Trace {
    /// Fails unless the trace is clean, lost no job and has none twice.
    fn load(outcome: &Outcome, name: &str) -> Self {
        let span = "select min(int_value), max(int_value) from metadata
                    where name in ('cr-gputrace_start', 'cr-gputrace_end')";
        let lost = "select count(*) from slice where category = 'loss' and name = 'lost jobs'";
        let tables = query_clean(outcome.path(name), &[JOBS, WAITS, span, lost]).unwrap();
        assert_eq!(tables[3].scalar::<u64>(), 0);
        let rows = tables[0].rows::<Job>().into_iter();
        let jobs: HashMap<_, _> = rows.map(|job| ((job.context, job.seqno), job)).collect();
        assert_eq!(jobs.len(), tables[0].len(), "a job appears twice");
        let (start, end) = tables[2].row();
        Self {
            jobs,
            waits: tables[1].rows(),
            start,
            end,
        }
    }

    #[track_caller]
    fn job(&self, truth: &TrueJob) -> &Job {
        self.jobs
            .get(&truth.fence())
            .unwrap_or_else(|| panic!("the trace lacks {truth:?}"))
    }
}

fn record<T: DeserializeOwned>(outcome: &Outcome, name: &str) -> Vec<T> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(b'\t')
        .from_path(outcome.path(name));
    let rows = reader
        .unwrap()
        .deserialize()
        .collect::<Result<Vec<T>, _>>()
        .unwrap();
    assert!(!rows.is_empty(), "{name} is empty");
    rows
}

struct Boot {
    kernel: Kernel,
    /// As `scenarios.sh` and its files name them.
    drivers: &'static [&'static str],
    outcome: Outcome,
    /// Of everything in `scenarios.sh` but the cut.
    trace: Trace,
}

impl Boot {
    fn new(kernel: Kernel, gpus: &[Gpu], drivers: &'static [&'static str]) -> Self {
        let program = |name| quote(gpu_program(name));
        let script = format!(
            "GPUTRACE={} LOAD={} CALLERS={} HOST_WAITS={} VULKAN={} bash tests/tests/guest/gpu/scenarios.sh {}",
            quote(gputrace()),
            program("gpu-load"),
            program("two-callers"),
            program("host-waits"),
            quote(compile(
                "vulkan-frames",
                &["gpu/programs/vulkan-frames.c"],
                &["-lvulkan"]
            )),
            drivers.join(" "),
        );
        let guest = Guest::new(kernel).name(&format!("gpu-{kernel}"));
        let outcome = gpus
            .iter()
            .copied()
            .fold(guest, Guest::gpu)
            .run(script)
            .unwrap();
        Self {
            kernel,
            drivers,
            trace: Trace::load(&outcome, "all.pftrace"),
            outcome,
        }
    }

    fn truth(&self, driver: &str, scenario: &str) -> Vec<TrueJob> {
        record(&self.outcome, &format!("{driver}-{scenario}.tsv"))
    }
}

static BOOTS: LazyLock<[Boot; 3]> = LazyLock::new(|| {
    use Gpu::{MockAmdgpu, MockI915, MockScheduler};
    [
        Boot::new(Kernel::V6_1, &[MockAmdgpu, MockI915], &["amdgpu", "i915"]),
        Boot::new(
            Kernel::V6_12,
            &[MockAmdgpu, MockI915, MockAmdgpu],
            &["amdgpu", "i915"],
        ),
        Boot::new(
            Kernel::V7,
            &[MockAmdgpu, MockScheduler],
            &["amdgpu", "mock_scheduler"],
        ),
    ]
});

/// Every driver on every kernel, with a label for messages.
fn each_driver() -> impl Iterator<Item = (&'static Boot, &'static str, String)> {
    BOOTS.iter().flat_map(|boot| {
        boot.drivers
            .iter()
            .map(move |&driver| (boot, driver, format!("{driver} on {}", boot.kernel)))
    })
}
