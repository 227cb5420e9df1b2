//! Offsets in virtio-gpu's structs.

layout! {
    Layout {
        fence_driver, fence_ring, fence_has_ring, gpu_fence_driver, gpu_drm, drm_device,
    }
    [fence_ops]
}
