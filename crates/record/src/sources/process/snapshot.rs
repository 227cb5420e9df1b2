//! Processes that were there before the hooks, described from `/proc` as the same events.

use std::fs;

use bytemuck::Zeroable;
use gputrace_ebpf::record::{Header, MAX_ARGUMENT_BYTES, TaskRecord, flag, kind};
use gputrace_stacks::{Files, Inode, Mapping, process_folder};
use gputrace_trace::text::kernel_buffer;

use crate::event::Event;

fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn pids() -> impl Iterator<Item = u32> {
    numbered("/proc")
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(
        procfs::process::Process::new(pid as i32)
            .ok()?
            .stat()
            .ok()?
            .ppid as u32,
    )
}

pub fn name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

/// Each ends with a zero byte.
pub fn arguments(pid: u32) -> Vec<u8> {
    fs::read(process_folder(pid).join("cmdline")).unwrap_or_default()
}

/// Names a process and its threads. A target also gets its arguments and its mappings, whose files
/// are opened in `target`. A process that has gone gives nothing.
pub fn describe(pid: u32, time: u64, target: Option<&Files>) -> Vec<Event> {
    let (Some(process_name), Some(parent)) = (name(pid, pid), parent(pid)) else {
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
        for mut mapping in mappings(pid, time) {
            files.attach(&mut mapping, &[]);
            events.push(Event::Mapping(Box::new(mapping)));
        }
    }
    events
}

/// The executable ones, with no file opened.
pub fn mappings(pid: u32, time: u64) -> Vec<Mapping> {
    let maps = fs::read(process_folder(pid).join("maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n')
        .filter_map(|line| executable(line, pid, time))
        .collect()
}

/// A line of `maps`. Its path is bytes: one that is not UTF-8 must not cost the other mappings.
fn executable(line: &[u8], pid: u32, time: u64) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let offset = hex(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let inode = Inode {
        device: (hex(major)? as u32, hex(minor)? as u32),
        number: text()?.parse().ok()?,
    };
    let path = fields
        .next()
        .unwrap_or_default()
        .trim_ascii_start()
        .to_vec();
    Some(Mapping {
        time,
        pid,
        range: hex(start)?..hex(end)?,
        offset,
        inode,
        path,
        backing: None,
    })
}
