//! What KFD, amdgpu's compute driver, shows in sysfs. Anyone may read it, and no GPU wakes.

use std::path::PathBuf;
use std::sync::Arc;

use gputrace_trace::Pid;

use crate::devices::{Device, sysfs};

/// A GPU, or one partition of it.
struct Node {
    /// KFD's id for it.
    id: u32,
    /// A position among the devices.
    device: usize,
}

pub struct Kfd {
    folder: PathBuf,
    nodes: Vec<Node>,
}

/// A process's use of a node.
pub struct Client {
    /// In the initial PID namespace.
    pub pid: Pid,
    pub device: usize,
    pub vram: u64,
}

impl Kfd {
    pub fn of(devices: &[Device]) -> Self {
        let class = devices
            .first()
            .and_then(|device| device.path.ancestors().nth(2));
        let folder = class.map_or_else(PathBuf::new, |class| class.join("kfd/kfd"));
        let node = |(_, node): (u32, PathBuf)| {
            let properties = sysfs::text(node.join("properties"))?;
            let property = |name: &str| {
                let value = |line| str::strip_prefix(line, name)?.strip_prefix(' ');
                properties.lines().find_map(value)?.parse::<u32>().ok()
            };
            let (domain, location) = (property("domain")?, property("location_id")?);
            let at = |location| {
                let bus_id = gputrace_trace::bus_id(domain, location);
                devices.iter().position(|device| device.bus_id == bus_id)
            };
            Some(Node {
                id: sysfs::number(node.join("gpu_id")).filter(|&id| id != 0)?,
                // A partition's number stands in place of the PCI function.
                device: at(location).or_else(|| at(location & !7))?,
            })
        };
        let nodes = sysfs::numbered(&folder.join("topology/nodes"), "", "");
        Self {
            nodes: nodes.into_iter().filter_map(node).collect(),
            folder,
        }
    }

    /// The GPU of each node's id.
    pub fn gpus(&self, devices: &[Device]) -> super::Nodes {
        let gpu = |node: &Node| (node.id, Arc::new((&devices[node.device]).into()));
        self.nodes.iter().map(gpu).collect()
    }

    /// Those that have memory or a queue there.
    pub fn clients(&self) -> Vec<Client> {
        let mut clients = Vec::new();
        for (pid, process) in sysfs::numbered(&self.folder.join("proc"), "", "") {
            let queues = sysfs::numbered(&process.join("queues"), "", "").into_iter();
            let queues: Vec<u32> = queues
                .filter_map(|(_, queue)| sysfs::number(queue.join("gpuid")))
                .collect();
            for &Node { id, device } in &self.nodes {
                let vram = sysfs::number(process.join(format!("vram_{id}")));
                let vram = vram.filter(|&vram| vram > 0 || queues.contains(&id));
                clients.extend(vram.map(|vram| Client {
                    pid: Pid(pid),
                    device,
                    vram,
                }));
            }
        }
        clients
    }
}
