// SPDX-License-Identifier: MIT OR GPL-2.0
/* KFD's hardware queues, which accept whatever they are given and run nothing. */
#include <linux/moduleparam.h>

#include "mock.h"

#include "kfd_priv.h"

static bool with_kfd;
module_param(with_kfd, bool, 0444);
MODULE_PARM_DESC(with_kfd, "Bring up KFD; amdgpu needs sched_policy=2, as there is no firmware");

static const struct kfd2kgd_calls queue_calls = {
	.program_sh_mem_settings = NOTHING,
	.set_pasid_vmid_mapping = NOTHING,
	.set_vm_context_page_table_base = NOTHING,
	.init_interrupts = NOTHING,
	.hqd_load = NOTHING,
	.hqd_destroy = NOTHING,
	.hqd_is_occupied = NOTHING,
	.get_atc_vmid_pasid_mapping_info = NOTHING,
	.wave_control_execute = NOTHING,
};

void mock_kfd_init(struct amdgpu_device *adev)
{
	if (!with_kfd || !adev->kfd.dev) {
		adev->kfd.dev = NULL;
		return;
	}
	adev->kfd.dev->kfd2kgd = &queue_calls;
	adev->have_atomics_support = true;
	adev->gfx.mec.num_mec = 1;
	adev->gfx.mec.num_pipe_per_mec = 4;
	adev->gfx.mec.num_queue_per_pipe = 8;
	adev->gfx.cu_info.simd_per_cu = 4;
#if SINCE_6_12
	adev->gfx.xcc_mask = 1;
#endif
}
