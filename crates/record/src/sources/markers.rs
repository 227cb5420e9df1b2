//! What the target writes to ftrace's `trace_marker`.

use std::path::Path;

use gputrace_ebpf::config::MarkerLayout;
use gputrace_ebpf::program::Program;

use super::{Hooks, Probe, Probed, Role, Source};
use crate::kernel::Unavailable;

pub const SOURCE: Source = Source {
    name: "markers",
    summary: "the target's writes to trace_marker, in gpuvis's or atrace's syntax",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

const HANDLER: &str = "tracing_mark_write";

fn probe(probe: &mut Probe) -> Probed {
    if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        return Err(Unavailable::absent(
            "this kernel has no kprobes",
            "use a kernel built with CONFIG_KPROBE_EVENTS",
        ));
    }
    let mut hooks = Hooks::default();
    let types = hooks.function(
        probe.kernel,
        Program::MarkerWrite,
        "vfs_write",
        &["file", "char", "_"],
    )?;
    probe.config.marker = MarkerLayout {
        file_operations: types.field::<u64>("file.f_op")?,
        operations_write: types.field::<u64>("file_operations.write")?,
        ..MarkerLayout::default()
    };
    let handler = crate::kernel::address_of(HANDLER);
    probe.config.marker.write = handler.ok_or_else(|| {
        Unavailable::absent(
            format!("the kernel gives no address for {HANDLER}"),
            "it needs root or CAP_SYSLOG, kernel.kptr_restrict below 2, and CONFIG_TRACING",
        )
    })?;
    hooks.into_source()
}
