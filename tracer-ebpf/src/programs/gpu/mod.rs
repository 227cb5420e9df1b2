//! A folder for each GPU driver, and one for what they share. Each `layout.rs` is part of the
//! library, so that the loader can fill it in.

mod amdgpu;
mod i915;
pub mod shared;
mod virtio;
mod xe;
