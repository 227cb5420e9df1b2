//! The packets that open and close a trace.

use anyhow::{Result, bail, ensure};
use gputrace_proto::{ChromeEventBundle, TracePacket, chrome_event_bundle::Metadata};

use crate::perfetto::{FORMAT_VERSION, metadata};
use crate::timeline::{End, Item, Session};

fn find<'a>(bundle: &'a ChromeEventBundle, name: &str) -> Option<&'a Metadata> {
    bundle.metadata.iter().find(|entry| entry.name() == name)
}

pub fn opening(packet: TracePacket) -> Result<Session> {
    let bundle = packet.session.unwrap_or_default();
    let Some(format) = find(&bundle, metadata::FORMAT).map(Metadata::int_value) else {
        bail!(
            "another tool wrote this Perfetto trace; open it in Perfetto, or give one from `gputrace record`"
        );
    };
    ensure!(
        format <= FORMAT_VERSION,
        "it has format {format}, and this gputrace reads up to {FORMAT_VERSION}; install a newer one"
    );
    let number = |name| find(&bundle, name).map_or(0, |entry| entry.int_value() as u64);
    let text = |name| {
        find(&bundle, name)
            .map_or("", Metadata::string_value)
            .to_owned()
    };
    Ok(Session {
        start: number(metadata::START),
        realtime: number(metadata::REALTIME),
        monotonic: number(metadata::MONOTONIC),
        host: text(metadata::HOST),
        kernel: text(metadata::KERNEL),
        cpus: number(metadata::CPUS) as u32,
        target: text(metadata::TARGET),
        sources: text(metadata::SOURCES)
            .split_terminator(',')
            .map(str::to_owned)
            .collect(),
        sample_hz: number(metadata::SAMPLE_HZ),
    })
}

pub fn closing(bundle: ChromeEventBundle) -> Option<Item> {
    find(&bundle, metadata::END_MARKER)?;
    let stats = bundle.metadata.iter().filter_map(|entry| {
        Some((
            entry.name().strip_prefix(metadata::STAT_PREFIX)?.to_owned(),
            entry.int_value() as u64,
        ))
    });
    let time = find(&bundle, metadata::END_TIME)?.int_value() as u64;
    Some(Item::End(Box::new(End {
        time,
        stats: stats.collect(),
    })))
}
