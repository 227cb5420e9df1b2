//! A profile in pprof's format: the fields of its `profile.proto` that are needed, gzipped.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use gputrace_trace::text::printable;
use gputrace_trace::{Frame, Module, Time};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::summary::Snapshot;
use crate::summary::profile::{self, Weight};

/// A message that is encoded twice in a row reads as one, with the lists joined.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The leaf comes first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Keeps a reader from looking for the file, to name the frames again.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

#[derive(Default)]
struct Tables<'a> {
    profile: Profile,
    strings: FxHashMap<String, u64>,
    mappings: FxHashMap<&'a Module, u64>,
    functions: FxHashMap<(u64, u64), u64>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: &str) -> u64 {
        let table = &mut self.profile.string_table;
        *self
            .strings
            .entry(printable(text).into())
            .or_insert_with_key(|text| {
                table.push(text.clone());
                table.len() as u64 - 1
            })
    }

    fn mapping(&mut self, module: &'a Module) -> u64 {
        let next = self.mappings.len() as u64 + 1;
        let id = *self.mappings.entry(module).or_insert(next);
        if id == next {
            let build_id = hex::encode(&module.build_id);
            let (filename, build_id) = (self.string(&module.path), self.string(&build_id));
            self.profile.mapping.push(Mapping {
                id,
                filename,
                build_id,
                has_functions: true,
            });
        }
        id
    }

    fn add_location(&mut self, frame: &'a Frame) {
        let (file, line) = frame.source().unwrap_or_default();
        let line = u64::from(line);
        let (name, filename) = (self.string(&frame.name()), self.string(file));
        let next = self.functions.len() as u64 + 1;
        let function_id = *self.functions.entry((name, filename)).or_insert(next);
        if function_id == next {
            self.profile.function.push(Function {
                id: next,
                name,
                filename,
            });
        }
        let location = Location {
            id: self.profile.location.len() as u64 + 1,
            mapping_id: self.mapping(&frame.module),
            line: vec![Line { function_id, line }],
        };
        self.profile.location.push(location);
    }
}

/// `realtime` is the wall-clock time at the start of the recording.
pub fn write(
    snapshot: &Snapshot,
    profile: &profile::Profile,
    weight: Weight,
    realtime: Time,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut tables = Tables::default();
    tables.string("");
    let (counted, timed) = match weight {
        Weight::Cpu => ("samples", "cpu"),
        Weight::Gpu => ("jobs", "gpu"),
        Weight::Wait => ("waits", "gpu_wait"),
        Weight::OffCpu => ("blocks", "off_cpu"),
    };
    let (measure, period) = match (weight, snapshot.sample_cycles, snapshot.sample_hz) {
        (Weight::Cpu, Some(cycles), _) => (("cycles", "count"), cycles),
        (Weight::Cpu, _, Some(hz)) => ((timed, "nanoseconds"), 1_000_000_000 / hz),
        _ => ((timed, "nanoseconds"), 1),
    };
    let types = [(counted, "count"), measure].map(|(kind, unit)| ValueType {
        kind: tables.string(kind),
        unit: tables.string(unit),
    });
    // The first mapping is taken for the program's.
    if let Some(frame) = profile
        .frames()
        .iter()
        .find(|frame| !profile::is_system(frame))
    {
        tables.mapping(&frame.module);
    }
    profile
        .frames()
        .iter()
        .for_each(|frame| tables.add_location(frame));

    let mut output = GzEncoder::new(output, Compression::fast());
    let processes = super::processes(snapshot);
    for stack in profile.stacks() {
        let process = processes.get(&stack.pid);
        let (name, pid) = process.map_or(("", stack.pid), |process| (&process.name, process.pid));
        let labels = [("process", name), ("pid", &pid.to_string())];
        let sample = Sample {
            location_id: profile.path(stack).map(|frame| frame as u64 + 1).collect(),
            value: vec![stack.count, stack.weight.saturating_mul(period)],
            label: labels
                .map(|(key, text)| Label {
                    key: tables.string(key),
                    text: tables.string(text),
                })
                .into(),
        };
        output.write_all(
            &Profile {
                sample: vec![sample],
                ..Profile::default()
            }
            .encode_to_vec(),
        )?;
    }
    let rest = Profile {
        comment: super::gaps(snapshot)
            .iter()
            .map(|warning| tables.string(warning))
            .collect(),
        sample_type: types.into(),
        time_nanos: (realtime + snapshot.from_ns).0,
        duration_nanos: snapshot.duration_ns.0,
        period_type: Some(types[1]),
        period,
        ..tables.profile
    };
    output.write_all(&rest.encode_to_vec())?;
    output.finish().map(drop)
}
