//! A running process's mappings, and code that it has moved out of its file to get huge pages.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use gputrace_ebpf::record::PAGE;
use gputrace_trace::{Pid, Time};

use crate::binary::Binary;
use crate::files::{Files, Inode};
use crate::spaces::{Backing, Mapping};
use crate::threads::process_folder;

impl Mapping {
    /// Those of a process, with no file opened.
    pub fn executable(pid: Pid, time: Time) -> Vec<Self> {
        let all = all(pid, time).into_iter();
        all.filter_map(|(mapping, is_code)| is_code.then_some(mapping))
            .collect()
    }
}

/// Each with whether it is executable.
fn all(pid: Pid, time: Time) -> Vec<(Mapping, bool)> {
    let maps = fs::read(process_folder(pid).join("maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n')
        .filter_map(|line| parse(line, pid, time))
        .collect()
}

/// A line of `maps`. Its path is bytes: one that is not UTF-8 must not cost the other mappings.
fn parse(line: &[u8], pid: Pid, time: Time) -> Option<(Mapping, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let is_code = text()?.contains('x');
    let offset = hex(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let inode = Inode {
        device: (hex(major)? as u32, hex(minor)? as u32),
        number: text()?.parse().ok()?,
    };
    let path = fields.next().unwrap_or_default();
    let mapping = Mapping {
        time,
        pid,
        range: hex(start)?..hex(end)?,
        offset,
        inode,
        path: path.trim_ascii_start().to_vec(),
        backing: None,
    };
    Some((mapping, is_code))
}

impl Files {
    /// A running process's executable mappings, each with its backing.
    pub fn attach_all(&self, pid: Pid, time: Time) -> Vec<Mapping> {
        let (mut attached, mut next_file) = (Vec::new(), None::<Mapping>);
        for (mut mapping, is_code) in all(pid, time).into_iter().rev() {
            let file = (!mapping.is_memory()).then(|| mapping.clone());
            if is_code {
                let rest = next_file.as_ref().filter(|_| file.is_none());
                if rest
                    .and_then(|rest| self.attach_moved(&mut mapping, rest))
                    .is_none()
                {
                    self.attach(&mut mapping, &[]);
                }
                attached.push(mapping);
            }
            next_file = file.or(next_file);
        }
        attached.reverse();
        attached
    }

    /// Moved code lies just before the rest of its file, and still has the file's bytes.
    fn attach_moved(&self, mapping: &mut Mapping, rest: &Mapping) -> Option<()> {
        let binary = (rest.offset != 0).then(|| self.find(rest, &[]))??;
        let image = binary.image().ok()?;
        let distance = rest.range.start - mapping.range.start;
        mapping.offset = (image.addresses_of_page(rest.offset))
            .filter_map(|address| image.offset_of(address.checked_sub(distance)?))
            .find(|&offset| is_copy(mapping, &binary, offset) == Some(true))?;
        mapping.backing = Some(Backing::File(binary));
        Some(())
    }
}

/// Whether a mapping begins with what a file has at `offset`. `None` if the process has gone.
pub fn is_copy(mapping: &Mapping, binary: &Binary, offset: u64) -> Option<bool> {
    /// A debugger or a probe may have changed so many bytes.
    const MAX_CHANGED: usize = 64;
    let (mut mapped, mut stored) = ([0; PAGE as usize], [0; PAGE as usize]);
    let memory = File::open(process_folder(mapping.pid).join("mem")).ok()?;
    match memory.read_at(&mut mapped, mapping.range.start) {
        Ok(0) => return None,
        Ok(_) => {}
        // It is no longer mapped, as a program's code would be.
        Err(_) => return Some(false),
    }
    let is_stored = binary
        .file
        .read_at(&mut stored, offset)
        .is_ok_and(|count| count > 0);
    let changed = mapped.iter().zip(stored).filter(|(a, b)| *a != b).count();
    Some(is_stored && changed <= MAX_CHANGED && mapped != [0; PAGE as usize])
}
