//! Calls in a target's own code: the functions and static probes that the command line names, and
//! those of ROCm's runtimes.

mod hold;
mod operands;
mod options;
mod plan;
mod prober;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use gputrace_ebpf::program::Program;
use gputrace_trace::text::printable;

pub use self::options::Options;
use self::{hold::Holding, prober::Prober};
use super::placing::Placing;
use super::{Hooks, Probe, Probed, Role, Running, Source, Start};
use crate::kernel::{self, Unavailable};

pub const SOURCE: Source = Source {
    name: "calls",
    summary: "HIP, HSA and ROCTX calls, --probe and --usdt; takes hold, nohold and norocm",
    role: Role::Default,
    max_arguments: 2,
    probe,
};

const MAX_NOTES: usize = 20;

struct Calls {
    options: Options,
    rocm: bool,
    /// Verifying the program takes time, which most recordings need not spend.
    is_expected: bool,
    holds: bool,
    // Dropped first, so that no thread waits for a hold that nothing will take.
    hold_hook: Hooks,
    holding: Option<Holding>,
    placing: Option<Placing<Prober>>,
}

fn probe(probe: &mut Probe) -> Probed {
    kernel::check_uprobes()?;
    let (settings, options) = (probe.settings, &probe.settings.calls);
    let (mut holds, mut rocm) = (settings.launches && !options.is_empty(), true);
    for argument in probe.arguments {
        match argument.as_str() {
            "hold" => holds = true,
            "nohold" => holds = false,
            "norocm" => rocm = false,
            _ => {
                let reason = format!("it has no argument {argument}");
                return Err(Unavailable::new(reason, "use hold, nohold or norocm"));
            }
        }
    }
    probe.config.calls.limit = options.probe_limit;
    let mut hold_hook = Hooks::default();
    if holds {
        if settings.system_wide {
            let reason = "hold would stop every process on the machine";
            return Err(Unavailable::new(reason, "record a command or a process"));
        }
        let types =
            hold_hook.tracepoint(probe.kernel, Program::NewCode, "sys_exit", &["pt_regs"])?;
        probe.config.calls.task_ptrace = types.field::<u32>("task_struct.ptrace")?;
        probe.config.calls.thread_flags = types.field::<u64>("task_struct.thread_info.flags")?;
    }
    Ok(Box::new(Calls {
        options: options.clone(),
        rocm,
        is_expected: settings.asks_for(&SOURCE) || Path::new("/dev/kfd").exists(),
        holds,
        hold_hook,
        holding: None,
        placing: None,
    }))
}

impl Running for Calls {
    fn programs(&self) -> Vec<Program> {
        Vec::from_iter(self.is_expected.then_some(Program::Call))
    }

    fn start(&mut self, start: &mut Start) -> Result<()> {
        let mut program = start.programs.user_probe(Program::Call);
        if self.is_expected {
            program = program.verified()?;
        }
        let (files, feed) = (start.files.clone(), start.feed.clone());
        let prober = Prober::new(program, files, feed, &self.options, self.rocm, self.holds);
        let placing = Placing::start("calls", start, "REQUEST_RING", prober)?;
        if self.holds {
            let (ring, mailbox) = (
                start.programs.ring("NEW_CODE_RING")?,
                placing.mailbox.clone(),
            );
            let deliver = move |hold| mailbox.ask(|prober| prober.held(hold));
            self.holding = Some(Holding::start(ring, deliver)?);
        }
        self.placing = Some(placing);
        self.hold_hook.start(start)
    }

    fn stop(&mut self) {
        self.holding = None;
        self.placing.iter_mut().for_each(Placing::stop);
    }

    fn stats(&self) -> Vec<String> {
        self.placing.iter().flat_map(Placing::notes).collect()
    }
}

/// What the user is told, each line once.
#[derive(Default)]
struct Notes {
    lines: BTreeSet<String>,
    overflowed: bool,
}

impl Notes {
    fn add(&mut self, line: String) {
        log::debug!("{}", printable(&line));
        if self.lines.len() < MAX_NOTES {
            self.lines.insert(line);
        } else {
            self.overflowed |= !self.lines.contains(&line);
        }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let more = self.overflowed.then(|| "and more; -v shows all".into());
        (self.lines.iter().map(|line| printable(line).into())).chain(more)
    }
}
