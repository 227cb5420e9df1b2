//! The kernel's functions by the names that the compiler gave them, and by address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{Array, MapData};
use gputrace_ebpf::config::SymbolText;
use gputrace_trace::text::kernel_text;

use super::{object::Verified, syscall};

/// The lines of `/proc/kallsyms`. They are read only as far as is needed, as the kernel is slow to
/// list them.
pub struct Kallsyms(Box<dyn Iterator<Item = String>>);

impl Kallsyms {
    /// A list that cannot be opened has no symbols.
    pub fn open() -> Self {
        let files = File::open("/proc/kallsyms").into_iter();
        let lines = files.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        Self(Box::new(lines))
    }

    /// The symbols that are `function` and then such a suffix.
    fn find(
        self,
        function: &str,
        is_suffix: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = String> {
        self.0.filter_map(move |line| {
            let name = line.split_ascii_whitespace().nth(2)?;
            is_suffix(name.strip_prefix(function)?).then(|| name.to_owned())
        })
    }

    /// The symbol of a function that is not listed under its own name, if just one can be it. ThinLTO
    /// adds `.llvm.N` and changes nothing else. With `any_copy`, the arguments may have changed too.
    pub fn renamed(self, function: &str, any_copy: bool) -> Option<String> {
        let is_entry = |suffix: &str| {
            let mut words = suffix
                .split('.')
                .skip(1)
                .filter(|word| word.parse::<u64>().is_err())
                .peekable();
            suffix.starts_with('.')
                && words.peek().is_some()
                && words.all(|word| {
                    word == "llvm" || (any_copy && matches!(word, "isra" | "constprop"))
                })
        };
        let mut names = self.find(function, is_entry);
        names
            .next()
            .filter(|first| names.all(|name| name == *first))
    }

    /// The function's symbol, which has a suffix such as `.isra.0` if the compiler specialised it.
    pub fn entry_of(self, function: &str) -> Option<String> {
        let is_entry = |suffix: &str| {
            suffix.is_empty() || (suffix.starts_with('.') && !suffix.contains(".cold"))
        };
        self.find(function, is_entry).next()
    }
}

/// Asks the kernel for one name at a time. That is quicker than its list, knows modules that were
/// loaded a moment ago, and works where addresses are hidden.
pub struct KernelNames {
    program: Arc<Verified>,
    text: Array<MapData, SymbolText>,
    /// Each function's end and name, by its start. The kernel searches a module's symbols one by one,
    /// and cannot be preempted meanwhile.
    functions: BTreeMap<u64, (u64, String)>,
}

/// The function that `%pS` printed for an address.
fn function_in(text: &str, address: u64) -> Option<(Range<u64>, &str)> {
    let (name, place) = text.split(' ').next()?.split_once("+0x")?;
    let (offset, size) = place.split_once("/0x")?;
    let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
    let end = start.checked_add(u64::from_str_radix(size, 16).ok()?)?;
    Some((start..end, name))
}

impl KernelNames {
    pub(super) fn new(program: Arc<Verified>, text: Array<MapData, SymbolText>) -> Self {
        Self {
            program,
            text,
            functions: BTreeMap::new(),
        }
    }

    pub fn name_at(&mut self, address: u64) -> Option<String> {
        let known = self.functions.range(..=address).next_back();
        if let Some((_, (_, name))) = known.filter(|(_, (end, _))| address < *end) {
            return Some(name.clone());
        }
        let text = self.print(address).ok()?;
        let text = kernel_text(&text);
        let (range, name) = function_in(&text, address)?;
        self.functions.insert(range.start, (range.end, name.into()));
        Some(name.into())
    }

    fn print(&mut self, mut address: u64) -> Result<SymbolText> {
        syscall::run(&self.program.fd, &mut address)?;
        Ok(self.text.get(&0, 0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &'static str) -> Kallsyms {
        Kallsyms(Box::new(text.lines().map(String::from)))
    }

    #[test]
    fn a_renamed_function_is_found_only_if_it_is_safe_and_alone() {
        let text = "1 t timedout.cold\t[gpu]\n2 t timedout.llvm.8812\t[gpu]\n3 t submit.isra.0\n\
            4 t move.llvm.1\n5 t move.llvm.2\n6 t reset.part.0\n";
        for (function, any_copy, expected) in [
            ("timedout", false, Some("timedout.llvm.8812")),
            ("submit", true, Some("submit.isra.0")),
            ("submit", false, None),
            ("move", true, None),
            ("reset", true, None),
            ("time", true, None),
        ] {
            assert_eq!(list(text).renamed(function, any_copy).as_deref(), expected);
        }
    }

    #[test]
    fn a_printed_address_gives_its_function_and_a_bare_one_none() {
        let printed = "amdgpu_cs_ioctl+0x1a/0x2b0 [amdgpu]";
        let function = (0x1000..0x12b0, "amdgpu_cs_ioctl");
        assert_eq!(function_in(printed, 0x101a), Some(function));
        assert_eq!(function_in("0xffffffffc0001000", 0x101a), None);
    }

    #[test]
    fn a_symbol_is_not_confused_with_one_that_contains_its_name() {
        let text = "ffffffff81000000 t __pfx_finish_task_switch.isra.0\n\
             ffffffff81000008 t finish_task_switch.isra.0.cold\n\
             ffffffff81000010 t finish_task_switch.isra.0\n";
        assert_eq!(
            list(text).entry_of("finish_task_switch").as_deref(),
            Some("finish_task_switch.isra.0")
        );
        assert_eq!(list(text).entry_of("finish_task"), None);
    }
}
