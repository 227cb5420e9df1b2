//! Several hosts' traces as one, input after input, in constant memory. See `docs/fleet.md`.

mod packet;
mod plan;
mod private;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::ZlibEncoder};
use gputrace_proto::{ChromeEventBundle, chrome_event_bundle::Metadata};
use prost::Message;

use self::packet::{CHROME_EVENTS, Mover, Shared};
use self::plan::{Input, Plan};
use crate::perfetto::container::{CLOSING, PART, Part};
use crate::perfetto::framing::{self, COMPRESSED_PACKETS};
use crate::perfetto::metadata::{number, text};
use crate::perfetto::wire::{self, Value::Bytes, put};
use crate::perfetto::{FORMAT_VERSION, metadata};

/// A host's number must fit the top bits of a flow's id.
const MAX_INPUTS: usize = 10_000;
const CHUNK_BYTES: usize = 256 << 10;
const WRITE_FAILED: &str = "cannot write the merged trace";

/// Merges the traces that `open` gives for each position in `names`, and opens each more than once.
/// Returns what the user should know about the result.
pub fn merge<R: BufRead>(
    names: &[String],
    open: impl Fn(usize) -> Result<R>,
    output: impl Write,
) -> Result<Vec<String>> {
    ensure!(
        names.len() <= MAX_INPUTS,
        "at most {MAX_INPUTS} traces can be merged"
    );
    let survey = |(position, name): (usize, &String)| {
        Input::survey(name.clone(), || open(position))
            .with_context(|| format!("cannot read {name}"))
    };
    let inputs: Vec<_> = names
        .iter()
        .enumerate()
        .map(survey)
        .collect::<Result<_>>()?;
    let Plan {
        hosts,
        machines,
        mut notes,
    } = Plan::new(&inputs);
    let mut output = Packets {
        output,
        chunk: Vec::new(),
        recordings: inputs.iter().flat_map(|input| &input.session).count() as u32,
    };
    let mut shared = Shared::default();
    shared.last_machine = hosts.len().saturating_sub(1) as u64;
    let mut closing = vec![number(metadata::FORMAT, FORMAT_VERSION as u64)];
    let (mut all_whole, mut common) = (true, i64::MIN..i64::MAX);
    // Perfetto numbers machines as it meets them.
    let mut order: Vec<_> = inputs.iter().zip(&machines).enumerate().collect();
    order.sort_by_key(|&(_, (input, machine))| (machine, input.session.is_none()));
    for (position, (input, &machine)) in order {
        let host = &hosts[machine];
        let name = input.session.as_ref().map(|_| &*host.name);
        let mut mover = Mover::new(&mut shared, machine as u64, host.shift, name);
        mover.drops_arguments = (input.session.as_ref()).is_some_and(|session| !session.arguments);
        let (is_whole, own) = (output.copy(open(position)?, mover, name))
            .with_context(|| format!("cannot merge {}", input.name))?;
        if !is_whole {
            notes.push(format!(
                "{} is cut short; what is whole in it is merged",
                input.name
            ));
        }
        all_whole &= is_whole;
        if let Some(time) = recorded_time(&own) {
            common = common.start.max(time.start)..common.end.min(time.end);
        }
        closing.extend(own.into_iter().map(|entry| Metadata {
            name: Some(format!("machine{machine}.{}", entry.name())),
            ..entry
        }));
    }
    if common.is_empty() {
        notes.push(
            "the recordings have no moment in common; if they should, check the hosts' clocks"
                .into(),
        );
    }
    for (machine, host) in hosts.iter().enumerate() {
        let key = |name| format!("machine{machine}.{name}");
        closing.push(number(&key("shift_ns"), host.shift as u64));
        closing.push(text(&key("name"), &host.name));
    }
    closing.extend(all_whole.then(|| number(metadata::END_MARKER, 1)));
    output.begin(None)?;
    output.plain(
        CHROME_EVENTS,
        &ChromeEventBundle { metadata: closing }.encode_to_vec(),
    )?;
    Ok(notes)
}

fn recorded_time(closing: &[Metadata]) -> Option<Range<i64>> {
    let find = |name| closing.iter().find(|entry| entry.name() == name)?.int_value;
    Some(find(metadata::START)?..find(metadata::END_TIME)?)
}

struct Packets<W> {
    output: W,
    /// Packets that await compression.
    chunk: Vec<u8>,
    recordings: u32,
}

impl<W: Write> Packets<W> {
    /// Returns whether the input is whole, and a recording's closing metadata.
    fn copy(
        &mut self,
        input: impl BufRead,
        mut mover: Mover,
        host: Option<&str>,
    ) -> Result<(bool, Vec<Metadata>)> {
        self.begin(host)?;
        let (mut packets, mut closing) = (framing::Packets::new(input), None);
        while let Some(packet) = packets
            .next()
            .context("it is corrupt; copy or record it again")?
        {
            ensure!(
                closing.is_none(),
                "it goes on after its recording ends, as joined files do; give each one apart"
            );
            match host.and_then(|_| wire::messages(packet, CHROME_EVENTS).next()) {
                Some(bundle) => closing = Some(mover.metadata(bundle)?),
                None => mover.packet(packet, &mut self.chunk)?,
            }
            if self.chunk.len() >= CHUNK_BYTES {
                self.flush()?;
            }
        }
        self.flush()?;
        let Some(closing) = closing else {
            return Ok((!packets.frames.is_cut && host.is_none(), Vec::new()));
        };
        let mut packet = Vec::new();
        put(CHROME_EVENTS, Bytes(&closing.encode_to_vec()), &mut packet);
        self.plain(CLOSING, &packet)?;
        Ok((true, closing.metadata))
    }

    fn begin(&mut self, host: Option<&str>) -> Result<()> {
        let part = Part {
            host: host.map(Into::into),
            recordings: self.recordings,
        };
        self.plain(PART, &part.encode_to_vec())
    }

    fn flush(&mut self) -> Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let mut compressor = ZlibEncoder::new(Vec::new(), Compression::new(2));
        compressor.write_all(&self.chunk)?;
        self.chunk.clear();
        self.plain(COMPRESSED_PACKETS, &compressor.finish()?)
    }

    /// Writes a packet of one field.
    fn plain(&mut self, field: u32, bytes: &[u8]) -> Result<()> {
        let (mut packet, mut framed) = (Vec::new(), Vec::new());
        put(field, Bytes(bytes), &mut packet);
        framing::frame(packet, &mut framed);
        self.output.write_all(&framed).context(WRITE_FAILED)
    }
}
