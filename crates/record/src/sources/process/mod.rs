//! Processes, threads and executable mappings: what every other source's events are read against.

mod mappings;
pub mod snapshot;

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::Sender;

use anyhow::Result;
use gputrace_ebpf::config::TaskLayout;
use gputrace_ebpf::program::Program;

use super::{Hooks, Probe, Probed, Role, Running, Source, Start};
use crate::kernel::{Hook, Types, Unavailable, perf};
use crate::pipeline::{PerfRings, Worker};

pub const SOURCE: Source = Source {
    name: "process",
    summary: "fork, exec, exit, thread names and executable mappings",
    role: Role::Required,
    max_arguments: 0,
    probe,
};

/// PROC_PID_INIT_INO in include/linux/proc_ns.h.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

struct Processes {
    hooks: Hooks,
    system_wide: bool,
    mappings: Option<Worker<()>>,
    rings: Option<Sender<(u32, perf::Ring)>>,
}

fn probe(probe: &mut Probe) -> Probed {
    let (kernel, mut hooks) = (probe.kernel, Hooks::default());
    hooks.tracepoint(
        kernel,
        Program::Fork,
        "sched_process_fork",
        &["task_struct", "task_struct"],
    )?;
    hooks.tracepoint(kernel, Program::Exec, "sched_process_exec", &[])?;
    hooks.tracepoint(
        kernel,
        Program::Rename,
        "task_rename",
        &["task_struct", "char"],
    )?;
    hooks.tracepoint(kernel, Program::Exit, "sched_process_exit", &[])?;
    hooks.tracepoint(
        kernel,
        Program::Free,
        "sched_process_free",
        &["task_struct"],
    )?;

    // A kernel for one CPU has none.
    if kernel.has_tracepoint("cpuhp_exit") {
        hooks.tracepoint(kernel, Program::HotplugStep, "cpuhp_exit", &[])?;
    }

    let namespace = std::fs::metadata("/proc/self/ns/pid").map_err(|error| {
        Unavailable::new(
            format!("cannot read /proc/self/ns/pid: {error}"),
            "mount /proc",
        )
    })?;
    let (config, settings) = (&mut *probe.config, probe.settings);
    config.pid_namespace = if namespace.ino() == INITIAL_PID_NAMESPACE {
        0
    } else {
        namespace.ino() as u32
    };
    config.task = task_layout(kernel.types())?;
    config.tracer_pid = std::process::id();
    config.system_wide = settings.system_wide.into();
    (config.call_graph, config.stack_copy) =
        (settings.call_graph.mode, settings.call_graph.copy_bytes);
    Ok(Box::new(Processes {
        hooks,
        system_wide: settings.system_wide,
        mappings: None,
        rings: None,
    }))
}

fn task_layout(types: Types) -> Result<TaskLayout, Unavailable> {
    Ok(TaskLayout {
        pid: types.field::<u32>("task_struct.pid")?,
        tgid: types.field::<u32>("task_struct.tgid")?,
        flags: types.field::<u32>("task_struct.flags")?,
        state: types.field::<u32>("task_struct.__state")?,
        prio: types.field::<i32>("task_struct.prio")?,
        cpu: types.field::<u32>("task_struct.thread_info.cpu")?,
        comm: types.start("task_struct.comm")?,
        exit_state: types.field::<u32>("task_struct.exit_state")?,
        group_leader: types.field::<u64>("task_struct.group_leader")?,
        real_parent: types.field::<u64>("task_struct.real_parent")?,
        signal: types.field::<u64>("task_struct.signal")?,
        mm: types.field::<u64>("task_struct.mm")?,
        fs_base: types.field::<u64>("task_struct.thread.fsbase")?,
        gs_base: types.field::<u64>("task_struct.thread.gsbase")?,
        tls_array: types.start("task_struct.thread.tls_array")?,
        thread_pid: types.field::<u64>("task_struct.thread_pid")?,
        signal_live: types.field::<u32>("signal_struct.live")?,
        mm_start_stack: types.field::<u64>("mm_struct.start_stack")?,
        mm_arg_start: types.field::<u64>("mm_struct.arg_start")?,
        mm_arg_end: types.field::<u64>("mm_struct.arg_end")?,
        pid_level: types.field::<u32>("pid.level")?,
        pid_numbers: types.start("pid.numbers")?,
        upid_size: types.size("upid")?,
        upid_nr: types.field::<u32>("upid.nr")?,
        upid_ns: types.field::<u64>("upid.ns")?,
        namespace_inode: types.field::<u32>("pid_namespace.ns.inum")?,
        ..TaskLayout::default()
    })
}

impl Running for Processes {
    fn hooks(&self) -> Vec<Hook> {
        self.hooks.hooks()
    }

    fn start(&mut self, start: &mut Start) -> Result<()> {
        self.hooks.start(start)?;
        let (sender, rings) = PerfRings::new();
        self.rings = Some(sender);
        for cpu in perf::online_cpus()? {
            self.cpu_online(start, cpu)?;
        }
        self.mappings = Some(mappings::watch(start, self.system_wide, rings)?);
        Ok(())
    }

    fn cpu_online(&mut self, _: &mut Start, cpu: u32) -> Result<()> {
        if let Some(rings) = &self.rings {
            rings.send((cpu, mappings::open(cpu)?))?;
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.mappings = None;
    }
}
