//! Perf events, and the ring that the kernel writes their records to.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use gputrace_trace::Tid;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_DUMMY, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE,
    perf_event_attr, perf_event_mmap_page,
};
use perf_event_open_sys::ioctls;

const PAGE: usize = 4096;
const HEADER: usize = 8;

/// An event that counts nothing.
pub fn dummy() -> perf_event_attr {
    perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        config: PERF_COUNT_SW_DUMMY.into(),
        ..perf_event_attr::default()
    }
}

/// A timer that fires this often. `perf_swevent_init_hrtimer` makes that a fixed period.
pub fn timer(hz: u64) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        ..dummy()
    };
    attributes.sample_freq = hz;
    attributes.set_freq(1);
    attributes
}

/// A program that is linked to it runs on every CPU.
pub fn open_kprobe(function: &str, at_return: bool) -> io::Result<File> {
    const PMU: &str = "/sys/bus/event_source/devices/kprobe/type";
    let pmu = std::fs::read_to_string(PMU)
        .map_err(|error| io::Error::new(error.kind(), format!("{PMU}: {error}")))?;
    let name = CString::new(function)?;
    let mut attributes = perf_event_attr {
        type_: pmu.trim().parse().map_err(io::Error::other)?,
        // PERF_PROBE_CONFIG_IS_RETPROBE in kernel/events/core.c.
        config: at_return.into(),
        ..perf_event_attr::default()
    };
    attributes.__bindgen_anon_3.kprobe_func = name.as_ptr() as u64;
    open_on_cpu(attributes, 0)
}

/// Opens an event for every process on one CPU.
pub fn open_on_cpu(attributes: perf_event_attr, cpu: u32) -> io::Result<File> {
    open(attributes, -1, cpu as i32)
}

pub fn open_for_this_thread(attributes: perf_event_attr) -> io::Result<File> {
    open(attributes, 0, -1)
}

pub fn open_for_process(attributes: perf_event_attr, tid: Tid) -> io::Result<File> {
    open(attributes, tid.0 as i32, -1)
}

fn open(mut attributes: perf_event_attr, pid: i32, cpu: i32) -> io::Result<File> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the attributes are initialised, and as large as they say.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(
            &mut attributes,
            pid,
            cpu,
            -1,
            PERF_FLAG_FD_CLOEXEC.into(),
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// An event that runs a program at each sample, until this is dropped.
pub struct Sampler {
    pub(super) _link: OwnedFd,
    pub(super) event: File,
}

impl Sampler {
    /// It does nothing on a CPU that has been unplugged.
    pub fn set_enabled(&self, is_enabled: bool) {
        let request = if is_enabled {
            ioctls::ENABLE
        } else {
            ioctls::DISABLE
        };
        // SAFETY: the descriptor is a perf event's, and neither request takes a pointer.
        unsafe { request(self.event.as_raw_fd(), 0) };
    }
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error)
}

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

pub struct Ring {
    event: File,
    map: MmapRaw,
    copy: Vec<u8>,
}

impl Ring {
    /// `pages` must be a power of two.
    pub fn new(event: File, pages: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len((1 + pages) * PAGE).map_raw(&event)?;
        Ok(Self {
            event,
            map,
            copy: Vec::new(),
        })
    }

    /// Takes every record that is waiting.
    pub fn drain(&mut self) -> impl Iterator<Item = Record<'_>> {
        let control = self.map.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the map begins with the control page, whose two positions are aligned and are
        // accessed only atomically, by us and by the kernel.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (from, to) = (
            tail.load(Ordering::Relaxed) as usize,
            head.load(Ordering::Acquire) as usize,
        );
        let size = self.map.len() - PAGE;
        let unwrapped = (to - from).min(size - from % size);
        self.copy.clear();
        for (offset, length) in [(from % size, unwrapped), (0, to - from - unwrapped)] {
            // SAFETY: the range is inside the map, and the kernel leaves it alone until the tail moves.
            self.copy.extend(unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(PAGE + offset), length)
            });
        }
        tail.store(to as u64, Ordering::Release);

        let mut rest = &self.copy[..];
        std::iter::from_fn(move || {
            let header: [u8; HEADER] = *rest.first_chunk()?;
            let [_, _, misc, length]: [u16; 4] = bytemuck::cast(header);
            let body = rest.get(HEADER..length.into())?;
            rest = &rest[length.into()..];
            Some(Record {
                kind: bytemuck::pod_read_unaligned(&header[..4]),
                misc,
                body,
            })
        })
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
