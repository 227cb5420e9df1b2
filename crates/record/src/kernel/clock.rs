//! The kernel's clocks, in nanoseconds. eBPF and perf know no time namespaces, so neither do these.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::Duration;

use gputrace_trace::Time;
use nix::time::{ClockId, clock_gettime};

/// TIME_NS_INIT_INO in include/uapi/linux/nsfs.h.
const INITIAL_TIME_NAMESPACE: u64 = 0xefff_fffa;

/// CLOCK_BOOTTIME, which every time in a trace is on.
pub fn now() -> Time {
    read(ClockId::CLOCK_BOOTTIME)
}

pub fn read(clock: ClockId) -> Time {
    static OFFSETS: LazyLock<[(ClockId, i64); 2]> = LazyLock::new(|| {
        [ClockId::CLOCK_BOOTTIME, ClockId::CLOCK_MONOTONIC]
            .map(|clock| (clock, namespace_offset("self", clock)))
    });
    let offset = OFFSETS.iter().find(|offset| offset.0 == clock);
    read_in_namespace(clock).shifted(offset.map_or(0, |offset| offset.1.saturating_neg()))
}

/// As procfs shows times to this process.
pub fn read_in_namespace(clock: ClockId) -> Time {
    let time = clock_gettime(clock).expect("Linux has this clock");
    Time::ZERO + Duration::from(time).into()
}

/// How far ahead a process's time namespace puts a clock.
pub fn namespace_offset(pid: impl Display, clock: ClockId) -> i64 {
    let name = match clock {
        ClockId::CLOCK_BOOTTIME => "boottime",
        ClockId::CLOCK_MONOTONIC => "monotonic",
        _ => return 0,
    };
    let read = || {
        // The offsets are those of its children, who may have another namespace.
        let namespace = std::fs::metadata(format!("/proc/{pid}/ns/time")).ok();
        namespace.filter(|namespace| namespace.ino() != INITIAL_TIME_NAMESPACE)?;
        let offsets = std::fs::read_to_string(format!("/proc/{pid}/timens_offsets")).ok()?;
        let line = offsets.lines().find_map(|line| line.strip_prefix(name))?;
        let mut numbers = line.split_whitespace().map(|word| word.parse::<i64>().ok());
        let (seconds, nanoseconds) = (numbers.next()??, numbers.next()??);
        seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
    };
    read().unwrap_or(0)
}
