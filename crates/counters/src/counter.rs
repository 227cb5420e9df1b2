//! What the catalogue knows about one counter.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use uuid::Uuid;

use super::formula::Formula;
use super::{cpu, oa, vendor};

#[derive(Clone, Debug)]
pub struct Counter {
    pub name: String,
    pub group: String,
    pub description: String,
    /// Such as `%`, `W` or `bytes`; empty for a plain number.
    pub unit: String,
    pub data_type: DataType,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Origin {
    File(SysfsFile),
    GpuMetrics,
    /// Whether the GPU is suspended.
    PowerState,
    Pmu(PmuEvent),
    Vendor(vendor::Library, vendor::Quantity),
    Oa,
    Cpu(cpu::Event),
    Ibs,
    Software,
    /// Read by rocprofv3.
    Dispatch,
    Formula(Derivation),
}

/// A sysfs file that holds one number.
#[derive(Clone, Debug)]
pub struct SysfsFile {
    pub path: PathBuf,
    pub divisor: u32,
    /// Whether reading it can wake the GPU.
    pub wakes: bool,
}

/// An event of a GPU driver's perf PMU.
#[derive(Clone, Debug)]
pub struct PmuEvent {
    pub pmu_type: u32,
    pub cpu: u32,
    /// Counts are summed. Those after the first are for engine instances that may not exist.
    pub configs: Vec<u64>,
    /// Whether the GPU stays awake for as long as the event is open.
    pub holds_awake: bool,
}

#[derive(Clone, Debug)]
pub struct Derivation {
    pub formula: Formula,
    /// The programming of the OA unit that gives the formula's inputs their meaning.
    pub oa_set: Option<Arc<oa::MetricSet>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Read from the hardware or its driver
    Hardware,
    /// A formula over other counters
    Derived,
    /// Counted by the tracer
    Software,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DataType {
    Uint64,
    Float64,
}

/// What decides when a counter has a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SampleType {
    /// Read at each interval.
    Polled,
    /// Written by the hardware, on its own clock.
    Streamed,
    /// Summed from the jobs and waits of a recording.
    Traced,
    /// Counted for each thread of a recording.
    Thread,
    /// Counted by function, from instruction samples.
    Instruction,
    /// Counted for each dispatch of a kernel.
    Dispatch,
}

impl Counter {
    /// An integer counter whose group is the first part of its name.
    pub fn new(name: &str, unit: &str, description: &str, origin: Origin) -> Self {
        Self {
            name: name.to_owned(),
            group: name.split('.').next().unwrap_or(name).to_owned(),
            description: description.to_owned(),
            unit: unit.to_owned(),
            data_type: DataType::Uint64,
            origin,
        }
    }

    pub fn derived(name: &str, unit: &str, description: &str, formula: Formula) -> Self {
        let oa_set = None;
        let origin = Origin::Formula(Derivation { formula, oa_set });
        Self::new(name, unit, description, origin).float_if(true)
    }

    pub fn float_if(mut self, float: bool) -> Self {
        self.data_type = match float {
            true => DataType::Float64,
            false => DataType::Uint64,
        };
        self
    }

    pub fn kind(&self) -> Kind {
        match self.origin {
            Origin::Formula(_) => Kind::Derived,
            Origin::Software => Kind::Software,
            _ => Kind::Hardware,
        }
    }

    /// The same for a name on every machine and in every release.
    pub fn uuid(&self) -> Uuid {
        let name = format!("gputrace:counter:{}", self.name.to_ascii_lowercase());
        Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes())
    }

    pub fn derivation(&self) -> Option<&Derivation> {
        match &self.origin {
            Origin::Formula(derivation) => Some(derivation),
            _ => None,
        }
    }

    pub fn oa_set(&self) -> Option<&Arc<oa::MetricSet>> {
        self.derivation()?.oa_set.as_ref()
    }

    /// The counters that its formula names.
    pub fn inputs(&self) -> &[String] {
        self.derivation().map_or(&[], |d| d.formula.inputs())
    }
}

impl Origin {
    /// `None` for a formula, whose inputs decide.
    pub fn sample_type(&self) -> Option<SampleType> {
        Some(match self {
            Self::File(_)
            | Self::GpuMetrics
            | Self::PowerState
            | Self::Pmu(_)
            | Self::Vendor(..) => SampleType::Polled,
            Self::Oa => SampleType::Streamed,
            Self::Software => SampleType::Traced,
            Self::Cpu(_) => SampleType::Thread,
            Self::Ibs => SampleType::Instruction,
            Self::Dispatch => SampleType::Dispatch,
            Self::Formula(_) => return None,
        })
    }
}

impl SampleType {
    /// Whether a recording takes it as a counter, and if not, why.
    pub fn in_recording(self) -> Result<(), &'static str> {
        match self {
            Self::Instruction => {
                Err("comes from `record -e ibs:op:PERIOD` or `-e ibs:fetch:PERIOD`")
            }
            _ => Ok(()),
        }
    }

    /// Whether it can be read outside a recording, and if not, why.
    pub fn without_tracing(self) -> Result<(), &'static str> {
        match self {
            Self::Traced | Self::Thread => Err("is counted while tracing: use `record --counters`"),
            _ => self.in_recording(),
        }
    }
}
