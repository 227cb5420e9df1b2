//! A running OA stream. Dropping it, or the end of the process, stops the OA unit.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Result, anyhow};
use gputrace_counters::oa::MetricSet;
use gputrace_counters::oa::report::{Anchor, Decoder, Statistics};
use gputrace_counters::{Frame, Values};
use gputrace_trace::Nanos;

use super::constants;
use super::i915::{self, Node};
use crate::devices::{Device, sysfs};
use crate::kernel::clock;

/// Reports come at least this often, so that no 32-bit counter wraps twice between two.
const LONGEST_PERIOD: Nanos = Nanos::millis(50);
/// Bounds the work of one call: together, the size of the kernel's buffer.
const READ_SIZE: usize = 256 << 10;
const MAX_READS: usize = 64;

pub struct Stream {
    stream: File,
    node: Node,
    decoder: Decoder,
    constants: Values,
    /// Ticks in a second of the reports' clock and of the engine's. They differ on Xe-HPG.
    report_hz: u64,
    engine_hz: u64,
    buffer: Vec<u8>,
}

impl Stream {
    /// Wakes the GPU, and holds it awake. With no `set`, the built-in one is used.
    pub fn start(device: &Device, set: Option<&MetricSet>, interval_ns: Nanos) -> Result<Self> {
        let platform = super::platform(device).context("the GPU has no OA unit")?;
        let path = device.node();
        let node = Node::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let engine_hz = node.parameter(i915::PARAM_CS_TIMESTAMP_FREQUENCY);
        let engine_hz = engine_hz
            .context("cannot read the timestamp frequency")?
            .max(1);
        let report_hz = node
            .parameter(i915::PARAM_OA_TIMESTAMP_FREQUENCY)
            .unwrap_or(engine_hz);
        let constants = constants::read(&node, device, platform, report_hz)?;

        let basic_set = platform.generation.basic_set();
        let set = set.unwrap_or(&basic_set);
        let format = platform.generation.format();
        let open = |id| node.open_stream(id, format as u64, exponent(interval_ns, report_hz));
        let stream = match node.add_config(&set.guid, &set.register_lists(&constants)) {
            Ok(id) => {
                // An open stream keeps its own reference. Removing the configuration at once
                // leaves nothing behind on any way out, `kill -9` included.
                let stream = open(id);
                node.remove_config(id)
                    .context("cannot remove the OA configuration")?;
                stream
            }
            // Another program, usually Mesa, has loaded it, and it stays theirs.
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                let id = sysfs::number(device.path.join("metrics").join(&set.guid).join("id"));
                open(id.context("the OA configuration was removed while in use")?)
            }
            Err(error) => Err(error),
        };
        let stream = stream.map_err(|error| explain(error, set))?;
        i915::enable(&stream).context("cannot enable the OA stream")?;
        Ok(Self {
            stream,
            node,
            decoder: Decoder::new(format, report_hz, interval_ns),
            constants,
            report_hz,
            engine_hz,
            buffer: vec![0; READ_SIZE],
        })
    }

    /// The intervals that have ended since the last call.
    pub fn read(&mut self) -> Result<Vec<Frame>> {
        let anchor = self.anchor().context("cannot read the GPU's clock")?;
        let mut frames = Vec::new();
        for _ in 0..MAX_READS {
            match self.stream.read(&mut self.buffer) {
                Ok(length) => self
                    .decoder
                    .feed(&self.buffer[..length], anchor, &mut frames)?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot read the OA stream"),
            }
        }
        for frame in &mut frames {
            frame.values.extend(self.constants.clone());
        }
        Ok(frames)
    }

    pub fn statistics(&self) -> Statistics {
        self.decoder.statistics
    }

    /// Taken anew at each read, so that drift does not add up. The quickest of three tries is the
    /// least likely to have been preempted.
    fn anchor(&self) -> io::Result<Anchor> {
        let attempt = || {
            let (before, ticks, after) = (clock::now(), self.node.timestamp()?, clock::now());
            io::Result::Ok((after - before, before.midpoint(after), ticks))
        };
        let (_, time_ns, ticks) = attempt()?.min(attempt()?).min(attempt()?);
        let ticks = u128::from(ticks) * u128::from(self.report_hz) / u128::from(self.engine_hz);
        let ticks = ticks as u32;
        Ok(Anchor { ticks, time_ns })
    }
}

/// The period is 2^(exponent + 1) ticks. At least four reports fall in an interval.
fn exponent(interval_ns: Nanos, ticks_per_second: u64) -> u32 {
    let ticks = (interval_ns / 4).min(LONGEST_PERIOD) * ticks_per_second / Nanos::SECOND;
    ticks.max(2).ilog2() - 1
}

fn explain(error: io::Error, set: &MetricSet) -> anyhow::Error {
    let cause = match error.kind() {
        ErrorKind::PermissionDenied => "it needs root or CAP_PERFMON",
        ErrorKind::ResourceBusy => "another program is using the OA unit",
        _ => "the driver refused it",
    };
    anyhow!(error).context(format!(
        "cannot start OA sampling with {}: {cause}",
        set.name
    ))
}
