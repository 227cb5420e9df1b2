//! The packets that open and close a trace.

use anyhow::{Result, bail, ensure};
use gputrace_proto::{ChromeEventBundle, TracePacket, chrome_event_bundle::Metadata};

use crate::Time;
use crate::perfetto::{FORMAT_VERSION, metadata};
use crate::timeline::{End, Item, Session};

fn find<'a>(bundle: &'a ChromeEventBundle, name: &str) -> Option<&'a Metadata> {
    bundle.metadata.iter().find(|entry| entry.name() == name)
}

/// Cuts an older trace's target down to its program, if it is a command line.
pub fn drop_unasked_arguments(bundle: &mut ChromeEventBundle) {
    if find(bundle, metadata::ARGUMENTS).is_some() {
        return;
    }
    let target = (bundle.metadata.iter_mut()).find(|entry| entry.name() == metadata::TARGET);
    if let Some(target) = target.and_then(|entry| entry.string_value.as_mut())
        && let Some((first, rest)) = target.split_once(' ')
    {
        let are_pids = |text: &str| text.split(',').all(|pid| pid.parse::<u32>().is_ok());
        let matched = rest
            .strip_prefix("(pid ")
            .and_then(|rest| rest.strip_suffix(')'));
        let is_selection = match (first, rest) {
            ("every", "process") | ("rocprofv3's", "files") | ("cgroup", _) => true,
            ("pid", pids) => are_pids(pids),
            _ => matched.is_some_and(are_pids),
        };
        if !is_selection {
            target.truncate(first.len());
        }
    }
}

pub fn opening(packet: TracePacket) -> Result<Session> {
    let mut bundle = packet.session.unwrap_or_default();
    drop_unasked_arguments(&mut bundle);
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
        start: Time(number(metadata::START)),
        realtime: Time(number(metadata::REALTIME)),
        monotonic: Time(number(metadata::MONOTONIC)),
        host: text(metadata::HOST),
        kernel: text(metadata::KERNEL),
        cpus: number(metadata::CPUS) as u32,
        target: text(metadata::TARGET),
        arguments: number(metadata::ARGUMENTS) != 0,
        sources: text(metadata::SOURCES)
            .split_terminator(',')
            .map(Into::into)
            .collect(),
        sample_hz: number(metadata::SAMPLE_HZ),
        sample_cycles: Some(number(metadata::SAMPLE_CYCLES)).filter(|&cycles| cycles > 0),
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
    let notes = (bundle.metadata.iter())
        .filter(|entry| entry.name().starts_with(metadata::NOTE_PREFIX))
        .map(|entry| super::clipped(entry.string_value()).to_owned());
    let time = find(&bundle, metadata::END_TIME)?.int_value() as u64;
    Some(Item::End(Box::new(End {
        time: Time(time),
        stats: stats.collect(),
        notes: notes.collect(),
    })))
}
