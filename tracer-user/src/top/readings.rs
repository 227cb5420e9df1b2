//! The thread that reads sysfs and procfs, as a sensor can be slow.

use std::collections::BTreeMap;

use gputrace_record::kernel::clock;
use gputrace_record::sensors;
use gputrace_record::sensors::Monitor;
use gputrace_trace::{Nanos, Pid, Time};
use tokio::sync::mpsc;

use super::tasks::{Task, Tasks};

pub struct Reading {
    pub time: Time,
    pub gpus: sensors::Snapshot,
    /// Every process, or under `-p` the family. Empty where nothing needs them.
    pub tasks: BTreeMap<Pid, Task>,
}

/// Reads now, and then at each multiple of the interval from now.
pub fn start(
    mut monitor: Monitor,
    mut tasks: Option<Tasks>,
    interval_ns: Nanos,
) -> std::io::Result<mpsc::Receiver<Reading>> {
    let (sender, readings) = mpsc::channel(1);
    let origin = clock::now();
    let read_on = move || {
        loop {
            let time = clock::now();
            let reading = Reading {
                time,
                gpus: monitor.sample(time),
                tasks: tasks.as_mut().map(Tasks::read).unwrap_or_default(),
            };
            if sender.blocking_send(reading).is_err() {
                return;
            }
            let late = (clock::now() - origin) % interval_ns;
            std::thread::sleep((interval_ns - late).into());
        }
    };
    std::thread::Builder::new()
        .name("sensors".into())
        .spawn(read_on)?;
    Ok(readings)
}
