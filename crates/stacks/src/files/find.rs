//! Opens the file behind a mapping.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gputrace_ebpf::record::PAGE;
use gputrace_trace::Pid;

use crate::access::{self, Links, Rights, Root};
use crate::binary::{self, Binary};
use crate::fuse;
use crate::spaces::Mapping;
use crate::threads::process_folder;

pub fn mapped_file(pid: Pid, range: &Range<u64>) -> PathBuf {
    process_folder(pid).join(format!("map_files/{:x}-{:x}", range.start, range.end))
}

/// Whether a live process has unloaded the PE file that it had at `base`.
pub fn is_unloaded(pid: Pid, base: u64) -> bool {
    let header = mapped_file(pid, &(base..base + PAGE));
    fs::read_link(header).is_err() && fs::read_link(process_folder(pid).join("exe")).is_ok()
}

/// Device numbers are not compared: btrfs and overlayfs report other ones for a mapping than for a
/// file. The kernel's paths hold no links, so one that is there now was planted.
pub fn find(mapping: &Mapping, witnesses: &[Pid]) -> Option<Binary> {
    let is_same = |file: &File| {
        file.metadata()
            .is_ok_and(|found| found.ino() == mapping.inode.number)
            && binary::is_program(file)
    };
    let roots = || {
        let pids = [mapping.pid].into_iter().chain(witnesses.iter().copied());
        pids.filter_map(Root::of).chain(Root::own())
    };
    let path: &Path = mapping.file();
    let mapped = access::handle(mapped_file(mapping.pid, &mapping.range));
    let rights = Rights::of(mapping.pid);
    let viewers = [&[mapping.pid], witnesses, &[Pid(std::process::id())]].concat();
    let is_copied =
        |handle| fuse::is_mounted(mapping.inode.device, viewers) && !fuse::is_large(handle);
    if mapped.as_ref().is_some_and(is_copied) {
        return Binary::copy_of(path.into(), mapped?, rights?);
    }
    let (file, root) = match mapped
        .and_then(|handle| access::open_regular(&handle))
        .filter(is_same)
    {
        Some(file) => (file, None),
        None => roots()
            .find_map(|root| Some((root.open(path, Links::None).filter(is_same)?, Some(root))))?,
    };
    let rights = rights.or_else(|| root.or_else(Root::own).map(Rights::of_nobody));
    Some(Binary::new(path.into(), file, rights))
}

/// A runtime maps its `jit-PID.dump` as executable, so that profilers see it.
pub fn jitdump(mapping: &Mapping) -> Option<File> {
    let name = mapping.file().file_name()?.to_str()?;
    name.strip_prefix("jit-")?.strip_suffix(".dump")?;
    (!fuse::is_mounted(mapping.inode.device, [mapping.pid])).then_some(())?;
    access::open_regular(&access::handle(mapped_file(mapping.pid, &mapping.range))?)
}
