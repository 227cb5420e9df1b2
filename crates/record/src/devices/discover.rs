//! Lists DRM devices. Only values that the kernel caches are read, so no GPU wakes.

use std::path::{Path, PathBuf};

use super::{Device, PciId, names, sysfs};
use crate::drivers::DRIVERS;

/// The GPUs under `root`, which is a sysfs mount or a copy of its `class/drm` folder.
pub fn discover(root: &Path) -> Vec<Device> {
    let cards = cards(root).into_iter();
    cards.map(|(minor, path)| describe(minor, path)).collect()
}

/// Whether a GPU has appeared since [`discover`] gave `known`. It is cheap enough to ask often.
pub fn has_new(root: &Path, known: &[Device]) -> bool {
    let is_known = |path: &Path| known.iter().any(|device| device.path == path);
    cards(root).iter().any(|(_, path)| !is_known(path))
}

fn cards(root: &Path) -> Vec<(u32, PathBuf)> {
    let class = root.join("class/drm");
    let mut cards = sysfs::numbered(if class.is_dir() { &class } else { root }, "card", "");
    cards.retain(|(_, card)| {
        let parent = link_name(&card.join("device")).unwrap_or_default();
        let mut partitions = DRIVERS.iter().filter_map(|driver| driver.partitions);
        !partitions.any(|prefix| parent.starts_with(prefix))
    });
    cards
}

fn describe(minor: u32, path: PathBuf) -> Device {
    let card = format!("card{minor}");
    let parent = path.join("device");
    let uevent = sysfs::text(parent.join("uevent")).unwrap_or_default();
    let property = |key: &str| {
        let value = |line| str::strip_prefix(line, key)?.strip_prefix('=');
        uevent.lines().find_map(value)
    };
    let bus_id = property("PCI_SLOT_NAME")
        .map(str::to_owned)
        .or_else(|| link_name(&parent))
        .unwrap_or_else(|| card.clone());
    let driver = match property("DRIVER") {
        Some(bound) => DRIVERS
            .iter()
            .find(|driver| driver.transports.contains(&bound))
            .map_or(bound, |driver| driver.name),
        // vgem and its kin have a parent, named after them, that no driver is bound to.
        None => &bus_id,
    }
    .to_owned();
    let pci = property("PCI_ID").and_then(|id| pci_id(id, &parent));
    let render = sysfs::numbered(&parent.join("drm"), "renderD", "");
    Device {
        name: pci.map_or_else(|| driver.clone(), names::marketing_name),
        minors: [minor]
            .into_iter()
            .chain(render.into_iter().map(|(minor, _)| minor))
            .collect(),
        card,
        bus_id,
        driver,
        path,
        pci,
    }
}

fn link_name(link: &Path) -> Option<String> {
    let target = std::fs::read_link(link).ok()?;
    Some(target.file_name()?.to_string_lossy().into_owned())
}

fn pci_id(text: &str, parent: &Path) -> Option<PciId> {
    let (vendor, device) = text.split_once(':')?;
    let revision = sysfs::text(parent.join("revision"));
    Some(PciId {
        vendor: u16::from_str_radix(vendor, 16).ok()?,
        device: u16::from_str_radix(device, 16).ok()?,
        revision: revision.and_then(|r| u8::from_str_radix(r.strip_prefix("0x")?, 16).ok()),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_cards_of_partitions_are_no_gpus() {
        let root = tempfile::tempdir().unwrap();
        for (card, parent) in ["0000:11:00.0", "amdgpu_xcp.0", "amdgpu_xcp_1", "vgem"]
            .iter()
            .enumerate()
        {
            let folder = root.path().join(format!("card{card}"));
            std::fs::create_dir(&folder).unwrap();
            std::os::unix::fs::symlink(format!("../{parent}"), folder.join("device")).unwrap();
        }
        let found = discover(root.path());
        assert_eq!(
            Vec::from_iter(found.iter().map(|gpu| &gpu.bus_id)),
            ["0000:11:00.0", "vgem"]
        );
        assert!(!has_new(root.path(), &found));
    }

    #[test]
    fn lists_cards_in_numeric_order_and_skips_connectors() {
        let root = tempfile::tempdir().unwrap();
        let class = root.path().join("class/drm");
        for folder in ["card10/device/drm/renderD129", "card2", "card10-DP-1"] {
            fs::create_dir_all(class.join(folder)).unwrap();
        }
        let uevent = "DRIVER=virtio-pci\nPCI_ID=1AF4:1050\nPCI_SLOT_NAME=0000:00:04.0\n";
        fs::write(class.join("card10/device/uevent"), uevent).unwrap();
        std::os::unix::fs::symlink("../../../vgem", class.join("card2/device")).unwrap();

        let devices = discover(root.path());
        let seen: Vec<_> = devices
            .iter()
            .map(|d| (&*d.card, &*d.bus_id, &*d.driver, &*d.minors))
            .collect();
        let vgem = ("card2", "vgem", "vgem", &[2][..]);
        let virtio = ("card10", "0000:00:04.0", "virtio_gpu", &[10, 129][..]);
        assert_eq!(seen, [vgem, virtio]);
        assert_eq!(discover(&class), devices);
    }
}
