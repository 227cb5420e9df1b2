//! KFD, amdgpu's compute driver: a target's calls for queues and memory, and each GPU's events.

mod calls;
mod events;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_ebpf::program::Program;
use gputrace_trace::{Device, LossClass, Value};

pub use self::calls::Calls;
use self::events::Events;
pub use self::topology::Kfd;
use crate::kernel::{Point, Unavailable, clock, lacks_types};
use crate::pipeline::Worker;
use crate::sources::{Hooks, Probe, Probed, Role, Running, Source, Start};

pub const SOURCE: Source = Source {
    name: "kfd",
    summary: "ROCm's queues and memory, and its faults, migrations, evictions and throttling",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

const HANDLERS: [&str; 4] = [
    "kfd_ioctl_create_queue",
    "kfd_ioctl_destroy_queue",
    "kfd_ioctl_alloc_memory_of_gpu",
    "kfd_ioctl_free_memory_of_gpu",
];
/// Events 1 to 11, of every process.
const EVENT_MASK: u64 = 0x7ff | 1 << 63;

// AMDKFD_IOC_SMI_EVENTS takes a GPU's id, and gives a descriptor.
nix::ioctl_readwrite!(open_events, b'K', 0x1f, [u32; 2]);

/// The GPU of each of KFD's ids.
pub type Nodes = BTreeMap<u32, Arc<Device>>;

struct Compute {
    hooks: Hooks,
    nodes: Nodes,
    in_namespace: bool,
    /// Closing it lets the reader begin.
    gate: Option<std::sync::mpsc::Sender<()>>,
    reader: Option<Worker<()>>,
    notes: Vec<String>,
}

fn probe(probe: &mut Probe) -> Probed {
    let nodes = Kfd::of(probe.devices).gpus(probe.devices);
    if nodes.is_empty() {
        return Err(Unavailable::absent(
            "no GPU here has KFD",
            "it comes with amdgpu, on chips that ROCm can use",
        ));
    }
    let mut hooks = Hooks::default();
    hooks.optional("calls for queues and memory", |hooks| {
        HANDLERS.into_iter().try_for_each(|name| {
            // They read no struct of the module's, only the ioctl's own. So a driver without BTF, as
            // ROCm's packaged one usually is, needs just the handlers' signature to have stayed.
            if lacks_types(super::DRIVER.name).is_none() {
                probe.kernel.function(name, &["file", "kfd_process", "_"])?;
            }
            for program in [Program::KfdCall, Program::KfdReturn] {
                hooks.add(program, Point::Function(name.into()));
            }
            Ok(())
        })
    });
    Ok(Box::new(Compute {
        hooks,
        nodes,
        in_namespace: probe.config.pid_namespace != 0,
        gate: None,
        reader: None,
        notes: Vec::new(),
    }))
}

fn open_streams(nodes: &Nodes) -> Result<Vec<(u32, File)>> {
    let kfd = File::options().read(true).write(true).open("/dev/kfd");
    let kfd = kfd.context("cannot open /dev/kfd")?;
    let open = |&id: &u32| {
        let mut arguments = [id, 0];
        // SAFETY: the call takes this pair, and its descriptor is ours alone.
        let mut stream = unsafe {
            open_events(kfd.as_raw_fd(), &raw mut arguments).context("KFD refuses to send them")?;
            File::from_raw_fd(arguments[1] as i32)
        };
        stream.write_all(&EVENT_MASK.to_ne_bytes())?;
        // The copy is closed on exec, so that the recorded command does not inherit it.
        Ok((id, stream.try_clone()?))
    };
    nodes.keys().map(open).collect()
}

impl Running for Compute {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        self.hooks.start(start)?;
        let streams = match open_streams(&self.nodes) {
            Ok(streams) => streams,
            Err(error) => {
                self.notes.push(format!("no events: {error:#}"));
                return Ok(());
            }
        };
        if !crate::kernel::privileges::has(caps::Capability::CAP_SYS_ADMIN) {
            self.notes
                .push("no faults, migrations or evictions: they need CAP_SYS_ADMIN".into());
        }
        let (gate, opened) = std::sync::mpsc::channel();
        let (feed, mut events) = (
            start.feed.clone(),
            Events::new(self.nodes.clone(), self.in_namespace),
        );
        self.gate = Some(gate);
        self.reader = Some(Worker::spawn("kfd", move |waiter| {
            let _ = opened.recv();
            let mut buffer = [0; Events::FIFO_BYTES];
            for (_, stream) in &streams {
                waiter.watch(stream.as_fd())?;
                // What came before the recording.
                let _ = (&*stream).read(&mut buffer);
            }
            events.begin(clock::now());
            let mut goes_on = true;
            while goes_on {
                goes_on = waiter.wait(Duration::MAX);
                let mut items = Vec::new();
                for (node, stream) in &streams {
                    // A read takes all there is, and fails if that is nothing.
                    if let Ok(length) = (&*stream).read(&mut buffer) {
                        events.read(*node, &buffer[..length], clock::now(), &mut items);
                    }
                }
                if !goes_on {
                    events.finish(clock::now(), &mut items);
                }
                feed.send_items(LossClass::KfdEvents, items);
            }
            Ok(())
        })?);
        Ok(())
    }

    fn begin(&mut self) {
        self.gate = None;
    }

    fn stop(&mut self) {
        (self.gate, self.reader) = (None, None);
    }

    fn stats(&self) -> Vec<String> {
        [self.hooks.stats(), self.notes.clone()].concat()
    }
}

/// Names a node, as an argument of a slice.
fn place(nodes: &Nodes, id: u32) -> Value {
    Value::Text(match nodes.get(&id) {
        Some(device) => device.bus_id.as_str().into(),
        None if id == 0 => "system".into(),
        None => format!("node {id}").into(),
    })
}

fn named(names: &[&str], number: u64) -> Value {
    Value::Text(match names.get(number as usize) {
        Some(&name) => name.into(),
        None => number.to_string().into(),
    })
}
