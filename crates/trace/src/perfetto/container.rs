//! Reads a merged trace host by host. Each input follows a packet that names it.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, bail};
use prost::Message;

use super::framing::{Frames, PACKET};
use super::wire::{self, Value};

/// Fields of a packet that are gputrace's own, and that Perfetto skips.
pub const PART: u32 = 47001;
/// A recording's closing packet. Perfetto must see only the merged trace's.
pub const CLOSING: u32 = 47002;

#[derive(Clone, PartialEq, Message)]
pub struct Part {
    /// Absent before another tool's packets, and before the closing one.
    #[prost(string, optional, tag = "1")]
    pub host: Option<String>,
    /// The number of recordings in the whole file.
    #[prost(uint32, tag = "2")]
    pub recordings: u32,
}

/// The number of recordings, if `start` is the start of a merged trace.
pub fn recordings(start: &[u8]) -> Option<u32> {
    let packet = wire::messages(start, PACKET).next()?;
    let part = Part::decode(wire::messages(packet, PART).next()?);
    Some(part.ok()?.recordings)
}

/// As a reader, it gives the current host's recording.
pub struct Hosts<R> {
    frames: Frames<R>,
    framed: Vec<u8>,
    position: usize,
    /// The part that comes next, once the current one has ended.
    pending: Option<Part>,
}

impl<R: BufRead> Hosts<R> {
    pub fn new(input: R) -> Self {
        Self {
            frames: Frames::new(input),
            framed: Vec::new(),
            position: 0,
            pending: None,
        }
    }

    /// Moves to the next host that has a recording, and returns its name.
    pub fn advance(&mut self) -> Result<Option<String>> {
        loop {
            while self
                .refill()
                .context("the trace is corrupt; merge it again")?
            {}
            match self.pending.take() {
                Some(Part { host: None, .. }) => {}
                part => return Ok(part.and_then(|part| part.host)),
            }
        }
    }

    /// Moves to the host of this name, or else to the first.
    pub fn select(mut self, wanted: Option<&str>) -> Result<Self> {
        let mut names = Vec::new();
        while let Some(name) = self.advance()? {
            if wanted.is_none_or(|wanted| wanted == name) {
                return Ok(self);
            }
            names.push(name);
        }
        match wanted.filter(|_| !names.is_empty()) {
            Some(wanted) => bail!(
                "it has no host {wanted}; choose one of {}",
                names.join(", ")
            ),
            None => bail!("it holds only other tools' traces; open it in Perfetto"),
        }
    }

    /// Returns false at the end of the part.
    fn refill(&mut self) -> Result<bool> {
        self.framed.clear();
        self.position = 0;
        if self.pending.is_some() || !self.frames.advance()? {
            return Ok(false);
        }
        let packet = match wire::fields(&self.frames.packet).next() {
            Some(Ok((PART, Value::Bytes(part)))) => {
                self.pending = Some(Part::decode(part)?);
                return Ok(false);
            }
            Some(Ok((CLOSING, Value::Bytes(closing)))) => closing,
            _ => &self.frames.packet,
        };
        wire::put(PACKET, Value::Bytes(packet), &mut self.framed);
        Ok(true)
    }
}

impl<R: BufRead> BufRead for Hosts<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position == self.framed.len() {
            self.refill().map_err(io::Error::other)?;
        }
        Ok(&self.framed[self.position..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
    }
}

impl<R: BufRead> Read for Hosts<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
