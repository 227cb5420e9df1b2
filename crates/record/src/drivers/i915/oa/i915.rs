//! The i915 ioctls that OA sampling needs, after the kernel's `i915_drm.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;

pub const PARAM_REVISION: i32 = 32;
pub const PARAM_CS_TIMESTAMP_FREQUENCY: i32 = 51;
pub const PARAM_OA_TIMESTAMP_FREQUENCY: i32 = 57;

const QUERY_TOPOLOGY: u64 = 1;
/// The render engine's timestamp register. Bit 0 asks for a consistent read of both halves.
const TIMESTAMP_REGISTER: u64 = 0x2358 | 1;
const CLOEXEC_NONBLOCK_DISABLED: u32 = 0b111;

#[repr(C)]
struct GetParam {
    param: i32,
    value: *mut i32,
}

#[repr(C)]
struct Query {
    item_count: u32,
    flags: u32,
    items: *mut QueryItem,
}

#[repr(C)]
struct QueryItem {
    id: u64,
    length: i32,
    flags: u32,
    data: *mut u8,
}

#[repr(C)]
struct Config {
    uuid: [u8; 36],
    counts: [u32; 3],
    lists: [*const [u32; 2]; 3],
}

#[repr(C)]
struct Open {
    flags: u32,
    property_count: u32,
    properties: *const [u64; 2],
}

mod raw {
    use super::{Config, GetParam, Open, Query};

    nix::ioctl_readwrite!(get_param, b'd', 0x46, GetParam);
    nix::ioctl_readwrite!(read_register, b'd', 0x71, [u64; 2]);
    nix::ioctl_write_ptr!(open, b'd', 0x76, Open);
    nix::ioctl_write_ptr!(add_config, b'd', 0x77, Config);
    nix::ioctl_write_ptr!(remove_config, b'd', 0x78, u64);
    nix::ioctl_readwrite!(query, b'd', 0x79, Query);
    nix::ioctl_none!(enable, b'i', 0);
}

/// DRM ioctls expect to be repeated when a signal interrupts them.
fn retry(mut call: impl FnMut() -> nix::Result<i32>) -> io::Result<i32> {
    loop {
        match call() {
            Err(nix::Error::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

pub struct Node(File);

impl Node {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn parameter(&self, param: i32) -> io::Result<u64> {
        let mut value = 0;
        let mut request = GetParam {
            param,
            value: &raw mut value,
        };
        // SAFETY: the request and the value that it points to outlive the call.
        retry(|| unsafe { raw::get_param(self.0.as_raw_fd(), &mut request) })?;
        Ok(value.cast_unsigned().into())
    }

    pub fn timestamp(&self) -> io::Result<u64> {
        let mut request = [TIMESTAMP_REGISTER, 0];
        // SAFETY: the request outlives the call and holds no pointer.
        retry(|| unsafe { raw::read_register(self.0.as_raw_fd(), &mut request) })?;
        Ok(request[1])
    }

    /// The bytes of a `drm_i915_query_topology_info`.
    pub fn topology(&self) -> io::Result<Vec<u8>> {
        let mut data = vec![0; 4096];
        let mut item = QueryItem {
            id: QUERY_TOPOLOGY,
            length: data.len() as i32,
            flags: 0,
            data: data.as_mut_ptr(),
        };
        let mut request = Query {
            item_count: 1,
            flags: 0,
            items: &raw mut item,
        };
        // SAFETY: the item and its buffer outlive the call, and the item states the buffer's size.
        retry(|| unsafe { raw::query(self.0.as_raw_fd(), &mut request) })?;
        let length = usize::try_from(item.length);
        data.truncate(length.map_err(|_| io::Error::from_raw_os_error(-item.length))?);
        Ok(data)
    }

    /// Takes the mux, boolean and flex registers, and returns the configuration's id.
    pub fn add_config(&self, guid: &str, lists: &[Vec<[u32; 2]>; 3]) -> io::Result<u64> {
        let request = Config {
            uuid: guid.as_bytes().try_into().map_err(io::Error::other)?,
            counts: lists.each_ref().map(|list| list.len() as u32),
            lists: lists.each_ref().map(|list| list.as_ptr()),
        };
        // SAFETY: the lists outlive the call, and the request states their lengths.
        let id = retry(|| unsafe { raw::add_config(self.0.as_raw_fd(), &request) })?;
        Ok(id.cast_unsigned().into())
    }

    pub fn remove_config(&self, id: u64) -> io::Result<()> {
        // SAFETY: `id` outlives the call.
        retry(|| unsafe { raw::remove_config(self.0.as_raw_fd(), &id) }).map(drop)
    }

    /// Opens a disabled stream. Closing it stops the OA unit.
    pub fn open_stream(&self, config: u64, format: u64, exponent: u32) -> io::Result<File> {
        let (sample_reports, metric_set, report_format, timer_exponent) = (2, 3, 4, 5);
        let properties = [
            [sample_reports, 1],
            [metric_set, config],
            [report_format, format],
            [timer_exponent, exponent.into()],
        ];
        let request = Open {
            flags: CLOEXEC_NONBLOCK_DISABLED,
            property_count: properties.len() as u32,
            properties: properties.as_ptr(),
        };
        // SAFETY: the properties outlive the call, and the request states their number.
        let fd = retry(|| unsafe { raw::open(self.0.as_raw_fd(), &request) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { File::from_raw_fd(fd) })
    }
}

pub fn enable(stream: &File) -> io::Result<()> {
    // SAFETY: the ioctl takes no argument.
    retry(|| unsafe { raw::enable(stream.as_raw_fd()) }).map(drop)
}
