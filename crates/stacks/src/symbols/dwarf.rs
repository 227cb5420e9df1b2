//! Source lines and inlined functions, through blazesym. It maps its file and follows the links in
//! it, so it gets a private ELF file that holds the DWARF sections and nothing else.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Once;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use gputrace_trace::Symbol;
use gputrace_trace::{capped, demangle};
use object::elf::{self, FileHeader64, SectionHeader64};
use object::{LittleEndian as LE, Object, ObjectSection, pod};

use crate::access::descriptor_path;
use crate::binary::memory_file;
use crate::untrusted::{self, Parsed};

/// A file with more is named from its symbol table.
const MAX_DWARF_BYTES: u64 = 2 << 30;
/// Inflating is slow for the first 32 KiB of each piece, which refer to the one before.
const COPY_BYTES: usize = 512 << 10;
const MAX_INLINED: usize = 64;
const BUILD_ID: &str = ".note.gnu.build-id";
const SECTIONS: [&str; 11] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
    BUILD_ID,
];

pub struct Dwarf {
    resolver: ElfResolver,
    /// What a PE file's DWARF adds to each address.
    base: u64,
}

pub fn is_in(parsed: &Parsed) -> bool {
    let section = parsed.section_by_name(".debug_info");
    section.and_then(|section| section.file_range()).is_some()
}

impl Dwarf {
    /// `shared` is the file that dwz moved common parts to, with its build id.
    pub fn open(file: &File, shared: Option<(File, Vec<u8>)>) -> Option<Self> {
        let shared = shared.and_then(|(file, id)| Some((Extract::of(&file)?.finish().ok()?, id)));
        let mut extract = Extract::of(file)?;
        if let Some((file, id)) = &shared {
            let link = [descriptor_path(file).as_os_str().as_bytes(), b"\0", id].concat();
            extract.add(".gnu_debugaltlink", &link[..]).ok()?;
        }
        let base = extract.base;
        let file = extract.finish().ok()?;
        let resolver =
            ElfResolver::open_with_debug_dirs(descriptor_path(&file), [] as [&Path; 0]).ok()?;
        Some(Self { resolver, base })
    }

    /// The function's start, if known; then it, and those inlined into it from the outermost in.
    pub fn find(&self, address: u64) -> Option<(Option<u64>, Vec<Symbol>)> {
        let found = self.resolver.find_sym(
            address.checked_add(self.base)?,
            &FindSymOpts::CodeInfoAndInlined,
        );
        let found = found.ok()?.ok()?;
        let symbol = |name: &str, code: Option<&CodeInfo>, inlined| Symbol {
            // A 32-bit Windows function's name may end in the size of its arguments.
            function: demangle(match name.rsplit_once('@') {
                Some((name, size)) if size.parse::<u16>().is_ok() => name,
                _ => name,
            }),
            source: code
                .and_then(|code| Some((capped(&code.to_path().to_string_lossy()), code.line?))),
            inlined,
        };
        let outer = symbol(found.name, found.code_info.as_deref(), false);
        let inlined = found
            .inlined
            .iter()
            .filter(|inlined| !inlined.name.is_empty())
            .take(MAX_INLINED);
        let inlined =
            inlined.map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref(), true));
        let start = found
            .addr
            .checked_sub(self.base)
            .filter(|&start| start != 0);
        Some((start, [outer].into_iter().chain(inlined).collect()))
    }
}

/// An ELF file in memory, being written.
struct Extract {
    output: BufWriter<File>,
    headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
    base: u64,
}

fn zeroed<T: pod::Pod>() -> T {
    let zeros = pod::bytes_of(&[0u64; 8]);
    *pod::from_bytes(zeros)
        .expect("ELF headers have up to 64 bytes")
        .0
}

/// The limit on file size holds for a file in memory too.
fn warn_of_size_limit(error: &io::Error) {
    static WARNING: Once = Once::new();
    if error.kind() == io::ErrorKind::FileTooLarge {
        WARNING.call_once(|| {
            log::warn!(
                "some frames get no source lines, as a copy of their DWARF passes the limit on \
                 file size; raise it with `ulimit -f`"
            )
        });
    }
}

impl Extract {
    fn of(file: &File) -> Option<Self> {
        untrusted::parse(file, |parsed| {
            let mut extract = Self {
                output: BufWriter::with_capacity(COPY_BYTES, memory_file()?),
                headers: vec![zeroed()],
                names: vec![0],
                base: parsed.relative_address_base(),
            };
            extract
                .output
                .write_all(&[0; size_of::<FileHeader64<LE>>()])
                .ok()?;
            let mut budget = MAX_DWARF_BYTES;
            for name in SECTIONS {
                let Some(section) = parsed.section_by_name(name) else {
                    continue;
                };
                let range = section.compressed_file_range().ok()?;
                budget = budget.checked_sub(range.uncompressed_size)?;
                extract
                    .add(name, untrusted::unpacked(file, range)?)
                    .inspect_err(warn_of_size_limit)
                    .ok()?;
            }
            Some(extract)
        })
    }

    fn align(&mut self) -> io::Result<u64> {
        let offset = self.output.stream_position()?.next_multiple_of(8);
        self.output.seek(io::SeekFrom::Start(offset))
    }

    fn add(&mut self, name: &str, mut content: impl Read) -> io::Result<()> {
        let mut header: SectionHeader64<LE> = zeroed();
        header.sh_name.set(LE, self.names.len() as u32);
        header.sh_type.set(
            LE,
            if name == BUILD_ID {
                elf::SHT_NOTE
            } else {
                elf::SHT_PROGBITS
            },
        );
        header.sh_offset.set(LE, self.align()?);
        header
            .sh_size
            .set(LE, io::copy(&mut content, &mut self.output)?);
        self.names.extend(name.bytes().chain([0]));
        self.headers.push(header);
        Ok(())
    }

    fn finish(mut self) -> io::Result<File> {
        let names = [&self.names[..], b".shstrtab\0"].concat();
        self.add(".shstrtab", &names[..])?;
        let last = self.headers.len() - 1;
        self.headers[last].sh_type.set(LE, elf::SHT_STRTAB);

        let mut header: FileHeader64<LE> = zeroed();
        header.e_ident.magic = elf::ELFMAG;
        (header.e_ident.class, header.e_ident.data) = (elf::ELFCLASS64, elf::ELFDATA2LSB);
        header.e_ident.version = elf::EV_CURRENT;
        header.e_type.set(LE, elf::ET_DYN);
        header.e_machine.set(LE, elf::EM_X86_64);
        header.e_shoff.set(LE, self.align()?);
        header
            .e_shentsize
            .set(LE, size_of::<SectionHeader64<LE>>() as u16);
        header.e_shnum.set(LE, self.headers.len() as u16);
        header.e_shstrndx.set(LE, last as u16);
        self.output.write_all(pod::bytes_of_slice(&self.headers))?;
        let file = self.output.into_inner()?;
        file.write_all_at(pod::bytes_of(&header), 0)?;
        Ok(file)
    }
}
