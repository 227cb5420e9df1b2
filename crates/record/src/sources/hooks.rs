//! A source that is nothing but eBPF programs on kernel hooks.

use anyhow::Result;
use gputrace_ebpf::program::Program;

use super::{Probed, Running, Start};
use crate::kernel::{Hook, Kernel, Link, Point, Types, Unavailable};

#[derive(Default)]
pub struct Hooks {
    /// Each with what the trace lacks without it, or `None` if the source cannot do without.
    wanted: Vec<(Hook, Option<&'static str>)>,
    links: Vec<Link>,
    missing: Vec<String>,
}

impl Hooks {
    /// Adds a hook that the source needs. `arguments` are the structs that the program takes its
    /// first arguments to point to. Returns the types of the module that has the tracepoint.
    pub fn tracepoint<'k>(
        &mut self,
        kernel: &'k Kernel,
        program: Program,
        name: &'static str,
        arguments: &[&str],
    ) -> Result<Types<'k>, Unavailable> {
        let types = kernel.tracepoint(name, arguments)?;
        self.add(program, Point::Tracepoint(name));
        Ok(types)
    }

    /// As [`Self::tracepoint`], for a kprobe.
    pub fn function<'k>(
        &mut self,
        kernel: &'k Kernel,
        program: Program,
        name: &str,
        arguments: &[&str],
    ) -> Result<Types<'k>, Unavailable> {
        let types = kernel.function(name, arguments)?;
        let point = if arguments.is_empty() {
            Point::AnyCopy
        } else {
            Point::Function
        };
        self.add(program, point(name.into()));
        Ok(types)
    }

    /// Adds a hook whose program reads no argument.
    pub fn add(&mut self, program: Program, point: Point) {
        self.wanted.push((Hook { program, point }, None));
    }

    /// Adds hooks that give `feature`. If one is not to be had, the source says so and goes on.
    pub fn optional(
        &mut self,
        feature: &'static str,
        add: impl FnOnce(&mut Self) -> Result<(), Unavailable>,
    ) {
        let mut extra = Self::default();
        match add(&mut extra) {
            Ok(()) => self.wanted.extend(
                extra
                    .wanted
                    .into_iter()
                    .map(|(hook, _)| (hook, Some(feature))),
            ),
            Err(unavailable) => self
                .missing
                .push(format!("no {feature}: {}", unavailable.reason)),
        }
    }

    /// Whether no optional hook is missing.
    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    pub fn into_source(self) -> Probed {
        Ok(Box::new(self))
    }
}

impl Running for Hooks {
    fn hooks(&self) -> Vec<Hook> {
        self.wanted.iter().map(|(hook, _)| hook.clone()).collect()
    }

    fn start(&mut self, start: &mut Start) -> Result<()> {
        for group in self.wanted.chunk_by(|a, b| a.1 == b.1) {
            match (
                group
                    .iter()
                    .map(|(hook, _)| start.programs.attach(hook))
                    .collect::<Result<Vec<_>>>(),
                group[0].1,
            ) {
                (Ok(links), _) => self.links.extend(links),
                (Err(error), Some(feature)) => {
                    self.missing.push(format!("no {feature}: {error:#}"))
                }
                (Err(error), None) => return Err(error),
            }
        }
        Ok(())
    }

    fn stats(&self) -> Vec<String> {
        self.missing.clone()
    }
}
