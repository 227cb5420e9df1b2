//! What a `gpu_metrics` field measures, which its name tells, and in which steps.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Temperature,
    Activity,
    Power,
    Energy,
    Voltage,
    Current,
    Clock,
    FanSpeed,
    LinkSpeed,
    Time { step_ns: u64 },
    Throughput { step_bytes: u64 },
    Kilobytes,
    Plain,
}

impl Quantity {
    pub fn of(field: &str) -> Self {
        let has = |part| field.contains(part);
        match field {
            "energy_accumulator" => Self::Energy,
            "system_clock_counter" => Self::Time { step_ns: 1 },
            "firmware_timestamp" => Self::Time { step_ns: 10 },
            "time_filter_alphavalue" => Self::Time { step_ns: 1000 },
            "current_fan_speed" => Self::FanSpeed,
            "pcie_link_speed" => Self::LinkSpeed,
            "mem_max_bandwidth" | "pcie_bandwidth_inst" => Self::Throughput {
                step_bytes: 1_000_000_000,
            },
            _ if has("_reads") || has("_writes") => Self::Throughput {
                step_bytes: 1_000_000,
            },
            _ if has("_data_acc") => Self::Kilobytes,
            _ if field.ends_with("_acc") || field.ends_with("_status") => Self::Plain,
            _ if has("temperature") => Self::Temperature,
            _ if has("activity") || has("busy") => Self::Activity,
            _ if has("power") => Self::Power,
            _ if has("voltage") => Self::Voltage,
            _ if has("_current") => Self::Current,
            _ if has("clk") || has("freq") => Self::Clock,
            _ => Self::Plain,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Temperature => "°C",
            Self::Activity => "%",
            Self::Power => "W",
            Self::Energy => "J",
            Self::Voltage => "V",
            Self::Current => "A",
            Self::Clock => "MHz",
            Self::FanSpeed => "rpm",
            Self::LinkSpeed => "GT/s",
            Self::Time { .. } => "ns",
            Self::Throughput { .. } => "bytes/s",
            Self::Kilobytes => "bytes",
            Self::Plain => "",
        }
    }

    /// What to multiply and divide the raw value by. APUs count in finer steps than cards.
    pub fn scale(self, apu: bool) -> (u64, u32) {
        match self {
            Self::Temperature if apu => (1, 100),
            Self::Power if apu => (1, 1000),
            Self::Energy => (1, 1 << 16),
            Self::Voltage | Self::Current => (1, 1000),
            Self::LinkSpeed => (1, 10),
            Self::Time { step_ns: step } | Self::Throughput { step_bytes: step } => (step, 1),
            Self::Kilobytes => (1024, 1),
            _ => (1, 1),
        }
    }
}
