//! The kernel's symbols, by name and by address.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use aya::maps::{Array, MapData};
use gputrace_ebpf::config::SymbolText;
use nix::errno::Errno;

use crate::event::kernel_text;

static LISTING: Mutex<Option<&Kallsyms>> = Mutex::new(None);

/// `/proc/kallsyms`. It is read once, when first needed, as the kernel is slow to list it.
pub struct Kallsyms(String);

impl Kallsyms {
    pub fn get() -> &'static Self {
        let read = || std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let mut listing = LISTING.lock().unwrap_or_else(PoisonError::into_inner);
        listing.get_or_insert_with(|| Box::leak(Box::new(Self(read()))))
    }

    /// Has it read again, after a driver was loaded. The old listing stays, for those who hold it.
    pub fn forget() {
        *LISTING.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The address, in hexadecimal, and the whole name of each symbol that begins so.
    fn beginning(&self, prefix: &str) -> Vec<(&str, &str)> {
        let symbol = |at: usize| {
            let line = self.0[..at].rfind('\n').map_or(0, |end| end + 1);
            let mut words = self.0[line..].split_ascii_whitespace();
            Some((
                words.next()?,
                words.nth(1).filter(|name| name.starts_with(prefix))?,
            ))
        };
        memchr::memmem::find_iter(self.0.as_bytes(), prefix)
            .filter_map(symbol)
            .collect()
    }

    /// `None` also when the kernel hides addresses.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let (address, _) = self.beginning(name).into_iter().find(|own| own.1 == name)?;
        u64::from_str_radix(address, 16)
            .ok()
            .filter(|&address| address != 0)
    }

    /// The function's symbol, which has a suffix such as `.isra.0` if the compiler specialised it.
    pub fn entry_of(&self, function: &str) -> Option<&str> {
        let mut names = self.beginning(function).into_iter().map(|symbol| symbol.1);
        names.find(|name| {
            let suffix = &name[function.len()..];
            suffix.is_empty() || (suffix.starts_with('.') && !suffix.contains(".cold"))
        })
    }
}

/// Asks the kernel for one name at a time. That is quicker than its list, knows modules that were
/// loaded a moment ago, and works where addresses are hidden.
pub struct KernelNames {
    pub(super) program: OwnedFd,
    pub(super) text: Array<MapData, SymbolText>,
}

impl KernelNames {
    pub fn name_at(&mut self, address: u64) -> Option<String> {
        let text = self.print(address).ok()?;
        let text = kernel_text(&text);
        let name = text.split(' ').next()?;
        (!name.is_empty() && !name.starts_with("0x")).then(|| name.to_owned())
    }

    fn print(&mut self, address: u64) -> Result<SymbolText> {
        const BPF_PROG_TEST_RUN: libc::c_long = 10;
        // `bpf_attr.test` up to `ctx_in`. aya can run only a program that it owns, on its own thread.
        let program = self.program.as_raw_fd() as u64;
        let (size, context) = (size_of_val(&address) as u64, (&raw const address) as u64);
        let mut request = [program, 0, 0, 0, 0, size, context];
        let length = size_of_val(&request);
        // SAFETY: the request is as long as it says, and `address` outlives the call.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_bpf, BPF_PROG_TEST_RUN, &raw mut request, length)
        })?;
        Ok(self.text.get(&0, 0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_not_confused_with_one_that_contains_its_name() {
        let listing = Kallsyms(
            "ffffffff81000000 t __pfx_finish_task_switch.isra.0\n\
             ffffffff81000008 t finish_task_switch.isra.0.cold\n\
             ffffffff81000010 t finish_task_switch.isra.0\n\
             ffffffffc0000020 r fence_ops_signalled\t[fence_ops]\n\
             ffffffffc0000030 r fence_ops\t[gpu]\n\
             0000000000000000 t hidden\n"
                .into(),
        );
        assert_eq!(
            listing.entry_of("finish_task_switch"),
            Some("finish_task_switch.isra.0")
        );
        assert_eq!(listing.entry_of("finish_task"), None);
        assert_eq!(listing.address_of("fence_ops"), Some(0xffff_ffff_c000_0030));
        assert_eq!(listing.address_of("hidden"), None);
    }
}
