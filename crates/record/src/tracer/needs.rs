//! The capabilities that a running recording still needs. `docs/limits.md` lists them.

use caps::Capability::{self, *};
use gputrace_ebpf::config::call_graph;

use super::Tracer;
use crate::kernel::privileges;
use crate::sources::Role;

impl Tracer {
    pub fn capabilities(&self) -> Vec<Capability> {
        let prepared = &self.prepared;
        // Programs, perf rings and kernel symbols for a CPU or a GPU that comes later.
        let mut needed = vec![CAP_BPF, CAP_PERFMON, CAP_IPC_LOCK, CAP_SYSLOG];
        // A thread in the background must be able to come back.
        needed.push(CAP_SYS_NICE);
        // Other users' folders in /proc, and the files that they map.
        needed.extend([CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH]);
        if prepared.sample_hz > 0 || prepared.settings.call_graph.mode != call_graph::NONE {
            // Mapped files are opened through map_files, and symbol files with their user's rights.
            needed.extend([CAP_CHECKPOINT_RESTORE, CAP_SETUID, CAP_SETGID]);
        }
        let awaits_driver = (prepared.running.iter()).all(|(source, _)| source.role != Role::Jobs);
        // Probes take perf events on older kernels, and on any once a main thread has exited.
        let probes = prepared.programs.has_user_probes();
        if probes || awaits_driver || privileges::is_perf_restricted() {
            needed.push(CAP_SYS_ADMIN);
        }
        needed
    }
}
