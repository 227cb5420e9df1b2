//! Presents, from probes on the entry of EGL's, GLX's and Vulkan's functions. Probes go into each
//! target as it maps a library, and into no other process.

mod exports;
mod probes;
mod vulkan;

use anyhow::Result;
use gputrace_ebpf::program::Program;

use self::probes::Probes;
use super::placing::{Gaps, Placing};
use super::{Probe, Probed, Role, Running, Source, Start};
use crate::kernel;

pub const SOURCE: Source = Source {
    name: "frames",
    summary: "the target's EGL and GLX swaps and Vulkan presents",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

struct Frames {
    system_wide: bool,
    placing: Option<Placing<Probes>>,
}

fn probe(probe: &mut Probe) -> Probed {
    kernel::check_uprobes()?;
    Ok(Box::new(Frames {
        system_wide: probe.settings.system_wide,
        placing: None,
    }))
}

impl Running for Frames {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        let probes = Probes::new(
            start.programs.user_probe(Program::Present)?.verified()?,
            start
                .programs
                .user_probe(Program::VulkanQueue)?
                .verified()?,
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
        self.placing.iter().flat_map(Placing::notes).collect()
    }
}
