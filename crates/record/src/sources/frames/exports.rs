//! The functions of interest that a file exports. The file is a traced process's to choose.

use std::fs::File;
use std::ops::Range;

use gputrace_ebpf::record::api;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, ReadRef, elf};

use super::{tables, vulkan};

const MAX_TABLE_BYTES: u64 = 64 << 20;
const TRAMPOLINE_BYTES: u64 = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// With one of [`api`].
    Present(u64),
    /// Takes a Vulkan device. The loader hands out no pointer that bypasses it.
    GetQueue,
}

/// A library that exports one of these hands out functions that it does not export.
const DISPENSERS: [&str; 3] = ["__egl_Main", "__glx_Main", "eglGetProcAddress"];

const FUNCTIONS: [(&str, Role); 10] = [
    ("eglSwapBuffers", Role::Present(api::EGL)),
    ("eglSwapBuffersWithDamageEXT", Role::Present(api::EGL)),
    ("eglSwapBuffersWithDamageKHR", Role::Present(api::EGL)),
    ("eglSwapBuffersRegionNOK", Role::Present(api::EGL)),
    ("eglPostSubBufferNV", Role::Present(api::EGL)),
    ("glXSwapBuffers", Role::Present(api::GLX)),
    ("glXSwapBuffersMscOML", Role::Present(api::GLX)),
    ("vkQueuePresentKHR", Role::Present(api::VULKAN)),
    ("vkGetDeviceQueue", Role::GetQueue),
    ("vkGetDeviceQueue2", Role::GetQueue),
];

#[derive(Clone, Default)]
pub struct Exports {
    /// By offset in the file.
    pub functions: Vec<(u64, Role)>,
    pub loader: Option<Loader>,
}

/// What leads from a 64-bit Vulkan loader to its devices' present functions.
#[derive(Clone)]
pub struct Loader {
    /// Where the function lies in a device's dispatch table.
    pub present_slot: u64,
    /// The loader's variables, as addresses in a mapping of its code whose offset 0 is at address 0.
    pub variables: Range<u64>,
}

pub fn read(file: &File) -> Exports {
    let data = &ReadCache::new(file);
    parse::<elf::FileHeader64<Endianness>>(data)
        .or_else(|| parse::<elf::FileHeader32<Endianness>>(data))
        .unwrap_or_default()
}

fn parse<'a, Elf: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>) -> Option<Exports> {
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, data).ok()?;
    let small = |section: &&Elf::SectionHeader| section.sh_size(endian).into() <= MAX_TABLE_BYTES;
    let symbols = (sections.iter().filter(small))
        .find(|section| section.sh_type(endian) == elf::SHT_DYNSYM)?;
    let names = sections.section(symbols.link(endian)).ok().filter(small)?;
    let names = names.data(endian, data).ok()?;
    let mut exports = Exports::default();
    // Most files have none of them, and some have tens of thousands of symbols.
    let mentions = |part: &&str| memchr::memmem::find(names, part.as_bytes()).is_some();
    if !(DISPENSERS
        .iter()
        .chain(&["SwapBuffers", "vkQueuePresentKHR"]))
    .any(mentions)
    {
        return Some(exports);
    }

    let segments = header.program_headers(endian, data).ok()?;
    let segment = |flag: u32| {
        let loaded = move |segment: &&Elf::ProgramHeader| {
            segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian) & flag != 0
        };
        segments.iter().filter(loaded).filter_map(move |segment| {
            let start: u64 = segment.p_vaddr(endian).into();
            let end = start.checked_add(segment.p_memsz(endian).into())?;
            Some((
                start..end,
                start.wrapping_sub(segment.p_offset(endian).into()),
            ))
        })
    };
    let mut is_dispenser = false;
    for symbol in symbols.data_as_array::<Elf::Sym, _>(endian, data).ok()? {
        let name = names.get(symbol.st_name(endian) as usize..)?;
        let is_named = |wanted: &str| {
            (name.strip_prefix(wanted.as_bytes())).is_some_and(|rest| rest.first() == Some(&0))
        };
        let address: u64 = symbol.st_value(endian).into();
        is_dispenser |=
            !symbol.is_undefined(endian) && DISPENSERS.iter().any(|name| is_named(name));
        if symbol.st_type() == elf::STT_FUNC
            && !symbol.is_undefined(endian)
            && let Some(&(_, role)) = FUNCTIONS.iter().find(|(wanted, _)| is_named(wanted))
            && let Some((_, shift)) = segment(elf::PF_X).find(|code| code.0.contains(&address))
            && exports.functions.len() < FUNCTIONS.len()
        {
            let offset = address.wrapping_sub(shift);
            exports.functions.push((offset, role));
            if role == Role::Present(api::VULKAN) && header.is_type_64() {
                let code = data.read_bytes_at(offset, TRAMPOLINE_BYTES).ok();
                let found = (code.and_then(vulkan::slot_in)).zip(segment(elf::PF_W).next_back());
                exports.loader = found.map(|(present_slot, (variables, _))| Loader {
                    present_slot,
                    variables: variables.start.wrapping_sub(shift)
                        ..variables.end.wrapping_sub(shift),
                });
            }
        }
    }
    if is_dispenser {
        let wanted = FUNCTIONS.iter().filter(|(name, _)| !name.starts_with("vk"));
        for (address, role) in tables::find(header, data, wanted).unwrap_or_default() {
            if let Some((_, shift)) = segment(elf::PF_X).find(|code| code.0.contains(&address)) {
                exports.functions.push((address.wrapping_sub(shift), role));
            }
        }
    }
    Some(exports)
}
