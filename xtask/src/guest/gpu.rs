//! The GPUs that a guest can have.

use anyhow::Result;

use super::{Kernel, build_module};
use crate::command::quote;
use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Gpu {
    /// Debian's amdgpu on mock hardware
    #[value(name = "amdgpu")]
    MockAmdgpu,
    /// The same, with KFD
    #[value(name = "amdgpu-kfd")]
    MockAmdgpuKfd,
    /// Debian's i915 on mock hardware
    #[value(name = "i915")]
    MockI915,
    /// A small test driver on the real DRM scheduler
    #[value(name = "scheduler")]
    MockScheduler,
    /// virtio-gpu, with OpenGL drawn by the host's CPU
    Virtio,
}

impl Gpu {
    /// QEMU's arguments for this GPU, the `index`th of its guest.
    pub(super) fn qemu_arguments(self, index: usize) -> Vec<String> {
        let arguments = match self {
            Self::MockAmdgpu | Self::MockAmdgpuKfd => &format!(
                "-object memory-backend-ram,id=vram{index},size=256M \
                 -device ivshmem-plain,memdev=vram{index}"
            ),
            Self::MockI915 => "-device bochs-display,vgamem=32M,romfile=",
            Self::MockScheduler => "",
            Self::Virtio => "-device virtio-gpu-gl-pci",
        };
        arguments.split_whitespace().map(str::to_owned).collect()
    }

    /// Builds what the GPU needs, and returns the command that brings it up in the guest.
    pub(super) fn prepare(self, kernel: Kernel) -> Result<String> {
        let mock = match self {
            Self::MockAmdgpu | Self::MockAmdgpuKfd => "amdgpu",
            Self::MockI915 => "i915",
            Self::MockScheduler => "scheduler",
            Self::Virtio => return Ok("bash -e tests/guest/virtio.sh".to_owned()),
        };
        let folder = paths::workspace().join("tests/mocks").join(mock);
        let options = if self == Self::MockAmdgpuKfd {
            " with_kfd"
        } else {
            ""
        };
        let module = build_module(kernel, &folder)?;
        Ok(format!(
            "bash -e {} {}{options}",
            quote(folder.join("load.sh")),
            quote(module)
        ))
    }
}
