//! Presents, from probes in EGL's, GLX's and Vulkan's functions and from what a target sends to its
//! display server. Probes go into each target as it maps a library, and into no other process.

mod exports;
mod probes;
mod tables;
mod vulkan;

use anyhow::Result;
use gputrace_ebpf::program::Program;

use self::probes::{Probes, Programs};
use super::placing::{Gaps, Placing};
use super::{Hooks, Probe, Probed, Role, Running, Source, Start};
use crate::kernel::{self, Hook};

pub const SOURCE: Source = Source {
    name: "frames",
    summary: "the target's EGL and GLX swaps, Vulkan presents, and Wayland and X11 commits",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

const COMMITS: &str = "commits to a display server";

struct Frames {
    system_wide: bool,
    hooks: Hooks,
    /// For a kernel that refuses `hooks`.
    fallback: Hooks,
    placing: Option<Placing<Probes>>,
}

fn probe(probe: &mut Probe) -> Probed {
    kernel::check_uprobes()?;
    let mut hooks = Hooks::default();
    hooks.optional(COMMITS, |hooks| {
        let (program, name) = (Program::SocketSend, "unix_stream_sendmsg");
        let types = hooks.function(probe.kernel, program, name, &["socket", "msghdr", "_"])?;
        let socket = &mut probe.config.socket;
        socket.socket_sk = types.field::<u64>("socket.sk")?;
        socket.message_vector = types.field::<u64>("msghdr.msg_iter.ubuf")?;
        socket.message_segments = types.field::<u64>("msghdr.msg_iter.nr_segs")?;
        Ok(())
    });
    let mut fallback = Hooks::default();
    fallback.optional(COMMITS, |hooks| {
        let (program, name) = (Program::SocketSent, "sock_send_length");
        let types = hooks.tracepoint(probe.kernel, program, name, &["sock", "_"])?;
        probe.config.socket.sk_family = types.field::<u16>("sock.__sk_common.skc_family")?;
        Ok(())
    });
    Ok(Box::new(Frames {
        hooks,
        fallback,
        system_wide: probe.settings.system_wide,
        placing: None,
    }))
}

impl Running for Frames {
    fn hooks(&self) -> Vec<Hook> {
        self.hooks.hooks()
    }

    fn programs(&self) -> Vec<Program> {
        vec![Program::Present, Program::VulkanQueue]
    }

    fn start(&mut self, start: &mut Start) -> Result<()> {
        self.hooks.start(start)?;
        if !self.hooks.is_whole() {
            self.hooks = std::mem::take(&mut self.fallback);
            self.hooks.start(start)?;
        }
        let programs = Programs {
            present: start.programs.user_probe(Program::Present).verified()?,
            present_return: start.programs.user_probe(Program::PresentReturn),
            queue: start.programs.user_probe(Program::VulkanQueue).verified()?,
        };
        let probes = Probes::new(
            programs,
            start.files.clone(),
            Gaps::new(start.feed.clone()),
            self.system_wide,
        );
        self.placing = Some(Placing::start("frames", start, "VULKAN_RING", probes)?);
        Ok(())
    }

    fn stop(&mut self) {
        self.placing.iter_mut().for_each(Placing::stop);
    }

    fn stats(&self) -> Vec<String> {
        let notes = self.placing.iter().flat_map(Placing::notes);
        notes.chain(self.hooks.stats()).collect()
    }
}
