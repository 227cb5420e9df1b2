// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The kernel's own work on the SDMA ring: page tables, clears and moves.
 * A command is one dword, the number of buffer bytes that it copies. No data moves.
 */
#include "mock.h"

#define MAX_BYTES_PER_COMMAND SZ_4M

static void emit_other(struct amdgpu_ib *ib)
{
	ib->ptr[ib->length_dw++] = 0;
}

static void emit_copy(struct amdgpu_ib *ib, u64 from, u64 to, u32 bytes)
{
	/* Before a move, the driver copies GART entries out of the IB itself. */
	bool is_mapping = from >= ib->gpu_addr && from < ib->gpu_addr + PAGE_SIZE;

	ib->ptr[ib->length_dw++] = is_mapping ? 0 : bytes;
}

u64 mock_dma_copied_bytes(const struct amdgpu_ib *ib)
{
	u64 bytes = 0;
	u32 i;

	for (i = 0; i < ib->length_dw; i++)
		bytes += ib->ptr[i];
	return bytes;
}

/* The casts drop arguments that the mock does not need, and that vary by kernel. */
static const struct amdgpu_buffer_funcs buffer_funcs = {
	.copy_max_bytes = MAX_BYTES_PER_COMMAND,
	.copy_num_dw = 1,
	.emit_copy_buffer = (void *)emit_copy,
	.fill_max_bytes = MAX_BYTES_PER_COMMAND,
	.fill_num_dw = 1,
	.emit_fill_buffer = (void *)emit_other,
};

static const struct amdgpu_vm_pte_funcs pte_funcs = {
	.copy_pte_num_dw = 1,
	.copy_pte = (void *)emit_other,
	.write_pte = (void *)emit_other,
	.set_pte_pde = (void *)emit_other,
};

void mock_dma_init(struct amdgpu_device *adev)
{
	struct amdgpu_ring *ring = &adev->sdma.instance[0].ring;

	adev->mman.buffer_funcs = &buffer_funcs;
#if SINCE_7
	adev->mman.buffer_funcs_scheds[0] = &ring->sched;
	adev->mman.num_buffer_funcs_scheds = 1;
#else
	adev->mman.buffer_funcs_ring = ring;
#endif
	adev->vm_manager.vm_pte_funcs = &pte_funcs;
	adev->vm_manager.vm_pte_scheds[0] = &ring->sched;
	adev->vm_manager.vm_pte_num_scheds = 1;
#if !SINCE_6_12
	driver.amdgpu_ttm_set_buffer_funcs_status(adev,
						  true); /* later kernels do this themselves */
#endif
}
