//! Each eBPF program's cost, from the kernel's own statistics. The times are emulated.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gputrace_ebpf::program::Program;

use super::Bench;
use super::figures::{Row, digits};
use crate::command::quote;
use crate::guest::{Gpu, Guest, Kernel, Outcome};
use crate::setup;
use crate::workloads::{compile, gpu_program};

/// Some programs load only on one of the two kernels. The words name work in `programs.sh`.
const GUESTS: [(Kernel, [Gpu; 2], &str); 2] = [
    (Kernel::V6_12, [Gpu::MockAmdgpuKfd, Gpu::MockI915], "mocks"),
    (Kernel::V7, [Gpu::Virtio, Gpu::MockScheduler], "display"),
];

#[derive(Default)]
struct Cost {
    nanoseconds: u64,
    runs: u64,
    /// The most that a kernel's verifier went through.
    instructions: u64,
}

pub fn all(bench: &Bench) -> Result<Vec<Row>> {
    setup::install_packages(&[setup::Purpose::Boot, setup::Purpose::Guest])?;
    let kfd_load = compile("kfd-load", &["kfd/kfd-load.c"], &["-Itests/workloads/kfd"]);
    let mut costs = BTreeMap::new();
    for (kernel, gpus, work) in GUESTS {
        let guest = Guest::new(kernel).name(&format!("bench-{work}"));
        let outcome = gpus.into_iter().fold(guest, Guest::gpu).run(format!(
            "GPUTRACE={} LOAD={} KFD_LOAD={} JOBS={} bash tests/bench/programs.sh record {work}",
            quote(bench.gputrace()),
            quote(gpu_program("gpu-load")),
            quote(&kfd_load),
            bench.scaled(500),
        ))?;
        add_costs(&outcome, &mut costs)?;
    }
    let row = |program: &Program| {
        let name = program.name();
        let cost = (costs.get(name)).with_context(|| format!("no guest loaded {name}"))?;
        let each = match cost.runs {
            0 => "did not run".to_owned(),
            runs => format!(
                "{} µs a run",
                digits((cost.nanoseconds / runs) as f64 / 1e3)
            ),
        };
        let shown = format!("{each}; {} instructions verified", cost.instructions);
        Ok(Row::alone(&format!("emulated, `{name}`"), shown))
    };
    // That one is only for kernels that refuse `SocketSend`, which the guests' do not.
    let loaded = Program::ALL
        .iter()
        .filter(|&&own| own != Program::SocketSent);
    loaded.map(row).collect()
}

/// A program's fdinfo has its tag, and its symbol has the tag and the name.
fn add_costs(outcome: &Outcome, costs: &mut BTreeMap<String, Cost>) -> Result<()> {
    let names = outcome.read("names")?;
    for info in outcome.read("statistics")?.split("prog_tag:") {
        let words: Vec<&str> = info.split_whitespace().collect();
        let [
            tag,
            "run_time_ns:",
            time,
            "run_cnt:",
            runs,
            "verified_insns:",
            verified,
        ] = words[..]
        else {
            continue;
        };
        let name = (names.split(&format!("bpf_prog_{tag}_")).nth(1))
            .and_then(|rest| rest.split_whitespace().next());
        let cost = costs.entry(name.unwrap_or(tag).to_owned()).or_default();
        cost.nanoseconds += time.parse::<u64>()?;
        cost.runs += runs.parse::<u64>()?;
        cost.instructions = cost.instructions.max(verified.parse()?);
    }
    Ok(())
}
