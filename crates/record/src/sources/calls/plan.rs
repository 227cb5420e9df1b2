//! Which probes a file needs. It is worked out once, for every process that maps the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_correlate::rocm::{Api, Parameter, TELLTALES};
use gputrace_correlate::{Format, Function, Kind};
use gputrace_ebpf::call::{MAX_STATIC_PROBES, Operand, Site, WORDS, role, want};
use gputrace_stacks::{Binary, Exits, Symbols};
use gputrace_trace::Text;
use gputrace_trace::demangle;
use object::elf::STT_GNU_IFUNC;

use super::options::Options;
use super::{Notes, operands};
use crate::kernel::Place;

/// Of one file, by `--probe`.
const MAX_FUNCTIONS: usize = 2000;
const LONG_JUMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];

/// A function's probes, which go in and come out together.
pub struct Probes {
    pub function: Arc<Function>,
    pub site: Site,
    /// The entry is last, so that no call begins whose end has no probe yet.
    pub places: Vec<Place>,
    pub operands: Option<[Operand; WORDS]>,
}

pub struct Planner {
    options: Options,
    rocm: bool,
    functions: u16,
    static_probes: u16,
    /// Whether each of the options' functions, and then static probes, has matched.
    matched: Vec<bool>,
}

/// A symbol's name, size and what it is probed as, by its address.
type Chosen = BTreeMap<u64, (Text, u64, Kind)>;

impl Planner {
    pub fn new(options: Options, rocm: bool) -> Self {
        Self {
            matched: vec![false; options.functions.len() + options.usdt.len()],
            options,
            rocm,
            functions: 0,
            static_probes: 0,
        }
    }

    pub fn unmatched(&self) -> impl Iterator<Item = String> {
        let functions = (self.options.functions.iter()).map(|wanted| {
            let hint = "it may be inlined or stripped, and `nm -C FILE` lists what is not";
            format!("--probe {} matched no function; {hint}", wanted.text)
        });
        let statics = self.options.usdt.iter().map(|probe| {
            let hint = "`readelf -n FILE` lists them";
            format!("--usdt {} matched no probe; {hint}", probe.wanted.text)
        });
        let lines = functions.chain(statics).zip(&self.matched);
        lines.filter(|line| !line.1).map(|line| line.0)
    }

    pub fn plan(&mut self, binary: &Binary, notes: &mut Notes) -> Vec<Probes> {
        let file: Text = (binary
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy())
        .into();
        let mut chosen = self.named_functions(binary, &file, notes);
        if self.rocm && binary.mentions(&TELLTALES) {
            binary.each_symbol(Symbols::Exported, |symbol| {
                if let Some((api, name)) = Api::of(symbol.name).filter(|_| symbol.is_function()) {
                    let kind = Kind::Runtime(api);
                    chosen.insert(symbol.address, (name.into(), symbol.size, kind));
                }
            });
        }
        let mut plan = self.unwinders(binary, &file);
        for (address, (name, size, kind)) in chosen {
            let exits = binary.exits(address, size);
            match exits.and_then(|exits| self.function(binary, &file, &name, kind, &exits)) {
                Some(probes) => plan.push(probes),
                None => notes.add(format!("{name} in {file} cannot be probed safely")),
            }
        }
        plan.extend(self.statics(binary, &file, notes));
        if self.functions == u16::MAX {
            notes.add(format!("no more than {} functions can be probed", u16::MAX));
        }
        plan
    }

    fn named_functions(&mut self, binary: &Binary, file: &str, notes: &mut Notes) -> Chosen {
        let wanted = self.options.functions.iter().zip(&mut self.matched);
        let mut wanted: Vec<_> = wanted.filter(|(w, _)| w.is_in(&binary.path)).collect();
        let mut chosen = Chosen::new();
        if wanted.is_empty() {
            return chosen;
        }
        let mut indirect = Vec::new();
        let is_known = binary.each_symbol(Symbols::All, |symbol| {
            if !symbol.is_function() && symbol.kind != STT_GNU_IFUNC {
                return;
            }
            let (name, mut is_wanted) = (demangle(symbol.name), false);
            for (wanted, matched) in &mut wanted {
                if wanted.matches(&name) || wanted.matches(symbol.name) {
                    (**matched, is_wanted) = (true, true);
                }
            }
            // Of aliases, the plainest name is kept.
            let rank = |name: &Text| (name.starts_with('_'), name.len());
            if is_wanted && symbol.kind == STT_GNU_IFUNC {
                indirect.push((symbol.address, name));
            } else if is_wanted
                && (chosen.get(&symbol.address)).is_none_or(|known| rank(&name) < rank(&known.0))
            {
                chosen.insert(symbol.address, (name, symbol.size, Kind::Plain));
            }
        });
        for (_, name) in indirect {
            notes.add(format!(
                "{name} in {file} only picks a version for the CPU; probe those, such as '__{name}_*'"
            ));
        }
        if !is_known {
            notes.add(format!(
                "{file} is not a 64-bit ELF file, and has no probes"
            ));
        } else if chosen.len() > MAX_FUNCTIONS {
            notes.add(format!(
                "{} functions of {file} match, so none is probed; the limit is {MAX_FUNCTIONS}",
                std::mem::take(&mut chosen).len()
            ));
        }
        chosen
    }

    /// The functions that show when an exception or a `longjmp` has left others.
    fn unwinders(&mut self, binary: &Binary, file: &Text) -> Vec<Probes> {
        let mut found = BTreeMap::new();
        if !self.options.functions.is_empty() {
            binary.each_symbol(Symbols::Own, |symbol| {
                let name = symbol.name;
                let catches_panic = name.contains("3std9panicking") && name.contains("7cleanup");
                let role = match name {
                    _ if !symbol.is_function() => return,
                    _ if name == "__cxa_begin_catch" || catches_panic => role::CATCH,
                    _ if LONG_JUMPS.contains(&name) && file.starts_with("libc.so.6") => {
                        role::LONG_JUMP
                    }
                    _ => return,
                };
                found.insert(symbol.address, (demangle(name), symbol.size, role));
            });
        }
        let probes = |(address, (name, size, role)): (u64, (Text, u64, u8))| {
            let offset = binary.offset_of(binary.exits(address, size)?.entry)?;
            let mut probes = self.define(&name, file, Kind::Unwinder, &Exits::default())?;
            probes.add(offset, role);
            Some(probes)
        };
        found.into_iter().filter_map(probes).collect()
    }

    fn function(
        &mut self,
        binary: &Binary,
        file: &Text,
        name: &Text,
        kind: Kind,
        exits: &Exits,
    ) -> Option<Probes> {
        let api = match kind {
            Kind::Runtime(api) => Some(api),
            _ => None,
        };
        let group = api.map_or(file.clone(), |api| api.group().into());
        let mut probes = self.define(name, &group, kind, exits)?;
        if let Some(api) = api {
            probes.site.wants = want::RUNTIME | if api.is_timed() { want::STACK } else { 0 };
            probes.site.text = api.word_of(|parameter| matches!(parameter, Parameter::Name(_)));
            probes.site.output = api.word_of(|parameter| matches!(parameter, Parameter::Out(_)));
        }
        // One instruction's two probes would run in an order that depends on the kernel.
        let is_empty = exits.returns.contains(&exits.entry);
        if api.is_none_or(Api::needs_return) {
            if !exits.complete || is_empty {
                probes.site.wants |= want::RETURN_ADDRESS;
            }
            for &address in exits.returns.iter().filter(|&&at| at != exits.entry) {
                probes.add(binary.offset_of(address)?, role::RETURN);
            }
        }
        probes.add(binary.offset_of(exits.entry)?, role::ENTRY);
        Some(probes)
    }

    fn statics(&mut self, binary: &Binary, file: &Text, notes: &mut Notes) -> Vec<Probes> {
        if !(self.options.usdt.iter()).any(|probe| probe.wanted.is_in(&binary.path)) {
            return Vec::new();
        }
        let mut plan = Vec::new();
        for probe in binary.static_probes() {
            let (mut is_wanted, mut text) = (false, None);
            let matched = &mut self.matched[self.options.functions.len()..];
            for (option, matched) in self.options.usdt.iter().zip(matched) {
                if option.wanted.is_in(&binary.path) && option.wanted.matches(&probe.name) {
                    (*matched, is_wanted, text) = (true, true, option.text.or(text));
                }
            }
            if !is_wanted {
                continue;
            } else if u32::from(self.static_probes) == MAX_STATIC_PROBES {
                notes.add(format!(
                    "static probes past the first {MAX_STATIC_PROBES} are left out"
                ));
                break;
            }
            let distance = |name: &str| {
                let mut found = None;
                binary.each_symbol(Symbols::All, |symbol| {
                    found = found.or((symbol.name == name).then_some(symbol.address));
                });
                Some(found?.wrapping_sub(probe.address) as i64)
            };
            let (mut formats, mut operands) = (Vec::new(), [Operand::default(); WORDS]);
            for (argument, operand) in probe.arguments.split_whitespace().zip(&mut operands) {
                let format;
                (format, *operand) = operands::parse(argument, distance);
                formats.push(format);
            }
            let text =
                text.filter(|&index| formats.get(index).is_some_and(|&f| f != Format::Unknown));
            text.inspect(|&index| formats[index] = Format::Text);
            let (name, kind) = (probe.name.as_str().into(), Kind::Static(formats));
            if let Some(offset) = binary.offset_of(probe.address)
                && let Some(mut probes) = self.define(&name, file, kind, &Exits::default())
            {
                probes.site.operands = self.static_probes;
                probes.site.text = text.map_or(0, |index| index as u8 + 1);
                probes.operands = Some(operands);
                probes.add(offset, role::STATIC);
                let semaphore = probe.semaphore.and_then(|at| binary.offset_of(at));
                probes.places[0].semaphore = semaphore.unwrap_or(0);
                self.static_probes += 1;
                plan.push(probes);
            }
        }
        plan
    }

    fn define(&mut self, name: &Text, group: &Text, kind: Kind, exits: &Exits) -> Option<Probes> {
        self.functions = self.functions.checked_add(1)?;
        Some(Probes {
            function: Arc::new(Function {
                id: self.functions,
                name: name.clone(),
                group: group.clone(),
                kind,
                tail_calls: exits.tail_calls,
                loops: exits.loops,
            }),
            site: Site {
                function: self.functions,
                ..Site::default()
            },
            places: Vec::new(),
            operands: None,
        })
    }
}

impl Probes {
    /// Whether it records anything of its own.
    pub fn has_calls(&self) -> bool {
        !matches!(self.function.kind, Kind::Unwinder)
    }

    pub fn place(&self, offset: u64, role: u8) -> Place {
        Place {
            offset,
            cookie: bytemuck::cast(Site { role, ..self.site }),
            semaphore: 0,
        }
    }

    fn add(&mut self, offset: u64, role: u8) {
        self.places.push(self.place(offset, role));
    }
}
