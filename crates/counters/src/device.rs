//! A GPU as sysfs lists it.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// Such as `card0`.
    pub card: String,
    /// The kernel's name for the parent device: the PCI slot, such as `0000:03:00.0`.
    pub bus_id: String,
    pub driver: String,
    /// The marketing name where the system knows one, else the vendor and id.
    pub name: String,
    /// The `class/drm/cardN` folder.
    pub path: PathBuf,
    pub pci: Option<PciId>,
    /// The minor numbers of the card node and, where there is one, the render node.
    pub minors: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
    pub revision: Option<u8>,
}

impl Device {
    /// The parent device's folder, where drivers put their sensors.
    pub fn parent(&self) -> PathBuf {
        self.path.join("device")
    }

    /// The node under `/dev/dri` to open for ioctls. Opening it wakes the GPU.
    pub fn node(&self) -> PathBuf {
        let name = match self.minors.get(1) {
            Some(minor) => format!("renderD{minor}"),
            None => self.card.clone(),
        };
        Path::new("/dev/dri").join(name)
    }
}

impl From<&Device> for gputrace_trace::Device {
    fn from(device: &Device) -> Self {
        Self {
            bus_id: device.bus_id.clone(),
            name: device.name.clone(),
            driver: device.driver.clone(),
        }
    }
}
