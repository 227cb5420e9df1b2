//! The `bpf` system call, for the commands that aya runs only on programs that it loaded itself.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_attr__bindgen_ty_4 as ProgramAttributes, bpf_cmd, bpf_prog_info,
};
use bytemuck::Pod;
use nix::errno::Errno;

/// Whatever `fill` points to must outlive the call.
pub fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    exchange(command, fill).map(|(result, _)| result)
}

/// Also returns the attributes, as the kernel left them.
fn exchange(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<(i32, bpf_attr)> {
    // SAFETY: the union holds only integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    let (address, size) = (&raw mut attributes, size_of::<bpf_attr>());
    // SAFETY: the attributes are as large as stated, and each caller's buffers outlive the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as u32, address, size) };
    Ok((Errno::result(result)? as i32, attributes))
}

/// For a command that returns a descriptor.
pub fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    bpf(command, fill).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Has the kernel verify a program.
pub fn load_program(mut fill: impl FnMut(&mut ProgramAttributes)) -> io::Result<OwnedFd> {
    loop {
        let result = create(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            // SAFETY: all zeros are valid for each member of the union.
            let load = unsafe { &mut attributes.__bindgen_anon_3 };
            load.license = c"Dual MIT/GPL".as_ptr() as u64;
            fill(load);
        });
        // The verifier's `do_check` gives up when a signal comes.
        if !matches!(&result, Err(error) if error.kind() == io::ErrorKind::WouldBlock) {
            return result;
        }
    }
}

/// The key and the value must be of the map's sizes.
pub fn update(map: &impl AsRawFd, key: &[u8], value: &[u8]) -> io::Result<()> {
    let result = bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
        // SAFETY: all zeros are valid for each member of the union.
        let update = unsafe { &mut attributes.__bindgen_anon_2 };
        update.map_fd = map.as_raw_fd() as u32;
        update.key = key.as_ptr() as u64;
        update.__bindgen_anon_1.value = value.as_ptr() as u64;
    });
    result.map(drop)
}

/// The key must be of the map's size.
pub fn delete(map: &impl AsRawFd, key: &[u8]) -> io::Result<()> {
    let result = bpf(bpf_cmd::BPF_MAP_DELETE_ELEM, |attributes| {
        attributes.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32;
        attributes.__bindgen_anon_2.key = key.as_ptr() as u64;
    });
    result.map(drop)
}

/// From now on the verifier takes the map's contents as constants.
pub fn freeze(map: &impl AsRawFd) -> io::Result<()> {
    let fill = |attributes: &mut bpf_attr| {
        attributes.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32;
    };
    bpf(bpf_cmd::BPF_MAP_FREEZE, fill).map(drop)
}

/// Runs a program once, on a context that it may write to, and returns its result.
pub fn run<T: Pod>(program: &OwnedFd, context: &mut T) -> io::Result<u32> {
    let (_, attributes) = exchange(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
        attributes.test.prog_fd = program.as_raw_fd() as u32;
        attributes.test.ctx_in = std::ptr::from_mut(context) as u64;
        attributes.test.ctx_size_in = size_of::<T>() as u32;
    })?;
    // SAFETY: the union holds only integers.
    Ok(unsafe { attributes.test.retval })
}

/// Without a name, for a program that was verified for one tracepoint or function.
pub fn link_tracepoint(program: &OwnedFd, name: Option<&CStr>) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
        attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
        attributes.raw_tracepoint.name = name.map_or(0, |name| name.as_ptr() as u64);
    })
}

/// The link keeps the perf event.
pub fn link_event(program: &OwnedFd, event: &impl AsRawFd, cookie: u64) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: all zeros are valid for each member of the union.
        let link = unsafe { &mut attributes.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        link.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    })
}

pub fn link_iterator(program: &OwnedFd) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    })
}

/// A file from which one pass of the iterator is read.
pub fn open_iterator(link: &OwnedFd) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_ITER_CREATE, |attributes| {
        attributes.iter_create.link_fd = link.as_raw_fd() as u32;
    })
}

pub fn recursion_misses(program: &OwnedFd) -> io::Result<u64> {
    // SAFETY: the struct holds only integers. Its addresses stay null, so nothing else is written.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
        attributes.info.bpf_fd = program.as_raw_fd() as u32;
        attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
        attributes.info.info = (&raw mut info) as u64;
    })?;
    Ok(info.recursion_misses)
}
