//! Names a finished trace's frames from folders of debug files, matched by build id.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gputrace_trace::{Frame, Item, Module, Unresolved};
use rustc_hash::FxHashMap;

use super::{MAX_FRAMES, companions, dwarf, named_frames, names::Names, plain, rename};
use crate::{access, untrusted};

const MAX_FILES: usize = 200_000;

pub struct SymbolFolders {
    paths: Paths,
    names: FxHashMap<Vec<u8>, Names>,
    frames: FxHashMap<Arc<Frame>, Option<Vec<Arc<Frame>>>>,
}

fn open(path: &Path) -> Option<File> {
    access::open_regular(&access::handle(path)?)
}

impl SymbolFolders {
    /// Indexes the ELF, PE and PDB files in the folders and below, whatever they are called.
    pub fn open(folders: &[PathBuf]) -> Result<Self> {
        let (mut pending, mut count) = (folders.to_vec(), 0);
        let mut paths: FxHashMap<_, Vec<_>> = FxHashMap::default();
        while let Some(folder) = pending.pop() {
            let entries = match fs::read_dir(&folder) {
                Err(_) if !folders.contains(&folder) => continue,
                entries => entries.with_context(|| {
                    format!("cannot read the symbol folder {}", folder.display())
                })?,
            };
            for entry in entries.flatten() {
                count += 1;
                ensure!(
                    count <= MAX_FILES,
                    "the symbol folders hold more than {MAX_FILES} files; name smaller ones"
                );
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                } else if let Some(id) =
                    open(&entry.path()).and_then(|file| companions::build_id(&file))
                {
                    paths.entry(id).or_default().push(entry.path());
                }
            }
        }
        paths.values_mut().for_each(|paths| paths.sort());
        Ok(Self {
            paths,
            names: FxHashMap::default(),
            frames: FxHashMap::default(),
        })
    }

    /// The files that names may be read from.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.values().flatten()
    }

    /// Whether any frame so far has had a file here.
    pub fn has_matched(&self) -> bool {
        !self.names.is_empty()
    }

    /// Adds the files of this machine that have a module's build id: its own, and its debug file.
    pub fn add_installed(&mut self, module: &Module) {
        let paths = [
            Some(PathBuf::from(&*module.path)),
            companions::by_build_id(&module.build_id),
        ];
        for path in paths
            .into_iter()
            .flatten()
            .filter(|path| path.is_absolute())
        {
            self.add(path, &module.build_id);
        }
        if let Some((path, id)) = self.missing_part(&module.build_id) {
            for path in [Some(path), companions::by_build_id(&id)]
                .into_iter()
                .flatten()
            {
                self.add(path, &id);
            }
        }
    }

    /// Returns false, and adds nothing, unless the file has this build id.
    pub fn add(&mut self, path: PathBuf, id: &[u8]) -> bool {
        let matches = open(&path)
            .and_then(|file| companions::build_id(&file))
            .as_deref()
            == Some(id);
        if matches {
            self.paths.entry(id.into()).or_default().push(path);
        }
        matches
    }

    /// The build id of the file to fetch next for a module: its own, unless a file here has its
    /// DWARF, or else that of the part which dwz took out of it.
    pub fn missing(&self, id: &[u8]) -> Option<Vec<u8>> {
        let is_detailed = |file: File| {
            untrusted::parse(&file, |parsed| Some(dwarf::is_in(parsed))).unwrap_or(true)
        };
        match files(&self.paths, id).any(is_detailed) {
            true => self.missing_part(id).map(|(_, id)| id),
            false => Some(id.into()),
        }
    }

    fn missing_part(&self, id: &[u8]) -> Option<(PathBuf, Vec<u8>)> {
        let part = self.paths.get(id)?.iter().find_map(|path| {
            let (link, id) = companions::shared_part(&open(path)?)?;
            Some((path.parent()?.join(link), id))
        });
        part.filter(|(_, id)| !self.paths.contains_key(id))
    }

    /// Whether a debug file could say more about a frame.
    pub fn could_name(frame: &Frame) -> bool {
        (frame.symbol.is_err() || frame.instruction.is_some())
            && !frame.module.build_id.is_empty()
            && &*frame.module.path != Module::GENERATED
    }

    pub fn name_stacks(&mut self, item: &mut Item) {
        if !self.paths.is_empty() {
            rename(item, |frame| self.name(frame));
        }
    }

    fn name(&mut self, frame: &Arc<Frame>) -> Option<Vec<Arc<Frame>>> {
        let id = &frame.module.build_id;
        (Self::could_name(frame) && self.paths.contains_key(id)).then_some(())?;
        if self.frames.len() > MAX_FRAMES {
            self.frames.clear();
        }
        let look_up = || {
            let names = (self.names.entry(id.clone())).or_insert_with(|| load(&self.paths, id));
            let address = frame.instruction.unwrap_or(frame.address);
            let function = Some(frame.address).filter(|&start| start != address);
            let (start, mut symbols) = names.find(address, function)?;
            // An older trace has only the function's start, whose line is not the frame's.
            if frame.instruction.is_none() && frame.symbol == Err(Unresolved::NoSymbol) {
                return Some(vec![Arc::new(Frame {
                    address: start,
                    symbol: Ok(plain(symbols.swap_remove(0).function).remove(0)),
                    ..Frame::clone(frame)
                })]);
            }
            Some(named_frames(frame, address, start, symbols))
        };
        self.frames
            .entry(frame.clone())
            .or_insert_with(look_up)
            .clone()
    }
}

type Paths = FxHashMap<Vec<u8>, Vec<PathBuf>>;

fn files(paths: &Paths, id: &[u8]) -> impl Iterator<Item = File> {
    paths
        .get(id)
        .into_iter()
        .flatten()
        .filter_map(|path| open(path))
}

fn load(paths: &Paths, id: &[u8]) -> Names {
    let mut names = Names::default();
    for file in files(paths, id) {
        names.add(file, |file| {
            let (_, id) = companions::shared_part(file)?;
            files(paths, &id).next()
        });
    }
    names
}
