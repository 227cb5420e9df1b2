//! KMS page flips and vblanks, of every process and device.

use gputrace_ebpf::config::DisplayLayout;
use gputrace_ebpf::program::Program;

use super::{Hooks, Probe, Probed, Role, Source};
use crate::kernel::Unavailable;

pub const SOURCE: Source = Source {
    name: "display",
    summary: "page flips and vblanks",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    let (kernel, mut hooks) = (probe.kernel, Hooks::default());
    if !kernel.has_tracepoint("drm_vblank_event") {
        return Err(Unavailable::absent(
            "no display driver is loaded",
            "load the GPU's driver",
        ));
    }
    hooks.tracepoint(kernel, Program::Vblank, "drm_vblank_event", &["_"; 3])?;
    hooks.optional("page flips", |hooks| {
        let types = hooks.function(
            kernel,
            Program::FlipRequest,
            "drm_event_reserve_init",
            &["drm_device", "_", "drm_pending_event", "drm_event"],
        )?;
        hooks.tracepoint(
            kernel,
            Program::FlipDone,
            "drm_vblank_event_delivered",
            &["drm_file", "_", "_"],
        )?;
        types.check_first("drm_pending_vblank_event.base")?;
        probe.config.display = DisplayLayout {
            file_pending: types.field::<[u64; 2]>("drm_file.pending_event_list")?,
            file_minor: types.field::<u64>("drm_file.minor")?,
            minor_drm: types.field::<u64>("drm_minor.dev")?,
            pending_link: types.field::<[u64; 2]>("drm_pending_event.pending_link")?,
            pending_event: types.field::<u64>("drm_pending_event.event")?,
            pending_pipe: types.field::<u32>("drm_pending_vblank_event.pipe")?,
            drm_device: types.field::<u64>("drm_device.dev")?,
            device_name: types.field::<u64>("device.kobj.name")?,
            ..DisplayLayout::default()
        };
        Ok(())
    });
    hooks.into_source()
}
