//! Presents, from probes on the entry of EGL's, GLX's and Vulkan's functions. Probes go into each
//! target as it maps a library, and into no other process.

mod exports;
mod probes;
mod vulkan;

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use gputrace_ebpf::program::Program;
use nix::sys::eventfd::{EfdFlags, EventFd};

use self::probes::Probes;
use super::{Probe, Probed, Role, Running, Source, Start};
use crate::kernel::Unavailable;
use crate::pipeline::Worker;

pub const SOURCE: Source = Source {
    name: "frames",
    summary: "the target's EGL and GLX swaps and Vulkan presents",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

const IDLE_TICK: Duration = Duration::from_secs(1);
/// Most children run another program sooner than this, and need none of their parent's probes.
const FORK_GRACE: Duration = Duration::from_millis(5);
/// The thread races a program to its first frame.
const NICENESS: i32 = -20;

#[derive(Default)]
struct Frames {
    system_wide: bool,
    worker: Option<Worker<Probes>>,
    /// Kept after the thread has stopped, so that detaching does not hold up the trace.
    stopped: Option<Probes>,
}

fn probe(probe: &mut Probe) -> Probed {
    if !std::path::Path::new("/sys/bus/event_source/devices/uprobe").exists() {
        return Err(Unavailable::new(
            "the kernel has no uprobes",
            "use a kernel built with CONFIG_UPROBE_EVENTS",
        ));
    }
    Ok(Box::new(Frames {
        system_wide: probe.settings.system_wide,
        ..Frames::default()
    }))
}

impl Running for Frames {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        let mut probes = Probes::new(
            start.programs.user_probe(Program::Present)?,
            start.programs.user_probe(Program::VulkanQueue)?,
            start.files.clone(),
            self.system_wide,
        );
        let mut devices = start.programs.ring("VULKAN_RING")?;
        let bell = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        let (sender, changes) = mpsc::channel();
        let rope = bell.clone();
        start.files.watchers.add(move |change| {
            if sender.send(change).is_ok() {
                let _ = rope.write(1);
            }
        });
        self.worker = Some(Worker::spawn("frames", move |waiter| {
            // SAFETY: the call takes no pointer. On Linux it affects this thread alone.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
            waiter.watch(bell.as_fd())?;
            waiter.watch(devices.as_fd())?;
            let mut tick = Duration::ZERO;
            while waiter.wait(tick) {
                changes.try_iter().for_each(|change| probes.note(change));
                while let Some(record) = devices.next() {
                    probes.note_device(&bytemuck::pod_read_unaligned(&record));
                }
                let forks_left = probes.follow_forks(FORK_GRACE);
                tick = if forks_left { FORK_GRACE } else { IDLE_TICK };
            }
            Ok(probes)
        })?);
        Ok(())
    }

    fn stop(&mut self) {
        match self.worker.take().map(|mut worker| worker.finish()) {
            Some(Ok(probes)) => self.stopped = Some(probes),
            Some(Err(error)) => log::warn!("frames may be missing: {error:#}"),
            None => {}
        }
    }

    fn stats(&self) -> Vec<String> {
        self.stopped.iter().flat_map(Probes::failures).collect()
    }
}
