//! KMS page flips and vblanks, of every process and device, and what ties a compositor's flips to
//! its clients' frames.

use gputrace_ebpf::config::DisplayLayout;
use gputrace_ebpf::program::Program;

use super::{Hooks, Probe, Probed, Role, Source};
use crate::kernel::Unavailable;

pub const SOURCE: Source = Source {
    name: "display",
    summary: "page flips and vblanks, and when each frame is shown",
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
    hooks.optional("display times under a compositor", |hooks| {
        let (program, name) = (Program::PlaneFramebuffer, "drm_atomic_set_fb_for_plane");
        let types = hooks.function(kernel, program, name, &["drm_plane_state", "_"])?;
        probe.config.display.plane_framebuffer = types.field::<u64>("drm_plane_state.fb")?;

        let (program, name) = (Program::SocketRead, "skb_copy_datagram_iovec");
        let types = hooks.tracepoint(kernel, program, name, &["sk_buff"])?;
        let socket = &mut probe.config.socket;
        socket.skb_sk = types.field::<u64>("sk_buff.sk")?;
        socket.skb_data = types.field::<u64>("sk_buff.data")?;
        socket.skb_length = types.field::<u32>("sk_buff.len")?;
        socket.skb_paged_length = types.field::<u32>("sk_buff.data_len")?;

        hooks.function(kernel, Program::BufferPoll, "dma_buf_poll", &[])?;
        // Explicit sync came with Linux 6.6.
        let name = "drm_syncobj_eventfd_ioctl";
        if kernel.defining(name).is_some() {
            hooks.function(kernel, Program::SyncobjEventfd, name, &["drm_device", "_"])?;
        }
        Ok(())
    });
    hooks.into_source()
}
