//! Decides when a GPU may be read.
//!
//! Most sensor reads wake a suspended GPU and restart its autosuspend timer, so steady polling
//! would keep it awake for good. Readers therefore skip a suspended GPU, and leave an idle one
//! alone for long enough to suspend.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gputrace_trace::{Nanos, Time, lock};
use serde::Serialize;

use super::{Device, sysfs};
/// How long a GPU has shown no work before it counts as idle.
const IDLE_AFTER: Nanos = Nanos::secs(2);
/// Added to the autosuspend delay: the kernel's timer has slack, and a read may be in flight.
const MARGIN: Nanos = Nanos::secs(2);
/// How long to read on when a rest showed that something else keeps the GPU awake.
const HELD_AWAKE: Nanos = Nanos::secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    Awake,
    /// Awake but idle, and left unread so that it can suspend.
    Resting,
    Asleep,
}

static GATES: Mutex<BTreeMap<PathBuf, Arc<Gate>>> = Mutex::new(BTreeMap::new());

/// One GPU's gate. Every reader in the process shares it, as a rest needs them all to pause.
pub struct Gate {
    card: PathBuf,
    bus_id: String,
    schedule: Mutex<Schedule>,
}

impl Gate {
    pub fn of(device: &Device) -> Arc<Self> {
        let create = || {
            Arc::new(Self {
                card: device.path.clone(),
                bus_id: device.bus_id.clone(),
                schedule: Mutex::default(),
            })
        };
        let mut gates = lock(&GATES);
        Arc::clone(gates.entry(device.path.clone()).or_insert_with(create))
    }

    /// The GPU's state. On `Awake` the caller may read it, and is assumed to.
    pub fn admit(&self, now_ns: Time) -> Power {
        if self.is_asleep() {
            *lock(&self.schedule) = Schedule::default();
            return Power::Asleep;
        }
        let mut schedule = lock(&self.schedule);
        schedule.admit(now_ns, || self.autosuspend_delay_ns(), || self.looks_busy())
    }

    /// Tells the gate that the GPU has work, which ends a rest at once.
    pub fn note_busy(&self, now_ns: Time) {
        lock(&self.schedule).read_for(now_ns, IDLE_AFTER);
    }

    /// As [`Self::note_busy`], for a tracer that has seen a job on the GPU with this bus id.
    pub fn note_job(bus_id: &str, time_ns: Time) {
        let gates = lock(&GATES);
        gates
            .values()
            .filter(|gate| gate.bus_id == bus_id)
            .for_each(|gate| gate.note_busy(time_ns));
    }

    pub fn is_asleep(&self) -> bool {
        let status = sysfs::text(self.card.join("device/power/runtime_status"));
        matches!(
            status.as_deref(),
            Some("suspended" | "suspending" | "resuming")
        )
    }

    /// `None` where the GPU would not suspend anyway.
    fn autosuspend_delay_ns(&self) -> Option<Nanos> {
        let power = self.card.join("device/power");
        let enabled = sysfs::text(power.join("control"))? == "auto"
            && sysfs::text(power.join("runtime_status"))? != "unsupported";
        // A negative delay, which turns suspension off, does not parse.
        let delay_ms: u32 = sysfs::number(power.join("autosuspend_delay_ms"))?;
        (enabled && !self.drives_a_display()).then_some(Nanos::millis(delay_ms.into()))
    }

    /// A last glance before a rest, for readers whose own counters say nothing of load.
    fn looks_busy(&self) -> bool {
        let signs = [
            "device/gpu_busy_percent",
            "gt/gt0/rps_act_freq_mhz",
            "device/tile0/gt0/freq0/act_freq",
        ];
        let level = |file| sysfs::number::<u64>(self.card.join(file));
        signs
            .into_iter()
            .find_map(level)
            .is_some_and(|level| level > 0)
    }

    fn drives_a_display(&self) -> bool {
        let connectors = std::fs::read_dir(&self.card).into_iter().flatten();
        connectors.flatten().any(|connector| {
            let is =
                |file, value| sysfs::text(connector.path().join(file)).as_deref() == Some(value);
            is("dpms", "On") && is("enabled", "enabled")
        })
    }
}

#[derive(Default)]
struct Schedule {
    /// `None` until the GPU is first seen awake.
    read_until: Option<Time>,
    rest_until: Option<Time>,
    last_read: Time,
}

impl Schedule {
    fn admit(
        &mut self,
        now: Time,
        autosuspend_delay: impl FnOnce() -> Option<Nanos>,
        looks_busy: impl FnOnce() -> bool,
    ) -> Power {
        let idle = now >= *self.read_until.get_or_insert(now + IDLE_AFTER);
        match self.rest_until {
            Some(end) if now < end => return Power::Resting,
            Some(_) => self.read_for(now, HELD_AWAKE),
            None if idle => match autosuspend_delay() {
                // Reads further apart than the delay leave the GPU free to suspend as it is.
                Some(delay) if now < self.last_read + delay + MARGIN && !looks_busy() => {
                    self.rest_until = Some(now + delay + MARGIN);
                    return Power::Resting;
                }
                _ => self.read_for(now, IDLE_AFTER),
            },
            None => {}
        }
        self.last_read = now;
        Power::Awake
    }

    fn read_for(&mut self, now: Time, duration: Nanos) {
        self.rest_until = None;
        self.read_until = Some(now + duration);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Nanos = Nanos::secs(5);

    /// The seconds, out of the first minute, at which a poller is told to keep away.
    fn rests(delay: Option<Nanos>, busy: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut schedule = Schedule::default();
        let mut resting = |&second: &u64| {
            if busy(second) {
                schedule.read_for(Time::ZERO + Nanos::secs(second), IDLE_AFTER);
            }
            schedule.admit(Time::ZERO + Nanos::secs(second), || delay, || false) == Power::Resting
        };
        (0..60).filter(&mut resting).collect()
    }

    #[test]
    fn an_idle_gpu_rests_for_longer_than_its_delay_and_is_tried_again_later() {
        let expected: Vec<_> = (2..9).chain(39..46).collect();
        assert_eq!(rests(Some(DELAY), |_| false), expected);
    }

    #[test]
    fn a_busy_gpu_or_one_that_cannot_suspend_never_rests() {
        assert_eq!(rests(Some(DELAY), |_| true), [0; 0]);
        assert_eq!(rests(None, |_| false), [0; 0]);
    }

    #[test]
    fn work_ends_a_rest_at_once() {
        assert_eq!(rests(Some(DELAY), |second| second >= 4), [2, 3]);
    }
}
