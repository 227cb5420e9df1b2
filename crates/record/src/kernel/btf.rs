//! The layouts and prototypes of the running kernel and its modules, from BTF.

use std::cell::OnceCell;
use std::fs;

use super::Unavailable;
use super::btf_section::{self, Section, Type, kind};

const FOLDER: &str = "/sys/kernel/btf";

pub struct Kernel {
    base: Section,
    /// Every graphics module, whatever its name: vendor builds rename them.
    modules: OnceCell<Vec<Section>>,
}

impl Kernel {
    pub fn load() -> Result<Self, Unavailable> {
        let bytes =
            btf_section::read(format!("{FOLDER}/vmlinux")).map_err(|error| error.to_string());
        let base = bytes
            .and_then(|bytes| Section::parse(bytes, None).ok_or("its format is unknown".into()));
        let base = base.map_err(|error| {
            Unavailable::new(
                format!("cannot read the kernel's type information in {FOLDER}/vmlinux: {error}"),
                "use a kernel built with CONFIG_DEBUG_INFO_BTF",
            )
        })?;
        Ok(Self {
            base,
            modules: OnceCell::new(),
        })
    }

    /// The types of the kernel proper.
    pub fn types(&self) -> Types<'_> {
        Types {
            base: &self.base,
            module: None,
        }
    }

    /// The types of the kernel, or else of the module, that has a type or function of this name.
    pub fn defining(&self, name: &str) -> Option<Types<'_>> {
        if self.types().has(name) {
            return Some(self.types());
        }
        self.modules
            .get_or_init(|| self.load_modules())
            .iter()
            .map(|module| Types {
                base: &self.base,
                module: Some(module),
            })
            .find(|types| types.has(name))
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.defining(&format!("btf_trace_{name}")).is_some()
    }

    /// Checks that a tracepoint's first arguments point to these structs; `_` matches anything.
    pub fn tracepoint(&self, name: &str, arguments: &[&str]) -> Result<Types<'_>, Unavailable> {
        let typedef = format!("btf_trace_{name}");
        let types = self
            .defining(&typedef)
            .filter(|types| types.takes(&typedef, 1, arguments));
        types.ok_or_else(|| {
            Unavailable::unknown_kernel(format!("no tracepoint {name}({})", arguments.join(", ")))
        })
    }

    /// As [`Self::tracepoint`], for a function.
    pub fn function(&self, name: &str, arguments: &[&str]) -> Result<Types<'_>, Unavailable> {
        let types = self
            .defining(name)
            .filter(|types| types.takes(name, 0, arguments));
        types.ok_or_else(|| {
            Unavailable::unknown_kernel(format!("no function {name}({})", arguments.join(", ")))
        })
    }

    fn load_modules(&self) -> Vec<Section> {
        let files = fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let modules = files
            .filter(|file| file.file_name() != "vmlinux")
            .filter_map(|file| btf_section::read(file.path()).ok());
        let graphical = modules.filter(|bytes| memchr::memmem::find(bytes, b"drm_").is_some());
        graphical
            .filter_map(|bytes| Section::parse(bytes, Some(&self.base)))
            .collect()
    }
}

/// What to do about a module that is loaded and has no BTF. `None` for any other.
pub fn lacks_types(module: &str) -> Option<Unavailable> {
    let exists = |path: String| fs::exists(path).unwrap_or(false);
    if !exists(format!("/sys/module/{module}/initstate")) || exists(format!("{FOLDER}/{module}")) {
        return None;
    }
    // Kbuild leaves a module's BTF out when the build folder has no vmlinux (scripts/Makefile.modfinal).
    let others_have_types = fs::read_dir(FOLDER).is_ok_and(|files| files.count() > 1);
    let fix = match others_have_types {
        true => {
            "it was built apart from the kernel, as by DKMS: install pahole, copy /sys/kernel/btf/vmlinux \
                 to /lib/modules/$(uname -r)/build/ and build it again, or use the kernel's own driver"
        }
        false => "use a kernel built with CONFIG_DEBUG_INFO_BTF_MODULES",
    };
    Some(Unavailable::new(
        format!("the {module} module has no type information"),
        fix,
    ))
}

/// One module's types, with the kernel's beneath them.
#[derive(Clone, Copy)]
pub struct Types<'a> {
    base: &'a Section,
    module: Option<&'a Section>,
}

impl<'a> Types<'a> {
    pub fn has(self, name: &str) -> bool {
        !self.named(name).is_empty()
    }

    /// The id of the kernel proper's type of this name and [`kind`].
    pub(super) fn id(self, name: &str, kind: u32) -> Option<u32> {
        let is_it = |own: Type| own.kind == kind && self.is_named(own.name, name);
        (self.base.candidates(name)).find(|&id| self.get(id).is_some_and(is_it))
    }

    /// The offset of a field such as `task_struct.se.cfs_rq`, which must be as large as a `T`.
    pub fn field<T>(self, path: &str) -> Result<u32, Unavailable> {
        let found = self
            .locate(path)
            .filter(|(_, kind)| self.size_of(*kind) == Some(size_of::<T>()));
        found.map(|found| found.0).ok_or_else(|| {
            Unavailable::unknown_kernel(format!("no {}-byte field {path}", size_of::<T>()))
        })
    }

    /// The offset of a field of any size: an embedded struct or an array.
    pub fn start(self, path: &str) -> Result<u32, Unavailable> {
        self.locate(path)
            .map(|found| found.0)
            .ok_or_else(|| Unavailable::unknown_kernel(format!("no field {path}")))
    }

    /// Checks that a struct begins with a field, so that a pointer to one is a pointer to the other.
    pub fn check_first(self, path: &str) -> Result<(), Unavailable> {
        match self.start(path)? {
            0 => Ok(()),
            _ => Err(Unavailable::unknown_kernel(format!(
                "{path} is not the first field"
            ))),
        }
    }

    pub fn size(self, name: &str) -> Result<u32, Unavailable> {
        let size = self
            .named(name)
            .into_iter()
            .find_map(|kind| self.size_of(kind));
        size.map(|size| size as u32)
            .ok_or_else(|| Unavailable::unknown_kernel(format!("no type {name}")))
    }

    pub fn enum_value(self, name: &str, member: &str) -> Result<u32, Unavailable> {
        let enums = self
            .named(name)
            .into_iter()
            .filter(|own| own.kind == kind::ENUM);
        let mut values = enums.flat_map(Type::entries);
        let value = values.find_map(|[own, value, _]| self.is_named(own, member).then_some(value));
        value.ok_or_else(|| Unavailable::unknown_kernel(format!("no {member} in enum {name}")))
    }

    /// A per-CPU variable's offset in each CPU's area.
    pub fn per_cpu_offset(self, variable: &str) -> Option<u32> {
        let mut variables = self.named(".data..percpu").pop()?.entries();
        variables.find_map(|[id, offset, _]| {
            self.is_named(self.get(id)?.name, variable)
                .then_some(offset)
        })
    }

    fn sections(self) -> impl Iterator<Item = &'a Section> {
        [self.base].into_iter().chain(self.module)
    }

    fn get(self, id: u32) -> Option<Type<'a>> {
        self.sections().find_map(|section| section.get(id))
    }

    fn named(self, name: &str) -> Vec<Type<'a>> {
        let ids = self.sections().flat_map(|section| section.candidates(name));
        ids.filter_map(|id| self.get(id).filter(|own| self.is_named(own.name, name)))
            .collect()
    }

    fn is_named(self, offset: u32, name: &str) -> bool {
        self.sections().find_map(|section| section.string(offset)) == Some(name.as_bytes())
    }

    /// The type with this id, seen through typedefs and qualifiers.
    fn resolve(self, id: u32) -> Option<Type<'a>> {
        let found = self.get(id)?;
        match found.kind {
            kind::TYPEDEF | kind::CONST | kind::VOLATILE | kind::RESTRICT | kind::TYPE_TAG => {
                self.resolve(found.size_or_type)
            }
            _ => Some(found),
        }
    }

    fn size_of(self, of: Type) -> Option<usize> {
        match of.kind {
            kind::POINTER => Some(size_of::<u64>()),
            kind::INT | kind::ENUM | kind::STRUCT | kind::UNION => Some(of.size_or_type as usize),
            kind::ARRAY => {
                let [element, _, length] = of.entries().next()?;
                Some(length as usize * self.size_of(self.resolve(element)?)?)
            }
            _ => None,
        }
    }

    fn locate(self, path: &str) -> Option<(u32, Type<'a>)> {
        let (name, fields) = path.split_once('.')?;
        self.named(name).into_iter().rev().find_map(|outer| {
            fields
                .split('.')
                .try_fold((0, outer), |(offset, kind), field| {
                    let (inner, kind) = self.member(kind, field)?;
                    Some((offset + inner, kind))
                })
        })
    }

    /// Looks inside anonymous structs and unions too. A bit field has no byte offset.
    fn member(self, outer: Type<'a>, name: &str) -> Option<(u32, Type<'a>)> {
        if !matches!(outer.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        let mut whole = outer
            .entries()
            .filter(|[_, _, bits]| !outer.flag || bits >> 24 == 0);
        whole.find_map(|[own, id, bits]| {
            let (inner, kind) = match own {
                0 => self.member(self.resolve(id)?, name)?,
                _ if self.is_named(own, name) => (0, self.resolve(id)?),
                _ => return None,
            };
            Some((bits / 8 + inner, kind))
        })
    }

    /// Of a function, or of a pointer to one.
    fn prototype(self, of: Type<'a>) -> Option<Type<'a>> {
        match of.kind {
            kind::PROTOTYPE => Some(of),
            kind::FUNCTION | kind::TYPEDEF | kind::POINTER => {
                self.prototype(self.resolve(of.size_or_type)?)
            }
            _ => None,
        }
    }

    fn takes(self, name: &str, skip: usize, arguments: &[&str]) -> bool {
        let points_to = |id, name| {
            let pointer = self.resolve(id).filter(|own| own.kind == kind::POINTER);
            let target = pointer.and_then(|pointer| self.resolve(pointer.size_or_type));
            target.is_some_and(|target| self.is_named(target.name, name))
        };
        let prototype = self
            .named(name)
            .into_iter()
            .find_map(|own| self.prototype(own));
        prototype.is_some_and(|prototype| {
            let mut parameters = prototype.entries().skip(skip);
            arguments.iter().all(|&name| {
                (parameters.next()).is_some_and(|[_, id, _]| name == "_" || points_to(id, name))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use btf_rs::Btf;
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn vmlinux() -> Vec<u8> {
        fs::read(format!("{FOLDER}/vmlinux")).unwrap()
    }

    #[test]
    fn every_field_of_this_kernel_is_where_btf_rs_puts_it() {
        let (kernel, peer) = (
            Kernel::load().unwrap(),
            Btf::from_bytes(&vmlinux()).unwrap(),
        );
        let mut compared = 0;
        for found in (1..).map_while(|id| peer.resolve_type_by_id(id).ok()) {
            let btf_rs::Type::Struct(found) = found else {
                continue;
            };
            let name = peer.resolve_name(&found).unwrap_or_default();
            if !peer
                .resolve_ids_by_name(&name)
                .is_ok_and(|ids| ids.len() == 1)
            {
                continue;
            }
            assert_eq!(kernel.types().size(&name).unwrap() as usize, found.size());
            for member in &found.members {
                let field = peer.resolve_name(member).unwrap_or_default();
                let is_whole = member.bitfield_size().unwrap_or(0) == 0;
                if !field.is_empty() {
                    let ours = kernel.types().start(&format!("{name}.{field}")).ok();
                    assert_eq!(
                        ours,
                        is_whole.then(|| member.bit_offset() / 8),
                        "{name}.{field}"
                    );
                    compared += 1;
                }
            }
        }
        assert!(compared > 10_000, "{compared}");
    }

    #[test]
    fn a_prototype_is_checked_by_each_argument() {
        let kernel = Kernel::load().unwrap();
        assert!(kernel.function("vfs_write", &["file", "char", "_"]).is_ok());
        assert!(kernel.function("vfs_write", &["inode"]).is_err());
        assert!(kernel.function("vfs_write", &["_"; 5]).is_err());
        assert!(kernel.tracepoint("sched_waking", &["task_struct"]).is_ok());
    }

    proptest! {
        #![proptest_config(seeded(16))]

        #[test]
        fn a_cut_file_is_refused(fraction in 0.0..0.9) {
            let (bytes, file) = (vmlinux(), tempfile::NamedTempFile::new()?);
            fs::write(&file, &bytes[..(bytes.len() as f64 * fraction) as usize])?;
            prop_assert!(Section::parse(btf_section::read(&file)?, None).is_none());
        }
    }
}
