//! Source lines and inlined functions, through addr2line.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use addr2line::Context;
use gimli::{DebugInfoOffset, Section as _, SectionId};
use gputrace_trace::{Symbol, capped, demangle};
use object::{Object, ObjectSection};

use super::section::Reader;
use crate::untrusted::{self, Parsed};

/// A file with more is named from its symbol table.
const MAX_DWARF_BYTES: u64 = 2 << 30;
const MAX_INLINED: usize = 64;

type Sections = gimli::DwarfSections<Reader>;
type Found = (Option<u64>, Vec<Symbol>);

/// A context reads the start of all its units at once, which takes long and inflates whole sections.
/// So a unit that refers to no other gets a context of its own.
pub struct Dwarf {
    sections: Sections,
    /// Those of the file that dwz moved common parts to.
    shared: Option<Sections>,
    /// The units that `.debug_aranges` lists, and the rest: clang lists none.
    listed: Units,
    unlisted: OnceCell<Units>,
    single: RefCell<HashMap<DebugInfoOffset, Option<Context<Reader>>>>,
    whole: OnceCell<Option<Context<Reader>>>,
    /// What a PE file's DWARF adds to each address.
    base: u64,
}

/// Each piece of code with its unit, by address.
struct Units(Vec<(Range<u64>, DebugInfoOffset)>);

impl Units {
    fn new(mut pieces: Vec<(Range<u64>, DebugInfoOffset)>) -> Self {
        // Code that the linker dropped is at 0.
        pieces.retain(|(code, _)| code.start != 0 && !code.is_empty());
        pieces.sort_unstable_by_key(|(code, _)| (code.start, code.end));
        Self(pieces)
    }

    fn listed(sections: &Sections) -> Self {
        let (mut headers, mut pieces) = (sections.debug_aranges.headers(), Vec::new());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                let code = entry.range();
                pieces.push((code.begin..code.end, header.debug_info_offset()));
            }
        }
        Self::new(pieces)
    }

    fn unlisted(dwarf: &gimli::Dwarf<Reader>) -> Self {
        let listed = dwarf.debug_aranges.headers().map_while(Result::ok);
        let listed: HashSet<_> = listed.map(|header| header.debug_info_offset()).collect();
        let mut pieces = Vec::new();
        for header in dwarf.units().map_while(Result::ok) {
            if let Some(offset) = header.debug_info_offset()
                && !listed.contains(&offset)
                && let Ok(unit) = dwarf.unit(header)
                && let Ok(mut ranges) = dwarf.unit_ranges(&unit)
            {
                while let Ok(Some(code)) = ranges.next() {
                    pieces.push((code.begin..code.end, offset));
                }
            }
        }
        Self::new(pieces)
    }

    fn at(&self, address: u64) -> Option<DebugInfoOffset> {
        let before = self.0.partition_point(|(code, _)| code.start <= address);
        let (code, unit) = self.0[..before].last()?;
        code.contains(&address).then_some(*unit)
    }
}

pub fn is_in(parsed: &Parsed) -> bool {
    let section = parsed.section_by_name(".debug_info");
    section.and_then(|section| section.file_range()).is_some()
}

fn load(file: File) -> Option<(Sections, u64)> {
    let (file, mut budget) = (Rc::new(file), MAX_DWARF_BYTES);
    untrusted::parse(&file, |parsed| {
        let mut open = |id: SectionId| {
            let is_for_variables = matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
            let Some(section) = parsed
                .section_by_name(id.name())
                .filter(|_| !is_for_variables)
            else {
                return Some(Reader::default());
            };
            let place = section.compressed_file_range().ok()?;
            budget = budget.checked_sub(place.uncompressed_size)?;
            Reader::new(&file, place)
        };
        let sections = Sections::load(|id| open(id).ok_or(())).ok()?;
        Some((sections, parsed.relative_address_base()))
    })
}

impl Dwarf {
    pub fn open(file: File, shared: Option<File>) -> Option<Self> {
        let (sections, base) = load(file)?;
        Some(Self {
            listed: Units::listed(&sections),
            unlisted: OnceCell::new(),
            sections,
            shared: shared.and_then(load).map(|(sections, _)| sections),
            single: RefCell::default(),
            whole: OnceCell::new(),
            base,
        })
    }

    /// The function's start, if known; then it, and those inlined into it from the outermost in.
    pub fn find(&self, address: u64) -> Option<Found> {
        let address = address.checked_add(self.base)?;
        let unlisted = || self.unlisted.get_or_init(|| Units::unlisted(&self.all()));
        let unit = (self.listed.at(address)).or_else(|| unlisted().at(address))?;
        let mut single = self.single.borrow_mut();
        let context = match single.entry(unit).or_insert_with(|| self.only(unit)) {
            Some(context) => context,
            None => (self.whole)
                .get_or_init(|| Context::from_dwarf(self.all()).ok())
                .as_ref()?,
        };
        let (start, symbols) = look_up(context, address).ok()??;
        let start = start.and_then(|start| start.checked_sub(self.base));
        Some((start.filter(|&start| start != 0), symbols))
    }

    fn all(&self) -> gimli::Dwarf<Reader> {
        let mut dwarf = self.sections.borrow(Reader::clone);
        if let Some(shared) = &self.shared {
            dwarf.set_sup(shared.borrow(Reader::clone));
        }
        dwarf
    }

    /// `None` if the unit's functions refer to other units, as after link-time optimisation or dwz.
    fn only(&self, offset: DebugInfoOffset) -> Option<Context<Reader>> {
        use gimli::Reader as _;

        let mut dwarf = self.sections.borrow(Reader::clone);
        let header = dwarf.debug_info.header_from_offset(offset).ok()?;
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        while !entries.is_empty() {
            let abbreviation = entries.read_abbreviation().ok()?;
            let attributes = abbreviation.map_or(&[][..], |entry| entry.attributes());
            if attributes.iter().any(may_lead_outside) {
                return None;
            }
            entries.skip_attributes(attributes).ok()?;
        }
        let mut units = dwarf.debug_info.reader().clone();
        units.skip(offset.0).ok()?;
        dwarf.debug_info = units.split(header.length_including_self()).ok()?.into();
        // It holds offsets, and the unit is now at 0.
        dwarf.debug_aranges = Reader::default().into();
        Context::from_dwarf(dwarf).ok()
    }
}

/// Whether addr2line may have to read another unit or file for this attribute.
fn may_lead_outside(attribute: &gimli::AttributeSpecification) -> bool {
    use gimli::constants::*;

    let is_followed = [DW_AT_abstract_origin, DW_AT_specification].contains(&attribute.name());
    let is_local = (DW_FORM_ref1..=DW_FORM_ref_udata).contains(&attribute.form());
    let is_shared = [DW_FORM_GNU_strp_alt, DW_FORM_strp_sup].contains(&attribute.form());
    is_followed && !is_local || is_shared
}

fn look_up(context: &Context<Reader>, address: u64) -> gimli::Result<Option<Found>> {
    let mut frames = context.find_frames(address).skip_all_loads()?;
    let (mut symbols, mut entry) = (Vec::new(), None);
    while let Some(frame) = frames.next()? {
        let name = frame
            .function
            .map(|function| function.raw_name().map(String::from));
        let name = name.transpose()?.unwrap_or_default();
        symbols.push(Symbol {
            // A 32-bit Windows function's name may end in the size of its arguments.
            function: demangle(match name.rsplit_once('@') {
                Some((name, size)) if size.parse::<u16>().is_ok() => name,
                _ => &name,
            }),
            source: (frame.location).and_then(|place| Some((capped(place.file?), place.line?))),
            inlined: true,
        });
        entry = frame.dw_die_offset;
    }
    let Some(outer) = symbols.pop() else {
        return Ok(None);
    };
    let inlined = symbols
        .into_iter()
        .rev()
        .filter(|symbol| !symbol.function.is_empty());
    let outer = Symbol {
        inlined: false,
        ..outer
    };
    let start = || {
        let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut ranges = unit.die_ranges(&unit.entry(entry?).ok()?).ok()?;
        Some(ranges.next().ok()??.begin)
    };
    Ok(Some((
        start(),
        [outer]
            .into_iter()
            .chain(inlined.take(MAX_INLINED))
            .collect(),
    )))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    fn output(command: &mut Command) -> String {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Looks at three places in each piece of code. Returns how many inlined calls it met.
    fn compare_with_llvm(path: &Path) -> usize {
        let dwarf = Dwarf::open(File::open(path).unwrap(), None).unwrap();
        let pieces = [dwarf.listed.0.clone(), Units::unlisted(&dwarf.all()).0].concat();
        let addresses = Vec::from_iter(pieces.into_iter().flat_map(|(code, _)| {
            (1..4).map(move |quarter| code.start + (code.end - code.start) * quarter / 4)
        }));
        let mut llvm = Command::new("llvm-symbolizer-22");
        llvm.args(["--no-demangle", "--obj"]).arg(path);
        let expected = output(llvm.args(addresses.iter().map(u64::to_string)));
        let mut inlined = 0;
        for (&address, expected) in addresses.iter().zip(expected.split("\n\n")) {
            let lines = Vec::from_iter(expected.lines());
            let symbols = dwarf.find(address).map_or(Vec::new(), |found| found.1);
            if lines[1].starts_with("??") {
                continue;
            }
            assert_eq!(symbols.len() * 2, lines.len(), "{expected}");
            for (symbol, pair) in symbols.iter().rev().zip(lines.chunks(2)) {
                // LLVM takes the outermost name from the symbol table.
                assert!(
                    !symbol.inlined || *symbol.function == *pair[0],
                    "{symbol:?} {pair:?}"
                );
                let (file, line) = symbol.source.as_ref().unwrap();
                let name = file.rsplit('/').next().unwrap();
                assert!(
                    pair[1].contains(&format!("/{name}:{line}:")),
                    "{symbol:?} {pair:?}"
                );
            }
            inlined += symbols.len() - 1;
        }
        inlined
    }

    #[test]
    #[ignore = "needs set-up"]
    fn the_c_librarys_compressed_dwarf_reads_as_with_llvm() {
        let library = File::open("/lib/x86_64-linux-gnu/libc.so.6").unwrap();
        let id = untrusted::parse(&library, |parsed| Some(parsed.build_id().ok()??.to_vec()));
        let path = super::super::companions::by_build_id(&id.unwrap()).unwrap();
        assert!(compare_with_llvm(&path) > 100);

        let dwarf = Dwarf::open(File::open(path).unwrap(), None).unwrap();
        assert!(dwarf.find(dwarf.listed.0[9].0.start).is_some());
        assert!(dwarf.whole.get().is_none() && dwarf.unlisted.get().is_none());
    }

    #[test]
    #[ignore = "needs set-up"]
    fn units_that_refer_to_others_or_are_not_listed_read_as_with_llvm() {
        for compiler in [
            "gcc -flto -flto-partition=max",
            "clang-14 -ffunction-sections",
        ] {
            let file = crate::binary::memory_file().unwrap();
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
            let path = format!("/proc/{}/fd/{descriptor}", std::process::id());
            let script = "echo 'volatile int n;
                __attribute__((always_inline)) static inline void step(void) { while (n++ < 9) n *= n + 3; }
                __attribute__((noinline)) void a(void) { step(); }
                __attribute__((noinline)) void b(void) { step(); n--; }
                int main(void) { a(); b(); }' | $1 -xc - -O2 -g -o $0";
            output(Command::new("sh").args(["-c", script, &path, compiler]));
            assert!(compare_with_llvm(path.as_ref()) >= 2, "{compiler}");
        }
    }
}
