//! The kernel's symbols, by name and by address.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{Array, MapData};
use gputrace_ebpf::config::SymbolText;
use gputrace_trace::text::kernel_text;

use super::{object::Verified, syscall};

const BLOCK_BYTES: u64 = 64 << 10;

/// `/proc/kallsyms`, read only as far as is needed, as the kernel is slow to list it.
pub struct Kallsyms(RefCell<Listing>);

struct Listing {
    /// Whole lines.
    read: Vec<u8>,
    unread: Box<dyn BufRead>,
}

impl Listing {
    /// Returns whether there was more.
    fn read_block(&mut self) -> bool {
        let before = self.read.len();
        let block = (&mut self.unread)
            .take(BLOCK_BYTES)
            .read_to_end(&mut self.read);
        let line = block.and_then(|_| self.unread.read_until(b'\n', &mut self.read));
        line.is_ok() && self.read.len() > before
    }
}

impl Kallsyms {
    /// A list that cannot be opened has no symbols.
    pub(super) fn open() -> Self {
        match File::open("/proc/kallsyms") {
            Ok(file) => Self::of(BufReader::new(file)),
            Err(_) => Self::of(io::empty()),
        }
    }

    fn of(unread: impl BufRead + 'static) -> Self {
        Self(RefCell::new(Listing {
            read: Vec::new(),
            unread: Box::new(unread),
        }))
    }

    /// The address and whole name of the first symbol that begins so and has such a suffix.
    fn find(&self, prefix: &str, is_suffix: impl Fn(&str) -> bool) -> Option<(u64, String)> {
        let (mut listing, mut searched) = (self.0.borrow_mut(), 0);
        loop {
            let lines = &listing.read[searched..];
            let symbol = |at| {
                let start = memchr::memrchr(b'\n', &lines[..at]).map_or(0, |end| end + 1);
                let line = lines[start..].split(|&byte| byte == b'\n').next()?;
                let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
                let (address, name) = (u64::from_str_radix(words.next()?, 16).ok()?, words.nth(1)?);
                is_suffix(name.strip_prefix(prefix)?).then(|| (address, name.to_owned()))
            };
            let found = memchr::memmem::find_iter(lines, prefix).find_map(symbol);
            searched = listing.read.len();
            if found.is_some() || !listing.read_block() {
                return found;
            }
        }
    }

    /// `None` also when the kernel hides addresses.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let (address, _) = self.find(name, str::is_empty)?;
        (address != 0).then_some(address)
    }

    /// The symbol of a function that is not listed under its own name, if just one can be it. ThinLTO
    /// adds `.llvm.N` and changes nothing else. With `any_copy`, the arguments may have changed too.
    pub fn renamed(&self, function: &str, any_copy: bool) -> Option<String> {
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
        let (_, name) = self.find(function, is_entry)?;
        let other = self.find(function, |suffix| {
            is_entry(suffix) && suffix != &name[function.len()..]
        });
        other.is_none().then_some(name)
    }

    /// The function's symbol, which has a suffix such as `.isra.0` if the compiler specialised it.
    pub fn entry_of(&self, function: &str) -> Option<String> {
        let is_entry = |suffix: &str| {
            suffix.is_empty() || (suffix.starts_with('.') && !suffix.contains(".cold"))
        };
        Some(self.find(function, is_entry)?.1)
    }
}

/// Asks the kernel for one name at a time. That is quicker than its list, knows modules that were
/// loaded a moment ago, and works where addresses are hidden.
pub struct KernelNames {
    pub(super) program: Arc<Verified>,
    pub(super) text: Array<MapData, SymbolText>,
}

impl KernelNames {
    pub fn name_at(&mut self, address: u64) -> Option<String> {
        let text = self.print(address).ok()?;
        let text = kernel_text(&text);
        let name = text.split(' ').next()?;
        (!name.is_empty() && !name.starts_with("0x")).then(|| name.to_owned())
    }

    fn print(&mut self, mut address: u64) -> Result<SymbolText> {
        syscall::run(&self.program.fd, &mut address)?;
        Ok(self.text.get(&0, 0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_function_is_found_only_if_it_is_safe_and_alone() {
        let symbols = Kallsyms::of(
        &b"1 t timedout.cold\t[gpu]\n2 t timedout.llvm.8812\t[gpu]\n3 t submit.isra.0\n4 t move.llvm.1\n5 t move.llvm.2\n6 t reset.part.0\n"[..]);
        assert_eq!(
            symbols.renamed("timedout", false).unwrap(),
            "timedout.llvm.8812"
        );
        assert_eq!(symbols.renamed("submit", true).unwrap(), "submit.isra.0");
        for (function, any_copy) in [
            ("submit", false),
            ("move", true),
            ("reset", true),
            ("time", true),
        ] {
            assert_eq!(symbols.renamed(function, any_copy), None, "{function}");
        }
    }

    #[test]
    fn a_symbol_is_not_confused_with_one_that_contains_its_name() {
        let listing = Kallsyms::of(
            "ffffffff81000000 t __pfx_finish_task_switch.isra.0\n\
             ffffffff81000008 t finish_task_switch.isra.0.cold\n\
             ffffffff81000010 t finish_task_switch.isra.0\n\
             ffffffffc0000020 r fence_ops_signalled\t[fence_ops]\n\
             ffffffffc0000030 r fence_ops\t[gpu]\n\
             0000000000000000 t hidden\n"
                .as_bytes(),
        );
        assert_eq!(
            listing.entry_of("finish_task_switch").as_deref(),
            Some("finish_task_switch.isra.0")
        );
        assert_eq!(listing.entry_of("finish_task"), None);
        assert_eq!(listing.address_of("fence_ops"), Some(0xffff_ffff_c000_0030));
        assert_eq!(listing.address_of("hidden"), None);
    }

    #[test]
    fn a_symbol_is_found_wherever_a_block_ends() {
        let name = |address| format!("{}_{address}", "long".repeat(100));
        let lines = (1..=500).map(|address| format!("{address:016x} t {}\n", name(address)));
        let listing = Kallsyms::of(io::Cursor::new(lines.collect::<String>()));
        assert_eq!(listing.address_of(&name(1)), Some(1));
        assert!(listing.0.borrow().read.len() < 2 * BLOCK_BYTES as usize);
        for address in (1..=500).chain([7]) {
            assert_eq!(listing.address_of(&name(address)), Some(address));
        }
    }
}
