//! A folder for each GPU driver, and one for what they share. Each `layout.rs` is part of the
//! library, so that the loader can fill it in.

mod amdgpu;
mod i915;
pub mod shared;
mod virtio;
mod xe;

/// Whether an ioctl is a driver's own way to wait for the GPU.
#[inline(always)]
pub fn is_wait_ioctl(command: u32) -> bool {
    command as u16 == amdgpu::KFD_WAIT_EVENTS || command == xe::WAIT_USER_FENCE
}
