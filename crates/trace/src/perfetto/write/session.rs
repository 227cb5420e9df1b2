//! The packets that open and close a trace. They are not compressed, so that a reader can tell at a
//! glance what a file is and whether it is whole.

use gputrace_proto::{
    ChromeEventBundle, ClockSnapshot, SystemInfo, TracePacket, chrome_event_bundle::Metadata,
    clock_snapshot::Clock, system_info::Utsname, trace_packet::Data,
};

use super::SEQUENCE;
use crate::Time;
use crate::perfetto::metadata::{number, text};
use crate::perfetto::{FORMAT_VERSION, metadata};
use crate::timeline::{End, Session, SourceName};

fn describe(session: &Session) -> Vec<Metadata> {
    let sources = Vec::from_iter(session.sources.iter().map(SourceName::name));
    let mut entries = vec![
        number(metadata::FORMAT, FORMAT_VERSION as u64),
        text(metadata::VERSION, env!("CARGO_PKG_VERSION")),
        number(metadata::START, session.start.0),
        number(metadata::REALTIME, session.realtime.0),
        number(metadata::MONOTONIC, session.monotonic.0),
        text(metadata::HOST, &session.host),
        text(metadata::KERNEL, &session.kernel),
        number(metadata::CPUS, session.cpus.into()),
        text(metadata::TARGET, &session.target),
        number(metadata::ARGUMENTS, session.arguments.into()),
        text(metadata::SOURCES, &sources.join(",")),
        number(metadata::SAMPLE_HZ, session.sample_hz),
    ];
    entries.extend((session.sample_cycles).map(|cycles| number(metadata::SAMPLE_CYCLES, cycles)));
    entries
}

fn packet(time: Time, data: Data) -> TracePacket {
    TracePacket {
        timestamp: Some(time.0),
        trusted_packet_sequence_id: Some(SEQUENCE),
        data: Some(data),
        ..TracePacket::default()
    }
}

pub fn opening(session: &Session) -> [TracePacket; 2] {
    const REALTIME: u32 = 1;
    const MONOTONIC: u32 = 3;
    const BOOTTIME: u32 = 6;
    let clocks = [
        (BOOTTIME, session.start),
        (REALTIME, session.realtime),
        (MONOTONIC, session.monotonic),
    ]
    .map(|(id, time)| Clock {
        clock_id: Some(id),
        timestamp: Some(time.0),
    });
    // Perfetto reads thread states by the kernel's release. An import knows none, and has its states as
    // they are from Linux 4.14 on.
    let release = Some(&*session.kernel).filter(|release| !release.is_empty());
    let utsname = Utsname {
        sysname: Some("Linux".into()),
        release: Some(release.unwrap_or("4.14").into()),
    };
    let system = SystemInfo {
        utsname: Some(utsname),
        num_cpus: Some(session.cpus),
    };
    let first = TracePacket {
        session: Some(ChromeEventBundle {
            metadata: describe(session),
        }),
        ..packet(
            session.start,
            Data::ClockSnapshot(ClockSnapshot {
                clocks: clocks.into(),
            }),
        )
    };
    [first, packet(session.start, Data::SystemInfo(system))]
}

pub fn closing(session: &Session, end: &End) -> TracePacket {
    let stats = end
        .stats
        .iter()
        .map(|(name, &value)| number(&format!("{}{name}", metadata::STAT_PREFIX), value));
    let mut metadata = describe(session);
    metadata.extend(stats);
    let notes = end.notes.iter().enumerate();
    metadata.extend(
        notes.map(|(index, note)| text(&format!("{}{index}", metadata::NOTE_PREFIX), note)),
    );
    metadata.extend([
        number(metadata::END_TIME, end.time.0),
        number(metadata::END_MARKER, 1),
    ]);
    packet(end.time, Data::ChromeEvents(ChromeEventBundle { metadata }))
}
