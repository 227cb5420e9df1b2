//! The layouts and prototypes of the running kernel and its modules, from BTF.

use std::cell::OnceCell;
use std::fs;

use btf_rs::{Btf, BtfType, Type};

use super::Unavailable;

const FOLDER: &str = "/sys/kernel/btf";

pub struct Kernel {
    base: Btf,
    /// Every graphics module, whatever its name: vendor builds rename them.
    modules: OnceCell<Vec<Btf>>,
}

impl Kernel {
    pub fn load() -> Result<Self, Unavailable> {
        let bytes = fs::read(format!("{FOLDER}/vmlinux")).map_err(|error| error.to_string());
        let base =
            bytes.and_then(|bytes| Btf::from_bytes(&bytes).map_err(|error| error.to_string()));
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
        Types(&self.base)
    }

    /// The types of the kernel, or else of the module, that has a type or function of this name.
    pub fn defining(&self, name: &str) -> Option<Types<'_>> {
        if self.types().has(name) {
            return Some(self.types());
        }
        self.modules
            .get_or_init(|| self.load_modules())
            .iter()
            .map(Types)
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

    fn load_modules(&self) -> Vec<Btf> {
        let files = fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let modules = files
            .filter(|file| file.file_name() != "vmlinux")
            .filter_map(|file| fs::read(file.path()).ok());
        let graphical = modules.filter(|bytes| memchr::memmem::find(bytes, b"drm_").is_some());
        graphical
            .filter_map(|bytes| Btf::from_split_bytes(&bytes, &self.base).ok())
            .collect()
    }
}

/// One module's types, with the kernel's beneath them.
#[derive(Clone, Copy)]
pub struct Types<'a>(&'a Btf);

impl Types<'_> {
    pub fn has(self, name: &str) -> bool {
        !self.named(name).is_empty()
    }

    /// The offset of a field such as `task_struct.se.cfs_rq`, which must be as large as a `T`.
    pub fn field<T>(self, path: &str) -> Result<u32, Unavailable> {
        let found = self
            .locate(path)
            .filter(|(_, kind)| self.size_of(kind) == Some(size_of::<T>()));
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
        let size = self.named(name).iter().find_map(|kind| self.size_of(kind));
        size.map(|size| size as u32)
            .ok_or_else(|| Unavailable::unknown_kernel(format!("no type {name}")))
    }

    pub fn enum_value(self, name: &str, member: &str) -> Result<u32, Unavailable> {
        let value = self.named(name).iter().find_map(|kind| match kind {
            Type::Enum(kind) => kind
                .members
                .iter()
                .find(|entry| self.is_named(*entry, member))
                .map(|entry| entry.val()),
            _ => None,
        });
        value.ok_or_else(|| Unavailable::unknown_kernel(format!("no {member} in enum {name}")))
    }

    /// A per-CPU variable's offset in each CPU's area.
    pub fn per_cpu_offset(self, variable: &str) -> Option<u32> {
        let Type::Datasec(section) = self.named(".data..percpu").pop()? else {
            return None;
        };
        let ids = self.0.resolve_ids_by_name(variable).ok()?;
        let entry = section
            .variables
            .iter()
            .find(|entry| entry.get_type_id().is_some_and(|id| ids.contains(&id)));
        entry.map(|entry| entry.offset())
    }

    fn named(self, name: &str) -> Vec<Type> {
        self.0.resolve_types_by_name(name).unwrap_or_default()
    }

    fn is_named(self, kind: &dyn BtfType, name: &str) -> bool {
        self.0.resolve_name(kind).is_ok_and(|own| own == name)
    }

    /// What `kind` refers to, seen through typedefs and qualifiers.
    fn referent(self, kind: &dyn BtfType) -> Option<Type> {
        self.0.chained_type_iter(kind).find(|kind| {
            !matches!(
                kind,
                Type::Typedef(_)
                    | Type::Const(_)
                    | Type::Volatile(_)
                    | Type::Restrict(_)
                    | Type::TypeTag(_)
            )
        })
    }

    fn size_of(self, kind: &Type) -> Option<usize> {
        match kind {
            Type::Ptr(_) => Some(size_of::<u64>()),
            Type::Int(int) => Some(int.size()),
            Type::Enum(kind) => Some(kind.size()),
            Type::Struct(kind) | Type::Union(kind) => Some(kind.size()),
            Type::Array(array) => Some(array.len() * self.size_of(&self.referent(array)?)?),
            _ => None,
        }
    }

    fn locate(self, path: &str) -> Option<(u32, Type)> {
        let (name, fields) = path.split_once('.')?;
        self.named(name).into_iter().rev().find_map(|outer| {
            fields
                .split('.')
                .try_fold((0, outer), |(offset, kind), field| {
                    let (inner, kind) = self.member(&kind, field)?;
                    Some((offset + inner, kind))
                })
        })
    }

    /// Looks inside anonymous structs and unions too. A bit field has no byte offset.
    fn member(self, outer: &Type, name: &str) -> Option<(u32, Type)> {
        let (Type::Struct(outer) | Type::Union(outer)) = outer else {
            return None;
        };
        outer
            .members
            .iter()
            .filter(|member| member.bitfield_size().unwrap_or(0) == 0)
            .find_map(|member| {
                let (inner, kind) = match self.0.resolve_name(member).unwrap_or_default() {
                    own if own == name => (0, self.referent(member)?),
                    own if own.is_empty() => self.member(&self.referent(member)?, name)?,
                    _ => return None,
                };
                Some((member.bit_offset() / 8 + inner, kind))
            })
    }

    fn takes(self, name: &str, skip: usize, arguments: &[&str]) -> bool {
        let prototype = self.named(name).iter().find_map(|kind| {
            self.0
                .chained_type_iter(kind.as_btf_type()?)
                .find_map(|kind| match kind {
                    Type::FuncProto(prototype) => Some(prototype),
                    _ => None,
                })
        });
        let points_to = |parameter: &btf_rs::Parameter, name: &str| {
            let Some(Type::Ptr(pointer)) = self.referent(parameter) else {
                return false;
            };
            self.referent(&pointer).is_some_and(|kind| {
                kind.as_btf_type()
                    .is_some_and(|kind| self.is_named(kind, name))
            })
        };
        prototype.is_some_and(|prototype| {
            prototype.parameters.len() >= skip + arguments.len()
                && (prototype.parameters[skip..].iter().zip(arguments))
                    .all(|(parameter, &name)| name == "_" || points_to(parameter, name))
        })
    }
}
