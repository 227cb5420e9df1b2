//! Streams items as compressed chunks of packets, grouped into segments that share no interned data.

mod columns;
mod intern;
mod nesting;
mod sched;
mod session;
mod slices;
mod tasks;
mod tracks;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use flate2::{Compression, write::ZlibEncoder};
use gputrace_proto::{PerfSample, TracePacket, trace_packet::Data};
use rustc_hash::FxHashMap;

use self::{intern::Interner, sched::Bundles, tasks::Tasks, tracks::Tracks};
use super::framing::{self, PACKET};
use super::wire::{self, Value::Bytes};
use super::{NEEDS_STATE, STATE_CLEARED};
use crate::timeline::{Item, JobId, Sample, Session, Sink};
use crate::{Nanos, Tid, Time, breaks};

/// Perfetto asks for compressed chunks of under 512 KB.
const CHUNK_BYTES: usize = 256 << 10;
/// So much is compressed between [`breaks`].
const PIECE_BYTES: usize = 4 << 10;
const FLUSH: Nanos = Nanos::millis(400);
const SEGMENT: Nanos = Nanos::secs(10);
/// Ends a segment early, which bounds the writer's memory and the reader's.
const SEGMENT_INTERNED_BYTES: usize = 8 << 20;
const SEQUENCE: u32 = 1;

pub struct Writer<W> {
    output: W,
    written: Arc<AtomicU64>,
    /// By [`Pace`].
    compressors: [ZlibEncoder<Vec<u8>>; 2],
    session: Session,
    chunk: Chunk,
    tracks: Tracks,
    tasks: Tasks,
    bundles: Bundles,
    /// The lanes of jobs that are written as begun.
    begun_lanes: FxHashMap<JobId, usize>,
    flushed_at: Time,
    segment_start: Time,
}

/// A chunk that fills before it is due comes from a storm, when CPU time matters more than size.
#[derive(Clone, Copy)]
enum Pace {
    Calm,
    Storm,
}

/// Packets that await compression.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    interner: Interner,
    in_segment: bool,
}

impl Chunk {
    fn push(&mut self, timestamp: Option<Time>, data: Data) {
        let packet = self.packet(timestamp, Some(data));
        wire::put_message(PACKET, &packet, &mut self.bytes);
    }

    /// Adds a packet whose data, the field of that number, is already encoded.
    fn push_encoded(&mut self, field: u32, data: &[u8]) {
        let mut packet = prost::Message::encode_to_vec(&self.packet(None, None));
        wire::put(field, Bytes(data), &mut packet);
        wire::put(PACKET, Bytes(&packet), &mut self.bytes);
    }

    /// The next packet, which carries whatever was interned since the last.
    fn packet(&mut self, timestamp: Option<Time>, data: Option<Data>) -> TracePacket {
        let flags = if self.in_segment {
            NEEDS_STATE
        } else {
            STATE_CLEARED | NEEDS_STATE
        };
        self.in_segment = true;
        TracePacket {
            timestamp: timestamp.map(|time| time.0),
            trusted_packet_sequence_id: Some(SEQUENCE),
            interned_data: self.interner.take_new(),
            sequence_flags: Some(flags),
            data,
            session: None,
        }
    }
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self {
            output,
            written: Arc::default(),
            compressors: [2, 1].map(|level| ZlibEncoder::new(Vec::new(), Compression::new(level))),
            session: Session::default(),
            chunk: Chunk::default(),
            tracks: Tracks::default(),
            tasks: Tasks::default(),
            bundles: Bundles::default(),
            begun_lanes: FxHashMap::default(),
            flushed_at: Time::ZERO,
            segment_start: Time::ZERO,
        }
    }

    /// The number of bytes written so far, for another thread to watch.
    pub fn written(&self) -> Arc<AtomicU64> {
        self.written.clone()
    }

    fn write(&mut self, item: &Item) -> io::Result<()> {
        match item {
            Item::Session(session) => {
                self.segment_start = session.start;
                self.session = (**session).clone();
                self.write_packets(session::opening(session))?;
            }
            Item::End(end) => {
                self.flush(Pace::Calm)?;
                self.write_packets([session::closing(&self.session, end)])?;
            }
            Item::Device(device) => self.tracks.declare(&mut self.chunk, device),
            Item::Process(process) => {
                self.make_way(process.pid.main_thread(), process.time);
                self.tasks.set_process(&mut self.chunk, process);
            }
            Item::Thread(thread) => {
                self.make_way(thread.id.tid, thread.time);
                self.tasks.set_thread(&mut self.chunk, thread);
                self.bundles.forget_name(thread.id.tid);
            }
            Item::Exit(exit) => {
                self.tasks.exit(exit);
                self.tracks.exit(exit);
                self.bundles.exit(exit);
            }
            Item::Switch(switch) => self
                .bundles
                .switch(&mut self.chunk, &mut self.tasks, switch),
            Item::Wakeup(wakeup) => self
                .bundles
                .wakeup(&mut self.chunk, &mut self.tasks, wakeup),
            Item::Sample(sample) => self.sample(sample),
            Item::Block(block) => self.block(block),
            Item::ShortBlocks(sum) => self.short_blocks(sum),
            Item::Submission(submission) => self.submission(submission),
            Item::JobBegun(job) => self.job_begun(job),
            Item::Job(job) => self.job(job),
            Item::Wait(wait) => self.wait(wait),
            Item::Span(span) => self.span(span),
            Item::Counter(counter) => self.counter(counter),
            Item::Loss(loss) => self.loss(loss),
            Item::Complete(complete) => {
                self.bundles.drain_into(&mut self.chunk);
                self.chunk.push(Some(complete.time), Data::Complete(true));
            }
        }
        if self.chunk.interner.bytes() > SEGMENT_INTERNED_BYTES {
            self.end_segment()?;
        } else if self.chunk.bytes.len() + self.bundles.estimated_bytes() > CHUNK_BYTES {
            self.flush(Pace::Storm)?;
        }
        Ok(())
    }

    /// An id's last owner has its switches and its exit written before the next one is named.
    fn make_way(&mut self, tid: Tid, time: Time) {
        let is_reused = self.tasks.take_vacated(tid);
        if is_reused {
            self.bundles.free(tid, time - Nanos(1));
        }
        if is_reused || self.tasks.has_exited(tid) {
            self.bundles.drain_into(&mut self.chunk);
        }
    }

    fn sample(&mut self, sample: &Sample) {
        const KERNEL: i32 = 1;
        const USER: i32 = 2;
        self.tasks.mention(&mut self.chunk, sample.thread.tid);
        let in_kernel = sample
            .stack
            .frames()
            .last()
            .is_some_and(|frame| frame.is_kernel());
        let data = PerfSample {
            cpu: Some(sample.cpu.into()),
            pid: Some(sample.thread.pid.0),
            tid: Some(sample.thread.tid.0),
            callstack_iid: Some(self.chunk.interner.callstack(&sample.stack)),
            cpu_mode: Some(if in_kernel { KERNEL } else { USER }),
        };
        self.chunk.push(Some(sample.time), Data::PerfSample(data));
    }

    fn end_segment(&mut self) -> io::Result<()> {
        self.flush(Pace::Calm)?;
        self.chunk.interner = Interner::default();
        self.chunk.in_segment = false;
        self.tracks.end_segment();
        self.tasks.end_segment();
        self.segment_start = self.flushed_at;
        Ok(())
    }

    fn flush(&mut self, pace: Pace) -> io::Result<()> {
        self.bundles.drain_into(&mut self.chunk);
        if self.chunk.bytes.is_empty() {
            return Ok(());
        }
        let compressor = &mut self.compressors[pace as usize];
        for piece in self.chunk.bytes.chunks(PIECE_BYTES) {
            breaks::offer();
            compressor.write_all(piece)?;
        }
        self.chunk.bytes.clear();
        let data = Some(Data::CompressedPackets(compressor.reset(Vec::new())?));
        self.write_packets([TracePacket {
            data,
            ..TracePacket::default()
        }])
    }

    fn write_packets(&mut self, packets: impl IntoIterator<Item = TracePacket>) -> io::Result<()> {
        let mut bytes = Vec::new();
        for packet in packets {
            framing::frame(prost::Message::encode_to_vec(&packet), &mut bytes);
        }
        self.output.write_all(&bytes)?;
        self.written
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.output.flush()
    }
}

const WRITE_FAILED: &str = "cannot write the trace; what was written before is readable";

impl<W: Write + Send> Sink for Writer<W> {
    fn item(&mut self, item: Item) -> Result<()> {
        self.write(&item).context(WRITE_FAILED)
    }

    fn progress(&mut self, time: Time) -> Result<()> {
        if time - self.flushed_at < FLUSH {
            return Ok(());
        }
        self.flushed_at = time;
        let segment_over = time - self.segment_start >= SEGMENT;
        if segment_over {
            self.end_segment()
        } else {
            self.flush(Pace::Calm)
        }
        .context(WRITE_FAILED)
    }
}
