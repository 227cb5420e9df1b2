//! Offsets in amdgpu's structs.

layout! {
    Layout {
        drm_files, file_link, file_private, vm_pasid, vm_task_info, task_info_tgid, task_info_name,
        /// Non-zero when `amdgpu_vm` points to its task info, and does not hold it.
        task_info_is_apart,
        ttm, mapping, mapping_vm,
        drm, first_ih, soft_ih, ih_size, irq_clients, fault_source,
        iv_ih, iv_client, iv_source, iv_pasid, iv_data,
        job_pasid, ring_scheduler, ring_device,
    }
}
