//! The names of processes and threads.

use gputrace_ebpf::record::{TaskRecord, flag, kind};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Exit, Item, Pid, Process, Text, Thread, ThreadId, Tid};
use rustc_hash::FxHashMap;

use crate::thread_of;

/// A bystander's exit may go unseen. Past this many threads, names are forgotten and learnt anew.
const MAX_THREADS: usize = 1 << 18;

#[derive(Default)]
pub struct Tasks {
    keeps_arguments: bool,
    processes: FxHashMap<Pid, Process>,
    /// Each thread's process and name.
    threads: FxHashMap<Tid, (Pid, Text)>,
}

impl Tasks {
    pub fn new(keeps_arguments: bool) -> Self {
        Self {
            keeps_arguments,
            ..Self::default()
        }
    }

    pub fn process_name(&self, pid: Pid) -> Option<&Text> {
        self.processes.get(&pid).map(|process| &process.name)
    }

    pub fn has_thread(&self, thread: ThreadId) -> bool {
        self.thread(thread.tid) == Some(thread)
    }

    pub fn thread(&self, tid: Tid) -> Option<ThreadId> {
        self.threads
            .get(&tid)
            .map(|&(pid, _)| ThreadId { pid, tid })
    }

    pub fn record(&mut self, record: &TaskRecord, arguments: &[u8], items: &mut Vec<Item>) {
        let header = record.header;
        let id = thread_of(record.pid, header);
        if header.kind == kind::EXIT {
            // It may have been there from before the start, and gone before /proc was read.
            if !self.has_thread(id) {
                let mut seen = *record;
                seen.header.kind = kind::SEEN;
                self.record(&seen, &[], items);
            }
            let last_thread = header.flags & flag::LAST_THREAD != 0;
            self.threads.remove(&id.tid);
            if last_thread {
                self.processes.remove(&id.pid);
            }
            return items.push(Item::Exit(Exit {
                time: header.time,
                cpu: header.cpu,
                thread: id,
                last_thread,
            }));
        }
        if self.threads.len() >= MAX_THREADS {
            *self = Self::new(self.keeps_arguments);
        }
        if let Some(process) = self.changed_process(record, arguments) {
            items.push(Item::Process(Box::new(process.clone())));
            self.processes.insert(id.pid, process);
        }
        let name = kernel_text(&record.thread_name);
        if (self.threads.get(&id.tid)).is_none_or(|(pid, known)| *pid != id.pid || **known != *name)
        {
            let name = Text::from(name);
            self.threads.insert(id.tid, (id.pid, name.clone()));
            items.push(Item::Thread(Thread {
                time: header.time,
                id,
                name,
            }));
        }
    }

    fn changed_process(&self, record: &TaskRecord, arguments: &[u8]) -> Option<Process> {
        let short_name = kernel_text(&record.process_name);
        let fresh = || Process {
            time: record.header.time,
            pid: record.pid,
            parent: record.parent,
            name: short_name.as_ref().into(),
            arguments: Vec::new(),
        };
        if record.header.kind == kind::FORK && record.header.tid == record.pid.main_thread() {
            let parent = self.processes.get(&record.parent);
            let inherit = |parent: &Process| Process {
                name: parent.name.clone(),
                arguments: parent.arguments.clone(),
                ..fresh()
            };
            return Some(parent.map_or_else(fresh, inherit));
        }
        let arguments = String::from_utf8_lossy(arguments);
        let mut words = arguments.trim_end_matches('\0').split_terminator('\0');
        if let Some(program) = words.next() {
            // The kernel's name stops at 15 bytes, and the first argument usually has the rest.
            let file = program
                .rsplit(['/', '\\'])
                .next()
                .filter(|file| file.starts_with(&*short_name));
            let name = match file.filter(|_| short_name.len() == 15) {
                Some(file) if record.header.kind == kind::EXEC => file,
                Some(file) => without_title(file, short_name.len()),
                None => &short_name,
            };
            return Some(Process {
                name: name.into(),
                arguments: words
                    .filter(|_| self.keeps_arguments)
                    .map(str::to_owned)
                    .collect(),
                ..fresh()
            });
        }
        match self.processes.get(&record.pid) {
            Some(known) if record.header.kind != kind::EXEC => {
                (!known.name.starts_with(&*short_name)).then(|| Process {
                    arguments: known.arguments.clone(),
                    ..fresh()
                })
            }
            _ => Some(fresh()),
        }
    }
}

/// A running program may have joined all its arguments into the first, as Chromium does. Wine puts
/// a Windows program's name there, which often has spaces of its own.
fn without_title(file: &str, known: usize) -> &str {
    let windows = file.to_ascii_lowercase().find(".exe").map(|at| at + 4);
    let space = || Some(known + file[known..].find(' ')?);
    let is_name = |&end: &usize| end >= known && !file[..end].contains(" -");
    &file[..windows.filter(is_name).or_else(space).unwrap_or(file.len())]
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use gputrace_trace::text::kernel_buffer;

    use super::*;

    #[test]
    fn arguments_that_were_joined_to_the_first_stay_out_of_the_name() {
        for (title, name) in [
            ("/opt/chromium-browser --key=1", "chromium-browser"),
            ("chromium-browser --open=a.exe", "chromium-browser"),
            ("C:\\Some Long Game 2.exe", "Some Long Game 2.exe"),
        ] {
            let mut seen = TaskRecord {
                process_name: kernel_buffer(&name.as_bytes()[..15]),
                ..TaskRecord::zeroed()
            };
            seen.header.kind = kind::SEEN;
            let process = Tasks::default().changed_process(&seen, title.as_bytes());
            assert_eq!(&*process.unwrap().name, name);
        }
    }

    #[test]
    fn a_thread_that_is_first_seen_as_it_exits_is_named() {
        let mut exit = TaskRecord {
            pid: Pid(7),
            thread_name: kernel_buffer(b"sleep"),
            process_name: kernel_buffer(b"sleep"),
            ..TaskRecord::zeroed()
        };
        (exit.header.kind, exit.header.tid) = (kind::EXIT, Tid(7));
        let mut items = Vec::new();
        Tasks::default().record(&exit, &[], &mut items);
        let [Item::Process(process), Item::Thread(thread), Item::Exit(_)] = &items[..] else {
            panic!("{items:?}");
        };
        assert_eq!((&*process.name, &*thread.name), ("sleep", "sleep"));
    }
}
