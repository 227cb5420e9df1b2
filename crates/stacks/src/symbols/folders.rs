//! Names a finished trace's frames from folders of debug files, matched by build id.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gputrace_trace::{Frame, Item, Stack, Unresolved};
use rustc_hash::FxHashMap;

use super::{MAX_FRAMES, companions, named_frames, names::Names};
use crate::access;

const MAX_FILES: usize = 200_000;

pub struct SymbolFolders {
    paths: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    names: FxHashMap<Vec<u8>, Names>,
    frames: FxHashMap<Arc<Frame>, Vec<Arc<Frame>>>,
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

    pub fn name_stacks(&mut self, item: &mut Item) {
        if self.paths.is_empty() {
            return;
        }
        for stack in item.stacks_mut() {
            if stack.frames().iter().any(|frame| self.may_name(frame)) {
                let mut frames = Vec::new();
                stack
                    .frames()
                    .iter()
                    .for_each(|frame| self.name(frame, &mut frames));
                *stack = Stack::new(frames);
            }
        }
    }

    fn may_name(&self, frame: &Frame) -> bool {
        frame.symbol.is_err() && self.paths.contains_key(&frame.module.build_id)
    }

    fn name(&mut self, frame: &Arc<Frame>, named: &mut Vec<Arc<Frame>>) {
        if !self.may_name(frame) {
            return named.push(frame.clone());
        }
        if self.frames.len() > MAX_FRAMES {
            self.frames.clear();
        }
        named.extend_from_slice(self.frames.entry(frame.clone()).or_insert_with(|| {
            let id = &frame.module.build_id;
            let names = self
                .names
                .entry(id.clone())
                .or_insert_with(|| load(&self.paths, id));
            let Some((start, mut symbols)) = names.find(frame.address, None) else {
                return vec![frame.clone()];
            };
            // The trace has only the function's start, whose line is not the frame's.
            if frame.symbol == Err(Unresolved::NoSymbol) {
                symbols.truncate(1);
                symbols[0].source = None;
            }
            named_frames(frame, start, symbols)
        }));
    }
}

fn load(paths: &FxHashMap<Vec<u8>, Vec<PathBuf>>, id: &[u8]) -> Names {
    let files = |id: &[u8]| {
        paths
            .get(id)
            .into_iter()
            .flatten()
            .filter_map(|path| open(path))
    };
    let mut names = Names::default();
    for file in files(id) {
        names.add(file, |file| {
            let (_, id) = companions::shared_part(file)?;
            Some((files(&id).next()?, id))
        });
    }
    names
}
