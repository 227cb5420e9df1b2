//! GPU use by process, from the fdinfo of DRM clients. It needs no root.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use gputrace_trace::{Nanos, Pid, Time};

use super::descriptors::{Descriptor, Processes};
use super::fdinfo::{Engine, FdInfo};
use super::power::{Gate, Power};
use super::{Device, sysfs};
use crate::drivers::{self, amdgpu::kfd::Kfd};

/// These open a GPU on another program's behalf and keep a copy of the descriptor.
const BROKERS: [&str; 4] = ["systemd", "systemd-logind", "elogind", "seatd"];

/// The percentage of an interval for which each class of engine was busy.
pub type Engines = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// One entry for each process and GPU that it has open, by pid.
    pub processes: Vec<ProcessUsage>,
    /// The sum over the visible processes, by the GPU's `bus_id`.
    pub engines: BTreeMap<String, Engines>,
    /// How many processes this user may not look into.
    pub hidden_processes: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessUsage {
    pub pid: Pid,
    /// Chosen by the process: untrusted.
    pub name: String,
    pub bus_id: String,
    /// The busiest engine's share; `None` at the first reading and where it cannot be measured.
    pub busy: Option<f64>,
    pub engines: Engines,
    pub vram: Option<u64>,
    pub gtt: Option<u64>,
    /// It has KFD queues (ROCm), whose work the driver does not account for.
    pub uses_kfd: bool,
}

pub struct Clients {
    devices: Vec<(Device, Arc<Gate>)>,
    processes: Processes,
    kfd: Kfd,
    clients: HashMap<ClientKey, Client>,
}

/// An index into `devices`, and the driver's client id.
type ClientKey = (usize, u64);

struct Client {
    /// The latest reading, with each busy counter held at its maximum so far.
    info: FdInfo,
    read_ns: Time,
    pid: Pid,
    /// `None` until there are two readings.
    shares: Option<Engines>,
}

impl Clients {
    pub fn new(procfs: &Path, devices: &[Device]) -> Self {
        Self {
            devices: devices.iter().map(|d| (d.clone(), Gate::of(d))).collect(),
            processes: Processes::new(procfs),
            kfd: Kfd::of(devices),
            clients: HashMap::new(),
        }
    }

    /// The use since the previous call. `now_ns` is CLOCK_BOOTTIME.
    pub fn sample(&mut self, now_ns: Time) -> Usage {
        if self.devices.is_empty() {
            return Usage::default();
        }
        self.processes.refresh(now_ns);
        let closed = |(device, gate): &(Device, Arc<Gate>)| {
            drivers::named(&device.driver).fdinfo_wakes && gate.admit(now_ns) != Power::Awake
        };
        let closed: Vec<bool> = self.devices.iter().map(closed).collect();

        let mut previous = std::mem::take(&mut self.clients);
        for (key, (pid, info)) in self.read_all(&closed) {
            let client = Client::new(pid, info, now_ns, previous.remove(&key));
            if busiest(client.shares.iter().flatten()) > 0.0 {
                self.devices[key.0].1.note_busy(now_ns);
            }
            self.clients.insert(key, client);
        }
        for (key, mut client) in previous {
            let process = self.processes.by_pid.get(&client.pid);
            // Memory stays as last read while the GPU is left alone.
            if closed[key.0] && process.is_some_and(|p| !p.descriptors.is_empty()) {
                client.shares = None;
                self.clients.insert(key, client);
            }
        }
        self.usage()
    }

    /// Each client once, however many descriptors and processes share it, with its owner.
    fn read_all(&self, closed: &[bool]) -> HashMap<ClientKey, (Pid, FdInfo)> {
        let mut found = HashMap::new();
        for (&pid, process) in &self.processes.by_pid {
            for descriptor in &process.descriptors {
                let Some((key, info)) = self.read(descriptor, closed) else {
                    continue;
                };
                let (owner, _) = found.entry(key).or_insert((pid, info));
                if *owner != pid && BROKERS.contains(&&*self.name(*owner)) {
                    *owner = pid;
                }
            }
        }
        found
    }

    fn read(&self, descriptor: &Descriptor, closed: &[bool]) -> Option<(ClientKey, FdInfo)> {
        let by_node = descriptor
            .minor
            .and_then(|minor| self.find(|device| device.minors.contains(&minor)));
        if by_node.map_or(closed.contains(&true), |device| closed[device]) {
            return None;
        }
        // A client may name itself with any bytes.
        let text = std::fs::read(&descriptor.fdinfo).ok()?;
        let info = FdInfo::parse(&String::from_utf8_lossy(&text))?;
        let device = match &info.bus_id {
            Some(bus_id) => self.find(|device| device.bus_id == *bus_id),
            None => by_node,
        };
        Some(((device?, info.client_id?), info))
    }

    fn find(&self, wanted: impl Fn(&Device) -> bool) -> Option<usize> {
        self.devices.iter().position(|(device, _)| wanted(device))
    }

    fn name(&self, pid: Pid) -> String {
        let comm = std::fs::read(self.processes.procfs.join(format!("{pid}/comm")));
        sysfs::trim(&String::from_utf8_lossy(&comm.unwrap_or_default())).to_owned()
    }

    /// The VRAM that KFD has given out, by pid and device.
    fn compute_memory(&self) -> BTreeMap<(Pid, usize), u64> {
        let mut memory = BTreeMap::new();
        for client in self.kfd.clients() {
            // In a container, KFD's pid may be that of another process.
            let process = self.processes.by_pid.get(&client.pid);
            if process.is_some_and(|process| process.uses_kfd || process.hidden) {
                let vram: &mut u64 = memory.entry((client.pid, client.device)).or_default();
                *vram = vram.saturating_add(client.vram);
            }
        }
        memory
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        let mut rows = BTreeMap::new();
        for (&(index, _), client) in &self.clients {
            let device = &self.devices[index].0;
            let pid = client.pid;
            let row = rows.entry((pid, index)).or_insert_with(|| ProcessUsage {
                pid,
                name: self.name(pid),
                bus_id: device.bus_id.clone(),
                uses_kfd: drivers::named(&device.driver).has_rocm
                    && self.processes.by_pid[&pid].uses_kfd,
                ..ProcessUsage::default()
            });
            row.vram = sum(row.vram, client.info.vram());
            row.gtt = sum(row.gtt, client.info.gtt());
            if let Some(shares) = &client.shares {
                add(&mut row.engines, shares);
                add(usage.engines.entry(row.bus_id.clone()).or_default(), shares);
                row.busy = Some(busiest(&row.engines)).filter(|&busy| busy > 0.0 || !row.uses_kfd);
            }
        }
        for ((pid, index), vram) in self.compute_memory() {
            let row = rows.entry((pid, index)).or_insert_with(|| ProcessUsage {
                pid,
                name: self.name(pid),
                bus_id: self.devices[index].0.bus_id.clone(),
                ..ProcessUsage::default()
            });
            // fdinfo counts the same memory, but only once it is mapped.
            (row.vram, row.uses_kfd) = (row.vram.max(Some(vram)), true);
        }
        usage.processes = rows.into_values().collect();
        usage.hidden_processes = self.processes.by_pid.values().filter(|p| p.hidden).count();
        usage
    }
}

impl Client {
    fn new(pid: Pid, mut info: FdInfo, now_ns: Time, previous: Option<Self>) -> Self {
        // With most drivers, fdinfo that lists no engine means that the driver keeps no account.
        let accounted =
            drivers::named(&info.driver).fdinfo_omits_idle_engines || !info.engines.is_empty();
        let previous = previous.filter(|previous| accounted && previous.read_ns < now_ns);
        let shares = previous.and_then(|previous| {
            for (name, before) in &previous.info.engines {
                let engine = info.engines.entry(name.clone()).or_insert(*before);
                engine.busy_ns = engine.busy_ns.max(before.busy_ns);
                engine.cycles = engine.cycles.max(before.cycles);
            }
            let share = |(name, engine): (&String, &Engine)| {
                let before = previous.info.engines.get(name).copied().unwrap_or_default();
                let share = share(&before, engine, now_ns - previous.read_ns)?;
                Some((name.clone(), share))
            };
            let shares: Engines = info.engines.iter().filter_map(share).collect();
            (info.engines.is_empty() || !shares.is_empty()).then_some(shares)
        });
        Self {
            info,
            read_ns: now_ns,
            pid,
            shares,
        }
    }
}

fn share(before: &Engine, after: &Engine, elapsed_ns: Nanos) -> Option<f64> {
    let gain =
        |before: Option<u64>, after: Option<u64>| Some((after? - before.unwrap_or(0)) as f64);
    let (used, available) = if let Some(busy_ns) = gain(before.busy_ns, after.busy_ns) {
        (busy_ns, elapsed_ns.as_f64())
    } else {
        let available = match after.total_cycles {
            // The total restarts when the GPU loses power.
            Some(total) => total.checked_sub(before.total_cycles?)? as f64,
            None => after.max_hz? as f64 * elapsed_ns.as_secs(),
        };
        (gain(before.cycles, after.cycles)?, available)
    };
    let capacity = after.capacity.unwrap_or(1).max(1) as f64;
    (available > 0.0).then(|| (100.0 * used / (available * capacity)).min(100.0))
}

/// The share of the busiest engine.
pub fn busiest<'a>(engines: impl IntoIterator<Item = (&'a String, &'a f64)>) -> f64 {
    let shares = engines.into_iter().map(|(_, &share)| share);
    shares.fold(0.0, f64::max)
}

fn add(total: &mut Engines, shares: &Engines) {
    for (name, share) in shares {
        let total = total.entry(name.clone()).or_default();
        *total = (*total + share).min(100.0);
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}
