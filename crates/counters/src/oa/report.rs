//! Turns the records of an i915 perf stream into counter increases over intervals of trace time.

use anyhow::{Context, Result, ensure};
use gputrace_trace::{Nanos, Time};

use crate::{Frame, Value};

const REPORT_SIZE: usize = 256;
const HEADER_SIZE: usize = 8;
const SAMPLE: u32 = 1;
const REPORT_LOST: u32 = 2;
const BUFFER_LOST: u32 = 3;
/// A 32-bit count of GPU clocks may wrap unseen in a longer gap between reports.
const LONGEST_GAP: Nanos = Nanos::secs(1);

/// The values are the kernel's format numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    A32u40A4u32 = 10,
    A24u40A14u32 = 12,
}

struct Field {
    name: String,
    low: usize,
    /// Where a 40-bit counter keeps its top byte.
    high: Option<usize>,
}

impl Format {
    pub fn counter_names(self) -> Vec<String> {
        self.fields().into_iter().map(|field| field.name).collect()
    }

    /// The timestamp comes first.
    fn fields(self) -> Vec<Field> {
        let narrow = |name: &str, low| Field {
            name: format!("oa.{name}"),
            low,
            high: None,
        };
        let mut fields = vec![narrow("timestamp_ticks", 4), narrow("gpu_ticks", 12)];
        for n in 0..36 {
            let wide = match self {
                Self::A32u40A4u32 => n < 32,
                Self::A24u40A14u32 => matches!(n, 4..=23 | 28..=31),
            };
            fields.push(Field {
                high: wide.then_some(160 + n),
                ..narrow(&format!("a{n}"), 16 + 4 * n)
            });
        }
        if self == Self::A24u40A14u32 {
            fields.extend([narrow("a36", 160), narrow("a37", 184)]);
        }
        fields.extend((0..8).map(|n| narrow(&format!("b{n}"), 192 + 4 * n)));
        fields.extend((0..8).map(|n| narrow(&format!("c{n}"), 224 + 4 * n)));
        fields
    }
}

type Report = [u8; REPORT_SIZE];

impl Field {
    fn read(&self, report: &Report) -> u64 {
        let low: u32 = bytemuck::pod_read_unaligned(&report[self.low..self.low + 4]);
        u64::from(low) | self.high.map_or(0, |at| u64::from(report[at]) << 32)
    }

    fn increase(&self, before: &Report, after: &Report) -> u64 {
        let bits = if self.high.is_some() { 40 } else { 32 };
        self.read(after).wrapping_sub(self.read(before)) % (1 << bits)
    }
}

/// One moment on both clocks. It places the reports within a minute or so of it.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub ticks: u32,
    pub time_ns: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub reports: u64,
    /// Times that the hardware dropped reports. Counts stay right, at a coarser grain.
    pub reports_lost: u64,
    /// Times that the counts of a stretch were lost, which leaves a gap.
    pub gaps: u64,
}

pub struct Decoder {
    fields: Vec<Field>,
    ticks_per_second: u64,
    interval_ns: Nanos,
    previous: Option<Report>,
    previous_ns: Time,
    sums: Vec<u64>,
    start_ns: Time,
    due_ns: Time,
    pub statistics: Statistics,
}

impl Decoder {
    pub fn new(format: Format, ticks_per_second: u64, interval_ns: Nanos) -> Self {
        let fields = format.fields();
        Self {
            sums: vec![0; fields.len()],
            fields,
            ticks_per_second: ticks_per_second.max(1),
            interval_ns: interval_ns.max(Nanos(1)),
            previous: None,
            previous_ns: Time::ZERO,
            start_ns: Time::ZERO,
            due_ns: Time::ZERO,
            statistics: Statistics::default(),
        }
    }

    /// Takes what one `read` gave, which is whole records.
    pub fn feed(&mut self, mut records: &[u8], anchor: Anchor, out: &mut Vec<Frame>) -> Result<()> {
        while !records.is_empty() {
            let &[a, b, c, d, _, _, low, high] = records
                .first_chunk()
                .context("an OA record's header is cut short")?;
            let size = usize::from(u16::from_le_bytes([low, high]));
            let fits = (HEADER_SIZE..=records.len()).contains(&size);
            ensure!(fits, "an OA record states the impossible size {size}");
            match u32::from_le_bytes([a, b, c, d]) {
                SAMPLE => {
                    let report = records[HEADER_SIZE..size].try_into();
                    self.add(
                        report.context("an OA report is not 256 bytes")?,
                        anchor,
                        out,
                    );
                }
                REPORT_LOST => self.statistics.reports_lost += 1,
                BUFFER_LOST => self.leave_gap(out),
                _ => {}
            }
            records = &records[size..];
        }
        Ok(())
    }

    fn add(&mut self, report: &Report, anchor: Anchor, out: &mut Vec<Frame>) {
        self.statistics.reports += 1;
        let ticks = (self.fields[0].read(report) as u32).wrapping_sub(anchor.ticks) as i32;
        let offset_ns = i64::from(ticks) * 1_000_000_000 / self.ticks_per_second as i64;
        // Anchors jitter, and time must not run backwards.
        let time_ns = anchor.time_ns.shifted(offset_ns).max(self.previous_ns);
        if self.previous.is_some() && time_ns - self.previous_ns > LONGEST_GAP {
            self.leave_gap(out);
        }
        self.previous_ns = time_ns;
        let Some(previous) = self.previous.replace(*report) else {
            (self.start_ns, self.due_ns) = (time_ns, time_ns + self.interval_ns);
            return;
        };
        for (sum, field) in self.sums.iter_mut().zip(&self.fields) {
            *sum += field.increase(&previous, report);
        }
        if time_ns >= self.due_ns {
            self.flush(out);
            self.due_ns += self.interval_ns * ((time_ns - self.due_ns) / self.interval_ns + 1);
        }
    }

    fn leave_gap(&mut self, out: &mut Vec<Frame>) {
        self.flush(out);
        self.previous = None;
        self.statistics.gaps += 1;
    }

    fn flush(&mut self, out: &mut Vec<Frame>) {
        if self.previous_ns > self.start_ns {
            let sums = self.fields.iter().zip(&mut self.sums);
            let take = |(field, sum): (&Field, &mut u64)| {
                (field.name.clone(), Value::Int(std::mem::take(sum)))
            };
            out.push(Frame {
                start_ns: Some(self.start_ns),
                end_ns: self.previous_ns,
                values: sums.map(take).collect(),
                ..Frame::default()
            });
            self.start_ns = self.previous_ns;
        }
    }
}
