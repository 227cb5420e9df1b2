//! Marketing names, from the id databases that the system carries.

use std::fs::read_to_string;

use super::PciId;

const AMD: u16 = 0x1002;
const INTEL: u16 = 0x8086;
const AMDGPU_IDS: &str = "/usr/share/libdrm/amdgpu.ids";
/// Where Debian and Fedora keep the PCI id database.
const PCI_IDS: [&str; 2] = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"];

pub fn marketing_name(id: PciId) -> String {
    // amdgpu.ids goes first because it tells apart the cards that share a chip.
    let by_revision = || in_amdgpu_ids(&read_to_string(AMDGPU_IDS).ok()?, id);
    let by_chip = |path| in_pci_ids(&read_to_string(path).ok()?, id);
    (id.vendor == AMD)
        .then(by_revision)
        .flatten()
        .or_else(|| PCI_IDS.into_iter().find_map(by_chip))
        .unwrap_or_else(|| match id.vendor {
            AMD => format!("AMD {:04x}", id.device),
            INTEL => format!("Intel {:04x}", id.device),
            vendor => format!("{vendor:04x}:{:04x}", id.device),
        })
}

fn in_amdgpu_ids(database: &str, id: PciId) -> Option<String> {
    let key = format!("{:04X},\t{:02X},\t", id.device, id.revision?);
    let name = database.lines().find_map(|line| line.strip_prefix(&key))?;
    Some(name.trim().to_owned())
}

fn in_pci_ids(database: &str, id: PciId) -> Option<String> {
    let vendor = format!("{:04x}  ", id.vendor);
    let device = format!("\t{:04x}  ", id.device);
    let name = database
        .lines()
        .skip_while(|line| !line.starts_with(&vendor))
        .skip(1)
        .take_while(|line| line.starts_with(['\t', '#']))
        .find_map(|line| line.strip_prefix(&device))?;
    Some(name.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amd(device: u16, revision: u8) -> PciId {
        PciId {
            vendor: AMD,
            device,
            revision: Some(revision),
        }
    }

    #[test]
    fn the_revision_picks_the_card() {
        let database = "73BF,\tC0,\tRX 6900 XT\n73BF,\tC1,\tRX 6800 XT\n";
        let name = in_amdgpu_ids(database, amd(0x73bf, 0xc1));
        assert_eq!(name.as_deref(), Some("RX 6800 XT"));
    }

    #[test]
    fn a_device_is_looked_up_under_its_own_vendor_only() {
        let database = "1001  A\n\t73bf  Other\n1002  AMD\n# note\n\t73bf  Navi 21\n\
                        1003  B\n\t7400  Foreign\n";
        let name = |device| in_pci_ids(database, amd(device, 0));
        assert_eq!(name(0x73bf).as_deref(), Some("Navi 21"));
        assert_eq!(name(0x7400), None);
    }
}
