//! Python frames. The programs that take stacks read them, once they are told where a process has
//! its interpreter.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak, mpsc};

use anyhow::Result;
use gputrace_ebpf::config::call_graph;
use gputrace_stacks::{Binary, Change, Inode, Python};
use gputrace_trace::lock;
use rustc_hash::FxHashMap;

use super::{Probe, Probed, Role, Running, Source, Start};
use crate::kernel::Unavailable;

pub const SOURCE: Source = Source {
    name: "python",
    summary: "CPython's functions, in their place in each stack",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

/// Past this many, the files that have been closed are forgotten.
const MAX_FILES: usize = 4096;
const MAX_NOTES: usize = 8;

#[derive(Default)]
struct Interpreters {
    notes: Arc<Mutex<BTreeSet<String>>>,
}

fn probe(probe: &mut Probe) -> Probed {
    if probe.settings.call_graph.mode != call_graph::COPY {
        return Err(Unavailable::absent(
            "stacks are not copied, so Python frames have no place in them",
            "use --call-graph dwarf",
        ));
    }
    Ok(Box::new(Interpreters::default()))
}

impl Running for Interpreters {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        let (tell, notes) = (start.programs.interpreters(), self.notes.clone());
        let note = move |text: String| {
            let mut notes = lock(&notes);
            if notes.len() < MAX_NOTES {
                notes.insert(text);
            }
        };
        let (sender, changes) = mpsc::channel();
        start.files.watchers.add(move |change| {
            if let Change::Mapped(_) | Change::Barrier(_) = change {
                let _ = sender.send(change);
            }
        });
        // It ends with the watchers, and is not waited for, as it may be waiting for a file.
        let watch = move || {
            let mut known = FxHashMap::<Inode, (Weak<Binary>, Option<Python>)>::default();
            for change in changes {
                let Change::Mapped(file) = change else {
                    continue;
                };
                let (binary, path) = (Arc::downgrade(&file.binary), file.binary.path.display());
                if known.len() >= MAX_FILES {
                    known.retain(|_, (binary, _)| binary.strong_count() > 0);
                }
                let entry = known.entry(file.inode).or_default();
                if !entry.0.ptr_eq(&binary) {
                    let python = Python::of(&file.binary).unwrap_or_else(|why| {
                        note(format!("{path} shows no Python frames, as {why}"));
                        None
                    });
                    *entry = (binary, python);
                }
                if let Some(python) = entry.1.as_ref().and_then(|python| python.loaded(&file))
                    && let Err(error) = tell(file.pid, python)
                {
                    note(format!("some processes show no Python frames: {error}"));
                }
            }
        };
        std::thread::Builder::new()
            .name("python".into())
            .spawn(watch)?;
        Ok(())
    }

    fn stats(&self) -> Vec<String> {
        lock(&self.notes).iter().cloned().collect()
    }
}
