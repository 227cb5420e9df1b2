//! Processes that were there before the hooks, described from `/proc` as the same events.

use std::fs;

use bytemuck::Zeroable;
use gputrace_ebpf::record::{Header, MAX_ARGUMENT_BYTES, TaskRecord, flag, kind};
use gputrace_stacks::{Files, process_folder};
use gputrace_trace::text::kernel_buffer;
use gputrace_trace::{Pid, Tid, Time};

use crate::event::Event;

fn numbered<Id: std::str::FromStr>(folder: &str) -> impl Iterator<Item = Id> + use<Id> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn pids() -> impl Iterator<Item = Pid> {
    numbered("/proc")
}

pub fn parent(pid: Pid) -> Option<Pid> {
    let stat = procfs::process::Process::new(pid.0 as i32).ok()?.stat();
    Some(Pid(stat.ok()?.ppid as u32))
}

pub fn name(pid: Pid, tid: Tid) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

/// Each ends with a zero byte.
pub fn arguments(pid: Pid) -> Vec<u8> {
    fs::read(process_folder(pid).join("cmdline")).unwrap_or_default()
}

/// Names a process and its threads. A target also gets its arguments and its mappings, whose files
/// are opened in `target`. A process that has gone gives nothing.
pub fn describe(pid: Pid, time: Time, target: Option<&Files>) -> Vec<Event> {
    let (Some(process_name), Some(parent)) = (name(pid, pid.main_thread()), parent(pid)) else {
        return Vec::new();
    };
    let mut arguments = if target.is_some() {
        arguments(pid)
    } else {
        Vec::new()
    };
    arguments.truncate(MAX_ARGUMENT_BYTES);
    let flags = if target.is_some() { flag::TARGET } else { 0 };
    let threads = numbered(&format!("/proc/{pid}/task")).filter_map(|tid| {
        let record = TaskRecord {
            header: Header {
                time,
                kind: kind::SEEN,
                flags,
                tid,
                ..Header::zeroed()
            },
            pid,
            parent,
            thread_name: kernel_buffer(&name(pid, tid)?),
            process_name: kernel_buffer(&process_name),
        };
        Some(Event::Task(Box::new((
            record,
            std::mem::take(&mut arguments),
        ))))
    });
    let mut events: Vec<_> = threads.collect();
    if let Some(files) = target {
        let mappings = files.attach_all(pid, time).into_iter();
        events.extend(mappings.map(|mapping| Event::Mapping(Box::new(mapping))));
    }
    events
}
