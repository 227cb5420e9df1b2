//! Offsets in xe's structs.

layout! {
    Layout {
        job_queue, queue_vm, queue_gt, queue_name, queue_guc, guc_state,
        vm_file, vm_drm, file_drm, buffer_vm, vma_vm, vma_start, vma_bytes,
        gt_tile, gt_reset_work, tile_device,
    }
}
