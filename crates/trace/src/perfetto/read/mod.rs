//! Reads a trace back as the items that were written, in constant memory.

mod intern;
mod sched;
pub mod session;
mod slices;
mod tracks;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail};
use gputrace_proto::{ProcessTree, TracePacket, trace_packet::Data};

use self::{intern::Interned, sched::Cpus, slices::Slices, tracks::Tracks};
use super::framing::{self, Packets};
use super::{STATE_CLEARED, checksum::Mismatch};
use crate::timeline::{Complete, Item, Process, Sample, Text, Thread, ThreadId};
use crate::{Pid, Tid, Time};

/// Yields [`Item::Session`] first. A file that was cut yields what is whole in it, and no [`Item::End`].
pub struct Reader<R> {
    packets: Packets<R>,
    interned: Interned,
    tracks: Tracks,
    slices: Slices,
    cpus: Cpus,
    ready: VecDeque<Item>,
    keeps_arguments: bool,
    failed: bool,
}

impl Reader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || Self::new(BufReader::with_capacity(1 << 16, File::open(path)?));
        open().with_context(|| format!("cannot read {}", path.display()))
    }
}

impl<R: BufRead> Reader<R> {
    /// Fails if the input is not a gputrace trace.
    pub fn new(mut input: R) -> Result<Self> {
        match input.fill_buf()? {
            [] => bail!("the file is empty; record it again"),
            [0x1f, 0x8b, ..] => bail!("the file is compressed with gzip; unpack it first"),
            start if super::recordings(start).is_some() => {
                bail!("it is merged; give one host's own trace")
            }
            [framing::PACKET_TAG, ..] => {}
            _ => bail!("it is not a Perfetto trace; give a file that `gputrace record` wrote"),
        }
        let mut packets = Packets::new(input);
        let session = match packets
            .next()
            .and_then(|first| first.map(framing::decode).transpose())
        {
            Ok(Some(packet)) => session::opening(packet)?,
            Ok(None) => {
                bail!("it ends inside its first packet, so it holds nothing; record it again")
            }
            Err(error) if error.is::<Mismatch>() => {
                bail!("the trace's header is corrupt; copy or record it again")
            }
            Err(_) => bail!("it is not a Perfetto trace; give a file that `gputrace record` wrote"),
        };
        Ok(Self {
            packets,
            interned: Interned::default(),
            tracks: Tracks::default(),
            slices: Slices::default(),
            cpus: Cpus::default(),
            keeps_arguments: session.arguments,
            ready: [Item::Session(Box::new(session))].into(),
            failed: false,
        })
    }

    fn read(&mut self) -> Result<Option<Item>> {
        while self.ready.is_empty() {
            let Some(packet) = self.packets.next()? else {
                break;
            };
            let packet = framing::decode(packet)?;
            self.decode(packet)?;
        }
        Ok(self.ready.pop_front())
    }

    fn decode(&mut self, packet: TracePacket) -> Result<()> {
        if packet.sequence_flags() & STATE_CLEARED != 0 {
            self.interned = Interned::default();
            self.tracks.end_segment();
        }
        let time = Time(packet.timestamp());
        if let Some(data) = packet.interned_data {
            self.interned.add(data)?;
        }
        match packet.data {
            Some(Data::FtraceEvents(bundle)) => self.cpus.decode(bundle, &mut self.ready)?,
            Some(Data::ProcessTree(tree)) if !tree.repeat() => {
                self.ready.extend(tasks(time, tree, self.keeps_arguments))
            }
            Some(Data::TrackDescriptor(track)) => self.ready.extend(self.tracks.add(track)?),
            Some(Data::TrackEvent(event)) => {
                self.ready.extend(
                    self.slices
                        .decode(time, event, &self.tracks, &self.interned)?,
                );
            }
            Some(Data::PerfSample(sample)) => self.ready.push_back(Item::Sample(Sample {
                time,
                cpu: sample.cpu() as u16,
                thread: ThreadId {
                    pid: Pid(sample.pid()),
                    tid: Tid(sample.tid()),
                },
                stack: self.interned.stack(sample.callstack_iid())?,
            })),
            Some(Data::Complete(_)) => self.ready.push_back(Item::Complete(Complete::until(time))),
            Some(Data::ChromeEvents(bundle)) => self.ready.extend(session::closing(bundle)),
            _ => {}
        }
        Ok(())
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let item = self.read().with_context(|| {
            format!(
                "the trace is corrupt near byte {}; copy or record it again",
                self.packets.frames.offset
            )
        });
        self.failed = item.is_err();
        item.transpose()
    }
}

/// Summaries keep a bounded number of names, which bounds memory only if each is bounded too.
fn clipped(text: &str) -> &str {
    const MAX_TEXT_BYTES: usize = 8 << 10;
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn task_name(name: &str) -> Text {
    /// A file name of 255 bytes that are no UTF-8.
    const MAX_NAME_BYTES: usize = 3 * 255;
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()
}

fn tasks(time: Time, tree: ProcessTree, keeps_arguments: bool) -> impl Iterator<Item = Item> {
    let processes = tree.processes.into_iter().map(move |process| {
        let (pid, parent) = (Pid(process.pid() as u32), Pid(process.ppid() as u32));
        let mut words = process.cmdline.into_iter();
        let name = task_name(&words.next().unwrap_or_default());
        Item::Process(Box::new(Process {
            time,
            pid,
            parent,
            name,
            arguments: words.filter(|_| keeps_arguments).collect(),
        }))
    });
    let threads = tree.threads.into_iter().map(move |thread| {
        let id = ThreadId {
            pid: Pid(thread.tgid() as u32),
            tid: Tid(thread.tid() as u32),
        };
        Item::Thread(Thread {
            time,
            id,
            name: task_name(thread.name()),
        })
    });
    processes.chain(threads)
}
