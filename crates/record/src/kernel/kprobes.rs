//! Many kprobes on two links, one for entries and one for returns.
//!
//! ftrace goes through all the kernel's functions for each link that comes or goes, and waits for
//! grace periods after it. A link has only one program, so that one calls the program of each hook.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aya_obj::generated::{BPF_F_KPROBE_MULTI_RETURN, bpf_attach_type, bpf_cmd};
use gputrace_ebpf::config::MAX_SHARED_KPROBES;
use gputrace_ebpf::program::Program;

use super::addresses::Addresses;
use super::object::{Kind, Object, Verified};
use super::{Hook, Types, syscall};

pub(super) const MULTI: u32 = bpf_attach_type::BPF_TRACE_KPROBE_MULTI as u32;
const PROGRAMS: &str = "KPROBE_PROGRAMS";

/// The probes are in for as long as this lives, and each is silent until it is given its program.
pub struct SharedKprobes {
    object: Arc<Object>,
    /// By cookie.
    hooks: Vec<Hook>,
    _links: Vec<OwnedFd>,
}

/// A probe runs its program until this is dropped.
pub(super) struct Connected(Rc<SharedKprobes>, u32);

/// Such links came with Linux 5.18, but none of the older kernels that we test on has them. This
/// goes by a type of Linux 6.10.
pub(super) fn are_usable(kernel: Types) -> bool {
    kernel.has("bpf_session_run_ctx")
}

/// Not a program that takes a stack: newer kernels give it only some registers (`ftrace_partial_regs`).
pub(super) fn can_share(object: &Object, program: Program) -> bool {
    matches!(object.kind(program), Kind::Kprobe { .. })
        && !matches!(program, Program::ResumeProbe | Program::KfdReturn)
}

impl SharedKprobes {
    /// Either every hook gets a probe or none does.
    pub(super) fn link(object: &Arc<Object>, hooks: Vec<Hook>) -> Result<Self> {
        ensure!(hooks.len() <= MAX_SHARED_KPROBES as usize, "too many");
        let (lookup, mut sides) = (Addresses::new()?, [Vec::new(), Vec::new()]);
        for (cookie, hook) in (0..).zip(&hooks) {
            let address = (lookup.of(hook.name()))
                .or_else(|| lookup.of(&hook.renamed()?))
                .with_context(|| format!("no address for {}", hook.name()))?;
            let at_return = matches!(object.kind(hook.program), Kind::Kprobe { at_return: true });
            let side: &mut Vec<(u64, u64)> = &mut sides[usize::from(at_return)];
            let is_first = side.iter().all(|probe| probe.0 != address);
            ensure!(is_first, "{} has two programs", hook.name());
            side.push((address, cookie));
        }
        let program = object.verified(Program::Function)?;
        let links = (sides.into_iter().zip([0, BPF_F_KPROBE_MULTI_RETURN]))
            .filter(|(probes, _)| !probes.is_empty())
            .map(|(probes, flags)| link(&program, probes, flags))
            .collect::<Result<_>>()?;
        object.share_kprobes(hooks.iter().map(|hook| hook.program));
        Ok(Self {
            object: object.clone(),
            hooks,
            _links: links,
        })
    }

    pub(super) fn connect(self: Rc<Self>, hook: &Hook, program: &Verified) -> Result<Connected> {
        let cookie = self.hooks.iter().position(|own| own == hook);
        let cookie = cookie.context("its source did not announce it")? as u32;
        (self.object).set(PROGRAMS, &cookie, &program.fd.as_raw_fd())?;
        Ok(Connected(self, cookie))
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        if let Ok(map) = self.0.object.map(PROGRAMS) {
            let _ = syscall::delete(&map.fd().as_fd(), &self.1.to_ne_bytes());
        }
    }
}

/// `probes` are addresses with their cookies.
fn link(program: &Verified, probes: Vec<(u64, u64)>, flags: u32) -> Result<OwnedFd> {
    let (addresses, cookies): (Vec<u64>, Vec<u64>) = probes.into_iter().unzip();
    Ok(syscall::create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: all zeros are valid for each member of the union.
        let link = unsafe { &mut attributes.link_create };
        link.__bindgen_anon_1.prog_fd = program.fd.as_raw_fd() as u32;
        link.attach_type = MULTI;
        // SAFETY: as above.
        let many = unsafe { &mut link.__bindgen_anon_3.kprobe_multi };
        (many.flags, many.cnt) = (flags, addresses.len() as u32);
        (many.addrs, many.cookies) = (addresses.as_ptr() as u64, cookies.as_ptr() as u64);
    })?)
}
