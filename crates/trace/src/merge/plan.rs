//! Which host each trace is of, and how far its clock is from the merged trace's.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use gputrace_proto::ClockSnapshot;
use prost::Message;

use super::packet::{BOOTTIME, CLOCK_SNAPSHOT, SESSION};
use crate::perfetto::framing::{PACKET_TAG, Packets};
use crate::perfetto::{Reader, recordings, wire};
use crate::timeline::Session;
use crate::{Nanos, Time};

/// Perfetto's own tools write a clock snapshot among their first few packets.
const SEARCHED_PACKETS: usize = 1000;
/// Traces that put the boot this close are of one host.
const SAME_BOOT: Nanos = Nanos::millis(10);
const REALTIME: u32 = 1;

/// What the start of a trace tells.
pub struct Input {
    pub name: String,
    /// `None` for another tool's trace.
    pub session: Option<Session>,
    /// CLOCK_REALTIME less CLOCK_BOOTTIME.
    booted: Option<i64>,
}

impl Input {
    pub fn survey<R: BufRead>(name: String, open: impl Fn() -> Result<R>) -> Result<Self> {
        const NOT_A_TRACE: &str = "it is not a Perfetto trace; give protobuf traces, not JSON";
        let mut input = open()?;
        match input.fill_buf()? {
            [] => bail!("the file is empty; record it again"),
            [0x1f, 0x8b, ..] => bail!("the file is compressed with gzip; unpack it first"),
            start if recordings(start).is_some() => {
                bail!("it is merged already; merge the hosts' own traces")
            }
            [PACKET_TAG, ..] => {}
            _ => bail!(NOT_A_TRACE),
        }
        let (mut seen, mut is_ours, mut booted) = (0, false, None);
        let mut packets = Packets::new(input);
        while booted.is_none()
            && !is_ours
            && seen < SEARCHED_PACKETS
            && let Some(packet) = packets
                .next()
                .context("it is corrupt; copy or record it again")?
        {
            wire::fields(packet)
                .try_for_each(|field| field.map(drop))
                .context(NOT_A_TRACE)?;
            is_ours |= seen == 0 && wire::messages(packet, SESSION).next().is_some();
            booted = wire::messages(packet, CLOCK_SNAPSHOT).find_map(boot_time);
            seen += 1;
        }
        ensure!(
            seen > 0,
            "it ends inside its first packet, so it holds nothing"
        );
        let first = is_ours.then(|| Reader::new(open()?)?.next().transpose());
        let session = match first.transpose()?.flatten() {
            Some(crate::timeline::Item::Session(session)) => Some(*session),
            _ => None,
        };
        Ok(Self {
            name,
            session,
            booted,
        })
    }
}

fn boot_time(snapshot: &[u8]) -> Option<i64> {
    let clocks = ClockSnapshot::decode(snapshot).ok()?.clocks;
    let time = |id| {
        let clock = clocks.iter().find(|clock| clock.clock_id() == id)?;
        i64::try_from(clock.timestamp()).ok()
    };
    Some(time(REALTIME).filter(|&time| time > 0)? - time(BOOTTIME as u32)?)
}

pub struct Host {
    pub name: String,
    /// What to add to its CLOCK_BOOTTIME.
    pub shift: i64,
    booted: Option<i64>,
}

pub struct Plan {
    /// A host's position is its machine id. Those with a recording come first.
    pub hosts: Vec<Host>,
    /// The host of each input.
    pub machines: Vec<usize>,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn new(inputs: &[Input]) -> Self {
        let mut plan = Self {
            hosts: Vec::new(),
            machines: vec![0; inputs.len()],
            notes: Vec::new(),
        };
        let numbered = || inputs.iter().enumerate();
        for (position, input) in numbered().filter(|(_, input)| input.session.is_some()) {
            plan.machines[position] = plan.add_host(input);
        }
        for (position, input) in numbered().filter(|(_, input)| input.session.is_none()) {
            let before = plan.machines[position.saturating_sub(1)];
            plan.machines[position] = plan.place_foreign(input, before);
        }
        // The clock of the host that booted first, so that no time becomes negative.
        let earliest = plan.hosts.iter().filter_map(|host| host.booted).min();
        for host in &mut plan.hosts {
            host.shift =
                (host.booted.zip(earliest)).map_or(0, |(own, first)| own.saturating_sub(first));
        }
        plan.align_clockless(inputs);
        plan
    }

    fn add_host(&mut self, input: &Input) -> usize {
        let own = input.session.as_ref().map(|session| &*session.host);
        let base = own.filter(|name| !name.is_empty()).unwrap_or(&input.name);
        let (mut name, mut copy) = (base.to_owned(), 1);
        while self.hosts.iter().any(|host| host.name == name) {
            copy += 1;
            name = format!("{base}#{copy}");
        }
        self.hosts.push(Host {
            name,
            shift: 0,
            booted: input.booted,
        });
        self.hosts.len() - 1
    }

    /// `before` is the host of the input before it.
    fn place_foreign(&mut self, input: &Input, before: usize) -> usize {
        let Some(booted) = input.booted else {
            let Some(host) = self.hosts.get(before) else {
                return self.add_host(input);
            };
            self.notes.push(format!(
                "{} has no clock snapshot, so it is taken to be of {}; \
                 list it after the recording of its own host",
                input.name, host.name
            ));
            return before;
        };
        let distances = (self.hosts.iter().enumerate())
            .filter_map(|(machine, host)| Some((host.booted?.abs_diff(booted), machine)));
        match distances.min() {
            Some((distance, machine)) if Nanos(distance) <= SAME_BOOT => machine,
            _ => self.add_host(input),
        }
    }

    /// A trace of imported rows alone knows no time of day.
    fn align_clockless(&mut self, inputs: &[Input]) {
        let recordings = || {
            let placed = inputs.iter().zip(self.machines.clone());
            placed.filter_map(|(input, machine)| {
                Some((input, input.session.as_ref()?.start, machine))
            })
        };
        let first = recordings().min_by_key(|(input, ..)| input.booted.is_none());
        let first = first.map_or(Time::ZERO, |(_, start, machine)| {
            start.shifted(self.hosts[machine].shift)
        });
        for (input, start, machine) in recordings().filter(|(input, ..)| input.booted.is_none()) {
            self.hosts[machine].shift = first.signed_diff(start);
            self.notes.push(format!(
                "{} has no time of day, so it is drawn from the start of the first recording; \
                 to align it, import into a recording",
                input.name
            ));
        }
    }
}
